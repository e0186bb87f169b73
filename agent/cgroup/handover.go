package cgroup

import (
	"maps"
	"slices"
	"time"

	"github.com/batchd/batchd/api"
)

// Hand readies the tree to be opened again by this process after an exec, and gives its last serial number.
func (t *Tree) Hand() (serial uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, g := range t.idle {
		g.holder.remove()
	}
	t.idle = nil
	return t.serial
}

// Reopen is Open for a tree that was handed over.
func Reopen(id uint64, kind Kind, serial uint64) *Tree {
	t := Open(id, kind != ProcessGroup)
	t.serial = serial
	return t
}

// Hand gives all that Adopt needs. The group stays as it is.
func (g *Group) Hand() *api.HandedGroup {
	handed := &api.HandedGroup{
		Serial: g.serial, MemBytes: g.limits.MemBytes, Cpus: Convert[int64](g.limits.CPUs), Hidden: g.limits.Hidden,
		Frozen: g.frozen, ReapedCpuNs: int64(g.reaped.CPU), ReapedPeakBytes: g.reaped.PeakMemBytes,
	}
	switch h := g.holder.(type) {
	case *v1Group:
		handed.CpuBeforeNs = h.cpuBefore
	case *marked:
		handed.Sessions, handed.PeakBytes = Convert[int64](slices.Collect(maps.Keys(h.sessions))), h.peak
	}
	return handed
}

// Adopt takes up a group that was handed over.
func (t *Tree) Adopt(handed *api.HandedGroup) (_ *Group, err error) {
	g := &Group{
		tree: t, serial: handed.Serial, frozen: handed.Frozen,
		limits: Limits{handed.MemBytes, Convert[int](handed.Cpus), handed.Hidden},
		reaped: Usage{time.Duration(handed.ReapedCpuNs), handed.ReapedPeakBytes},
	}
	if g.holder, err = t.make(g.serial, g.limits); err != nil {
		return nil, err
	}
	switch h := g.holder.(type) {
	case *v1Group:
		h.cpuBefore = handed.CpuBeforeNs
	case *marked:
		h.peak = handed.PeakBytes
		for _, session := range handed.Sessions {
			h.sessions[int(session)] = true
		}
	}
	return g, nil
}

// Convert carries numbers into a handover, and out of it.
func Convert[To, From ~int | ~int64](from []From) (to []To) {
	for _, number := range from {
		to = append(to, To(number))
	}
	return to
}
