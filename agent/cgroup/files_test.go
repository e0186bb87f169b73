package cgroup

import (
	"slices"
	"testing"
)

func TestSupervisorLeavesUnitsButNotOtherLimits(t *testing.T) {
	hierarchies := parseHierarchies(`5:cpu,cpuacct:/system.slice/batchd.service
4:memory:/site/limit
3:freezer:/docker/abc/inner
2:net_cls:/
1:name=openrc:/batchd
0::/system.slice/batchd.service
`, `30 20 0:1 / /c/cpu rw shared:1 - cgroup cgroup rw,cpu,cpuacct
31 20 0:2 / /c/memory rw - cgroup cgroup rw,memory
32 20 0:3 /docker/abc /c/freezer rw - cgroup cgroup rw,freezer
33 20 0:4 / /c/openrc rw - cgroup cgroup rw,name=openrc
34 20 0:5 / /c/unified rw - cgroup2 cgroup2 rw
`)
	var homes []string
	for _, h := range hierarchies {
		homes = append(homes, h.home())
	}
	if want := []string{"/c/cpu", "/c/memory/site/limit", "/c/freezer/inner", "/c/openrc", "/c/unified"}; !slices.Equal(homes, want) {
		t.Errorf("got %q, want %q", homes, want)
	}
}
