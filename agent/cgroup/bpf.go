package cgroup

import (
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"
)

// instruction is the kernel's struct bpf_insn.
type instruction struct {
	code      uint8
	registers uint8
	offset    int16
	value     int32
}

func op(code, to, from uint8, offset int16, value int32) instruction {
	if cpu.IsBigEndian {
		to, from = from, to
	}
	return instruction{code, to | from<<4, offset, value}
}

// deviceFilter allows every device but these. Register 1 points to a
// bpf_cgroup_dev_ctx: the device's type in the low half of a word, its major, its minor.
func deviceFilter(hidden []uint64) []instruction {
	const (
		load          = unix.BPF_LDX | unix.BPF_MEM | unix.BPF_W
		and           = unix.BPF_ALU64 | unix.BPF_AND | unix.BPF_K
		set           = unix.BPF_ALU64 | unix.BPF_MOV | unix.BPF_K
		skipIfUnequal = unix.BPF_JMP | unix.BPF_JNE | unix.BPF_K
		exit          = unix.BPF_JMP | unix.BPF_EXIT

		allowed, context, kind, major, minor = 0, 1, 2, 3, 4
	)
	program := []instruction{
		op(load, kind, context, 0, 0),
		op(and, kind, 0, 0, 0xffff),
		op(load, major, context, 4, 0),
		op(load, minor, context, 8, 0),
	}
	for _, device := range hidden {
		program = append(program,
			op(skipIfUnequal, kind, 0, 4, unix.BPF_DEVCG_DEV_CHAR),
			op(skipIfUnequal, major, 0, 3, int32(unix.Major(device))),
			op(skipIfUnequal, minor, 0, 2, int32(unix.Minor(device))),
			op(set, allowed, 0, 0, 0),
			op(exit, 0, 0, 0, 0))
	}
	return append(program, op(set, allowed, 0, 0, 1), op(exit, 0, 0, 0, 0))
}

func loadFilter(hidden []uint64) (fd int, err error) {
	program, license := deviceFilter(hidden), new(byte)
	// The kernel takes the addresses as numbers, which do not keep Go's memory in place.
	var pins runtime.Pinner
	defer pins.Unpin()
	pins.Pin(&program[0])
	pins.Pin(license)
	return bpf(unix.BPF_PROG_LOAD, &struct {
		kind, count      uint32
		program, license uint64
	}{unix.BPF_PROG_TYPE_CGROUP_DEVICE, uint32(len(program)), uint64(uintptr(unsafe.Pointer(&program[0]))), uint64(uintptr(unsafe.Pointer(license)))})
}

func canFilterDevices() bool {
	fd, err := loadFilter(nil)
	return err == nil && unix.Close(fd) == nil
}

// filterDevices hides devices from a cgroup until it is removed.
func filterDevices(cgroup int, hidden []uint64) error {
	program, err := loadFilter(hidden)
	if err != nil {
		return err
	}
	defer unix.Close(program)
	_, err = bpf(unix.BPF_PROG_ATTACH, &struct{ cgroup, program, kind, flags uint32 }{
		uint32(cgroup), uint32(program), unix.BPF_CGROUP_DEVICE, unix.BPF_F_ALLOW_MULTI})
	return err
}

func bpf[T any](command uintptr, attributes *T) (int, error) {
	for {
		result, _, errno := unix.Syscall(unix.SYS_BPF, command, uintptr(unsafe.Pointer(attributes)), unsafe.Sizeof(*attributes))
		// The verifier gives up when a signal arrives.
		if errno == 0 {
			return int(result), nil
		} else if errno != unix.EAGAIN {
			return -1, os.NewSyscallError("bpf", errno)
		}
	}
}
