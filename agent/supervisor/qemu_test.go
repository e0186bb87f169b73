package supervisor

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/batchd/batchd/e2e/need"
)

// guestInit runs the cgroup tests from inside a service's cgroup, as under systemd.
const guestInit = `#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir -p /proc /sys /dev /tmp
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev; mount -t tmpfs tmp /tmp
mount -t cgroup2 cgroup /sys/fs/cgroup
mkdir /sys/fs/cgroup/agent.service; echo 0 >/sys/fs/cgroup/agent.service/cgroup.procs
PATH=/bin BATCHD_TEST_ALL=1 BATCHD_TEST_CONTAINMENT='cgroup v2' /supervisor.test -test.v -test.run '^Test(Pinning|SuspendedPartLendsItsCores|JobSeesOnlyItsGPUs|SupervisorLeavesItsService)$|^Test(Daemon|ProcessThat|StopReaches|Walltime|Memory|Usage|SuspendedPartStands|LapsedLease|SupervisorChanges|Burst|Successor|TasksDie)/cgroup'
echo "tests ended with status $?"
poweroff -f
`

func TestCgroupV2UnderQemu(t *testing.T) {
	kernel := os.Getenv("BATCHD_TEST_KERNEL")
	if kernel == "" || runtime.GOARCH != "amd64" {
		need.Missing(t, "needs an x86-64 kernel in BATCHD_TEST_KERNEL: see .ci/qemu-kernel")
	}
	qemu, busybox := need.Program(t, "qemu-system-x86_64"), need.Program(t, "busybox")
	need.Program(t, "cpio")
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	run := func(args ...string) string {
		cmd := exec.CommandContext(ctx, args[0], args[1:]...)
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
		output, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", args[0], err, output)
		}
		return string(output)
	}
	root, image := t.TempDir(), filepath.Join(t.TempDir(), "initramfs")
	if err := os.WriteFile(filepath.Join(root, "init"), []byte(guestInit), 0o755); err != nil {
		t.Fatal(err)
	}
	run("go", "test", "-c", "-ldflags=-s -w", "-o", filepath.Join(root, "supervisor.test"))
	run("sh", "-ec", `cd "$1"; mkdir bin; cp "$2" bin; chmod -R a+rx .; find . | cpio -o -H newc -R 0:0 >"$3"`, "sh", root, busybox, image)
	output := run(qemu, "-accel", "tcg", "-smp", "2", "-m", "512", "-nic", "none", "-no-reboot", "-nographic",
		"-kernel", kernel, "-initrd", image, "-append", "console=ttyS0 loglevel=1 panic=-1")
	_, output, _ = strings.Cut(output, "=== RUN")
	t.Log(output)
	if !strings.Contains(output, "tests ended with status 0") || !strings.Contains(output, "PASS: TestMemoryLimitEndsTheWholeJob/cgroup") {
		t.Error("the tests failed in the guest")
	}
}

func TestSupervisorLeavesItsService(t *testing.T) {
	r := cgroupRig(t)
	r.Start(1, r.spec(), r.launch("cat /proc/$PPID/cgroup /proc/self/cgroup"))
	r.exited(1, 0)
	if out := r.read("out"); strings.Contains(out, ".service") || !strings.Contains(out, "/job-") {
		t.Errorf("the supervisor and its job are in\n%s", out)
	}
}
