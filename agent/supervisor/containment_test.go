package supervisor

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/e2e/need"
)

func TestDaemonDiesWithItsJobAndNoOther(t *testing.T) {
	eachContainment(t, func(r *rig) {
		r.Start(1, r.spec(), r.launch(daemon("one")+gate))
		one := r.pid("one")
		r.Start(2, r.spec(), r.launch(daemon("two")))
		r.exited(2, 0)
		if processState(r.pid("two")) != "" || processState(one) == "" {
			r.t.Fatal("the wrong daemon is alive")
		}
		r.touch("go")
		if r.exited(1, 0); processState(one) != "" {
			r.t.Error("a daemon outlived its job")
		}
	})
}

func TestProcessThatKeepsForkingAwayIsCaught(t *testing.T) {
	eachContainment(t, func(r *rig) {
		r.must(os.WriteFile(r.path("hop"), []byte("echo >>hops; [ -e go ] || setsid sh hop &"), 0o644))
		defer r.touch("go")
		r.Start(1, r.spec(), r.launch("sh hop"))
		r.exited(1, 0)
		hops := r.read("hops")
		r.Start(2, r.spec(), r.launch("sleep 0.05"))
		r.exited(2, 0)
		r.expect("hops", hops)
	})
}

func TestStopReachesStoppedProcessesThenKills(t *testing.T) {
	eachContainment(t, func(r *rig) {
		r.Start(1, r.spec(), r.launch(`setsid sh -c 'trap "echo term >got; exit" TERM; echo $$ >pid; kill -STOP $$' &
trap '' TERM; echo >deaf; exec sleep 300`))
		r.line("deaf")
		r.until("the child stops", func() bool { return processState(r.pid("pid")) == "T" })
		asked := time.Now()
		r.Stop(1)
		if o := r.exited(1, 137).Outcome; o.Signal != 9 || time.Since(asked) < Grace {
			r.t.Errorf("after %v: %v", time.Since(asked), o)
		}
		r.expect("got", "term\n")
	})
}

func TestWalltime(t *testing.T) {
	eachContainment(t, func(r *rig) {
		launch := r.launch("echo $$ >pid; exec sleep 300")
		launch.Error, launch.WalltimeNs = &api.OutputPath{Path: r.path("err")}, int64(time.Hour)
		r.Start(1, r.spec(), launch)
		r.pid("pid")
		r.SetWalltime(1, 100*time.Millisecond)
		o := r.ended(1, api.Ending_ENDING_WALLTIME, 143).Outcome
		if !strings.HasSuffix(o.Message, "its walltime is 100ms") {
			r.t.Errorf("message: %q", o.Message)
		}
		r.expect("err", "batchd: job killed: "+o.Message+"\n")
	})
}

func TestMemoryLimitEndsTheWholeJob(t *testing.T) {
	eachContainment(t, func(r *rig) {
		spec := r.spec()
		spec.MemBytes = 16 << 20
		r.Start(1, spec, r.launch("dd if=/dev/zero of=/dev/null bs=64M count=100000 2>/dev/null & sleep 300"))
		o := r.ended(1, api.Ending_ENDING_MEMORY, 143).Outcome
		if !strings.Contains(o.Message, "16M") || o.PeakMemBytes < 15<<20 || !strings.HasSuffix(r.read("out"), "batchd: job killed: "+o.Message+"\n") {
			r.t.Errorf("outcome %v, output %q", o, r.read("out"))
		}
		r.Start(2, spec, r.launch("true"))
		r.exited(2, 0)
	})
}

func TestUsageIsEachJobsOwn(t *testing.T) {
	eachContainment(t, func(r *rig) {
		r.Start(1, r.spec(), r.launch("dd if=/dev/zero of=/dev/null bs=64M count=20"))
		heavy := r.exited(1, 0).Outcome
		r.Start(2, r.spec(), r.launch("true"))
		light := r.exited(2, 0).Outcome
		if heavy.PeakMemBytes < 64<<20 || light.PeakMemBytes > 16<<20 || light.CpuTimeNs == 0 || light.CpuTimeNs >= heavy.CpuTimeNs {
			r.t.Errorf("heavy: %v; light: %v", heavy, light)
		}
	})
}

func TestEachSignalIsSentOnce(t *testing.T) {
	r := newRig(t)
	r.Start(1, r.spec(), r.launch("trap 'echo 1 >>got' USR1; trap 'echo 2 >>got; exit' USR2; echo >set; while :; do sleep 0.01; done"))
	r.line("set")
	r.Signal(1, &api.SignalOrder{Signals: []uint32{uint32(unix.SIGUSR1)}, Count: 1})
	r.line("got")
	r.connect()
	r.Signal(1, &api.SignalOrder{Signals: []uint32{uint32(unix.SIGUSR1)}, Count: 1})
	r.Signal(1, &api.SignalOrder{Signals: []uint32{uint32(unix.SIGUSR1), uint32(unix.SIGUSR2)}, Count: 2})
	r.await(1, "ended", func(s *api.PartState) bool { return s.Report.Outcome != nil })
	r.expect("got", "1\n2\n")
}

func TestPinning(t *testing.T) {
	if runtime.NumCPU() < 2 {
		need.Missing(t, "needs two CPUs")
	}
	r := cgroupRig(t, func(o *Options) { o.CPUs = uint32(runtime.NumCPU()) })
	allowed := func(placement uint64) string {
		name := fmt.Sprint("cpus", placement)
		r.Start(placement, r.spec(), r.launch("taskset -p ffffffff $$; awk '/Cpus_allowed_list/ { print $2 }' /proc/self/status >"+name+"; "+gate))
		return r.line(name)
	}
	if one, two := allowed(1), allowed(2); one == two || strings.ContainsAny(one+two, ",-") {
		t.Errorf("two jobs have CPUs %s and %s", one, two)
	}
	r.options.CPUs++
	r.connect()
	if cpus := allowed(3); !strings.ContainsAny(cpus, ",-") {
		t.Errorf("a node that advertises more CPUs than it has pinned a job to %s", cpus)
	}
}

func TestJobSeesOnlyItsGPUs(t *testing.T) {
	r := cgroupRig(t, func(o *Options) { o.GPUs = 3 })
	dev := filepath.Join(r.options.DeviceRoot, "dev")
	r.must(os.Mkdir(dev, 0o755))
	// The made GPUs are /dev/zero, /dev/full and /dev/urandom, which open without a driver.
	for i, minor := range []uint32{5, 7, 9} {
		r.must(unix.Mknod(fmt.Sprint(dev, "/nvidia", i), unix.S_IFCHR|0o644, int(unix.Mkdev(1, minor))))
	}
	for i, c := range []struct {
		advertised uint32
		gpus       []uint32
		want       string
	}{
		{3, nil, "[]"},
		{3, []uint32{1}, "full [0]"},
		{3, []uint32{0, 2}, "zero urandom [0,1]"},
		{8, []uint32{5}, "zero full urandom [5]"},
		{8, nil, "[]"},
		{0, nil, "[]"},
	} {
		r.options.GPUs = c.advertised
		r.connect()
		spec, name := r.spec(), fmt.Sprint("seen", i)
		spec.Gpus = c.gpus
		r.Start(uint64(i), spec, r.launch(`echo $(for d in zero full urandom; do true </dev/$d && echo $d; done) "[$CUDA_VISIBLE_DEVICES]" >`+name))
		r.exited(uint64(i), 0)
		r.expect(name, c.want+"\n")
	}
}

func TestGPUsKeepTheirIndicesWithoutIsolation(t *testing.T) {
	r := newRig(t, func(o *Options) { o.GPUs = 4 })
	spec := r.spec()
	spec.Gpus = []uint32{1, 3}
	r.Start(1, spec, r.launch("echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER"))
	r.exited(1, 0)
	r.expect("out", "1,3 PCI_BUS_ID\n")
}

func TestGPUsAreNumberedInPCIOrder(t *testing.T) {
	root := t.TempDir()
	for address, minor := range map[string]int{"0000:3b:00.0": 0, "0000:1a:00.0": 2} {
		dir := filepath.Join(root, "proc/driver/nvidia/gpus", address)
		if err := os.MkdirAll(dir, 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(dir+"/information", fmt.Appendf(nil, "Model: \t\t A\nDevice Minor: \t %d\nGPU Excluded:\t No\n", minor), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if gpus := detectGPUs(root); len(gpus) != 2 || gpus[0].Devices[0] != unix.Mkdev(195, 2) || gpus[1].Devices[0] != unix.Mkdev(195, 0) {
		t.Errorf("detected %v", gpus)
	}
}

func TestRealGPU(t *testing.T) {
	gpus := Detect().Gpus
	if gpus == 0 {
		t.Skip("needs an NVIDIA GPU, which CI does not have")
	}
	smi := need.Program(t, "nvidia-smi")
	r := cgroupRig(t, func(o *Options) { o.GPUs, o.DeviceRoot = gpus, "/" })
	for want, indices := range [][]uint32{nil, {gpus - 1}} {
		spec, launch := r.spec(), r.launch(fmt.Sprint(smi, " -L | grep -c ^GPU >count", want, "; true"))
		spec.Gpus, launch.Program.Env = indices, os.Environ()
		r.Start(uint64(want), spec, launch)
		r.exited(uint64(want), 0)
		r.expect(fmt.Sprint("count", want), fmt.Sprintln(want))
	}
}
