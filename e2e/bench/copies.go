package main

import (
	"math"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/e2e/rig"
)

// copyJob submits n more jobs just like one, each on its own. It fills a queue in a tenth of the time that a process for each would take.
func (s *system) copyJob(id string, n int) {
	const callers = 16
	together(callers, func(caller int) {
		c, err := dialAs(rig.Nobody, s.agents[0].Socket)
		if err != nil {
			s.t.Fatalf("%v", err)
		}
		like, err := c.GetJob(s.t.Context(), &api.GetJobRequest{Id: id, Contents: true})
		for i := caller; i < n && err == nil; i += callers {
			_, err = c.Submit(s.t.Context(), &api.SubmitRequest{Key: client.NewKey(), Spec: like.Job.Spec, Script: like.Script, Env: like.Env})
		}
		if err != nil {
			s.t.Fatalf("%v", err)
		}
	})
}

// dialAs connects while its thread is another user. The thread must live on, since daemons that it started would die with it.
func dialAs(user rig.Account, socket string) (*client.Client, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	become := func(uid int) unix.Errno {
		const unchanged = math.MaxUint32
		_, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, unchanged, uintptr(uid), unchanged)
		return errno
	}
	if errno := become(user.UID); errno != 0 {
		return nil, errno
	}
	defer func() { _ = become(0) }()
	return client.Dial(socket)
}
