package agent

import (
	"github.com/batchd/batchd/agent/supervisor"
	"github.com/batchd/batchd/api"
)

// resize takes the leader's word on what this node offers, so that pinning and GPU indices agree with the placements that follow.
func (a *agent) resize(capacity *api.Capacity) {
	before := a.capacity
	a.capacity, a.node.cpus = capacity, capacity.Cpus
	a.supervisor.Resize(capacity)
	warnOfOverride(a, "cpus", a.config.CPUs, before.Cpus, capacity.Cpus)
	warnOfOverride(a, "gpus", a.config.GPUs, before.Gpus, capacity.Gpus)
	warnOfOverride(a, "mem", a.config.MemBytes, before.MemBytes, capacity.MemBytes)
	if capacity.Gpus > before.Gpus {
		if found := supervisor.Detect().Gpus; capacity.Gpus > found {
			a.config.Log.Warn("the policy lists more GPUs than this node has", "listed", capacity.Gpus, "found", found)
		}
	}
}

func warnOfOverride[T uint32 | uint64](a *agent, key string, flag *T, before, listed T) {
	if flag != nil && listed != *flag && listed != before {
		a.config.Log.Warn("the policy's listing of this node overrides --"+key, "flag", *flag, "listed", listed)
	}
}
