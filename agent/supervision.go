package agent

import (
	"context"
	"time"

	"github.com/batchd/batchd/agent/supervisor"
)

const (
	supervisorTimeout = 30 * time.Second
	// supervisorPause spaces out supervisors that die as soon as they start.
	supervisorPause = time.Second
)

func (a *agent) connectSupervisor(ctx context.Context) (*supervisor.Client, error) {
	ctx, cancel := context.WithTimeout(ctx, supervisorTimeout)
	defer cancel()
	client, err := supervisor.Connect(ctx, supervisor.Options{
		DataDir: a.config.DataDir, Host: a.daemon.Identity.Host(), ScratchParent: a.config.ScratchDir,
		CPUs: a.facts.Capacity.Cpus, GPUs: a.facts.Capacity.Gpus,
	})
	if err != nil {
		return nil, err
	}
	for _, warning := range client.Warnings() {
		a.config.Log.Warn(warning)
	}
	return client, nil
}

// followSupervisor passes on the supervisor's news, and replaces one that dies.
func (a *agent) followSupervisor(ctx context.Context, client *supervisor.Client) {
	var replaced time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case states, alive := <-client.Updates():
			if alive {
				a.post(ctx, func() { a.node.updated(states) })
				continue
			}
		}
		client.Close()
		a.post(ctx, func() { a.node.unsupervised("its supervisor has ended, and is being replaced") })
		for client = nil; client == nil; replaced = time.Now() {
			if pause(ctx, supervisorPause-time.Since(replaced)); ctx.Err() != nil {
				return
			}
			client = a.replaceSupervisor(ctx)
		}
	}
}

// replaceSupervisor gives nil if there is still none.
func (a *agent) replaceSupervisor(ctx context.Context) *supervisor.Client {
	client, err := a.connectSupervisor(ctx)
	if err != nil {
		a.post(ctx, func() { a.node.unsupervised(err.Error()) })
		return nil
	}
	if a.ask(ctx, func() { a.supervisor = client; client.Resize(a.capacity); a.node.supervised(client, client.Parts()) }) != nil {
		client.Close()
		return nil
	}
	return client
}

// leaveSupervisor runs once the loop has ended.
func (a *agent) leaveSupervisor() {
	if !a.config.Ephemeral {
		a.supervisor.Close()
		return
	}
	for placement, p := range a.node.parts {
		if p.held {
			a.supervisor.Stop(placement)
		}
	}
	a.supervisor.Close()
	ctx, cancel := context.WithTimeout(context.Background(), supervisorTimeout)
	defer cancel()
	if err := supervisor.Wait(ctx, a.config.DataDir); err != nil {
		a.config.Log.Warn("jobs may be left", "error", err)
	}
}
