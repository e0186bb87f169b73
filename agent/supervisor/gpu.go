package supervisor

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/batchd/batchd/api"
)

const nvidiaMajor = 195

// Detect gives this machine's CPUs, memory and GPUs.
func Detect() *api.Capacity {
	var cpus unix.CPUSet
	var system unix.Sysinfo_t
	// Neither call can fail for the calling process.
	_ = unix.SchedGetaffinity(0, &cpus)
	_ = unix.Sysinfo(&system)
	return &api.Capacity{
		Cpus:     uint32(max(cpus.Count(), 1)),
		MemBytes: uint64(system.Totalram) * uint64(system.Unit), //nolint:unconvert // Totalram is narrower on 32-bit machines.
		Gpus:     uint32(len(detectGPUs("/"))),
	}
}

// detectGPUs lists NVIDIA's GPUs, or else AMD's, in PCI order, which is how nvidia-smi numbers them.
func detectGPUs(root string) []*api.Gpu {
	gpus := nvidiaGPUs(root)
	if len(gpus) == 0 {
		gpus = amdGPUs(root)
	}
	return gpus[:min(len(gpus), api.MaxNodeGPUs)]
}

func nvidiaGPUs(root string) (gpus []*api.Gpu) {
	var present []uint64
	for _, path := range glob(root, "dev/nvidia[0-9]*") {
		if device, ok := charDevice(path); ok {
			present = append(present, device)
		}
	}
	slices.Sort(present)
	// A container has device files for only some of the GPUs that the driver lists.
	// A machine that has just booted has none until the first program asks for them.
	_, made := charDevice(filepath.Join(root, "dev/nvidiactl"))
	for _, path := range glob(root, "proc/driver/nvidia/gpus/*/information") {
		information, _ := os.ReadFile(path)
		_, rest, _ := strings.Cut(string(information), "Device Minor:")
		line, _, _ := strings.Cut(rest, "\n")
		minor, err := strconv.ParseUint(strings.TrimSpace(line), 10, 8)
		if err != nil {
			continue
		}
		device := unix.Mkdev(nvidiaMajor, uint32(minor))
		i := slices.IndexFunc(present, func(d uint64) bool { return unix.Minor(d) == uint32(minor) })
		if i >= 0 {
			device = present[i]
			present = slices.Delete(present, i, i+1)
		} else if made {
			continue
		}
		pci := filepath.Join(root, "sys/bus/pci/devices", filepath.Base(filepath.Dir(path)))
		gpus = append(gpus, &api.Gpu{Devices: append(drmDevices(root, pci), device)})
	}
	if len(gpus) == 0 {
		for _, device := range present {
			gpus = append(gpus, &api.Gpu{Devices: []uint64{device}})
		}
	}
	return gpus
}

func amdGPUs(root string) (gpus []*api.Gpu) {
	if _, computes := charDevice(filepath.Join(root, "dev/kfd")); !computes {
		return nil
	}
	for _, pci := range glob(root, "sys/bus/pci/drivers/amdgpu/*:*") {
		if devices := drmDevices(root, pci); len(devices) > 0 {
			gpus = append(gpus, &api.Gpu{Devices: devices})
		}
	}
	return gpus
}

// drmDevices gives the files in /dev/dri that belong to a PCI device.
func drmDevices(root, pci string) (devices []uint64) {
	for _, path := range glob(pci, "drm/*") {
		if device, ok := charDevice(filepath.Join(root, "dev/dri", filepath.Base(path))); ok {
			devices = append(devices, device)
		}
	}
	return devices
}

func charDevice(path string) (uint64, bool) {
	var stat unix.Stat_t
	err := unix.Stat(path, &stat)
	return stat.Rdev, err == nil && stat.Mode&unix.S_IFMT == unix.S_IFCHR
}

func glob(dir, pattern string) []string {
	paths, _ := filepath.Glob(filepath.Join(dir, pattern))
	return paths
}

// gpuView is what a part sees of the node's GPUs.
type gpuView struct {
	hidden []uint64
	env    []string
}

// viewGPUs gives a part the GPUs with these indices. canHide says whether there is a device cgroup.
func viewGPUs(node *api.SupervisorHello, indices []uint32, canHide bool) (view gpuView) {
	// When more are advertised than exist an index names no device, and is passed on as it is.
	hide := canHide && (len(indices) == 0 || int(node.Gpus) <= len(node.DetectedGpus))
	for i, gpu := range node.DetectedGpus {
		if hide && !slices.Contains(indices, uint32(i)) {
			view.hidden = append(view.hidden, gpu.Devices...)
		}
	}
	visible := make([]string, len(indices))
	for i, index := range indices {
		if hide {
			// CUDA numbers the devices that it can open from 0.
			index = uint32(i)
		}
		visible[i] = strconv.Itoa(int(index))
	}
	view.env = []string{"CUDA_VISIBLE_DEVICES=" + strings.Join(visible, ",")}
	if len(indices) > 0 {
		// CUDA's own order is fastest first.
		view.env = append(view.env, "CUDA_DEVICE_ORDER=PCI_BUS_ID")
	}
	return view
}
