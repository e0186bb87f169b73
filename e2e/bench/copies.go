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

// dialAs connects from a thread that has become another user, and that ends with its goroutine.
func dialAs(user rig.Account, socket string) (c *client.Client, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		const unchanged = math.MaxUint32
		if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, unchanged, uintptr(user.UID), unchanged); errno != 0 {
			err = errno
			return
		}
		c, err = client.Dial(socket)
	}()
	<-done
	return c, err
}
