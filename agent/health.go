package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	gaugeInterval        = 250 * time.Millisecond
	defaultCheckInterval = 10 * time.Second
	// A check counts as hung after its interval, within these bounds.
	minCheckTimeout = 3 * time.Second
	maxCheckTimeout = time.Minute
	diskTimeout     = 10 * time.Second
	// unchecked is why a node is busy until every probe has answered once.
	unchecked = "its first health check is still running"
	mebibyte  = 1 << 20
)

// probe looks at one cause of being busy. look is given its own last answer,
// and says what is wrong, if anything.
type probe struct {
	interval time.Duration
	look     func(ctx context.Context, last string) string
}

func probesFor(config Config, dirs []string) []probe {
	var probes []probe
	if config.HealthCheck != "" {
		interval := cmp.Or(config.HealthInterval, defaultCheckInterval)
		probes = append(probes, probe{interval, func(ctx context.Context, _ string) string {
			return runHealthCheck(ctx, config.HealthCheck, min(max(interval, minCheckTimeout), maxCheckTimeout))
		}})
	}
	// A gauge keeps its first words while its trouble lasts, so that moving numbers are not gossiped.
	gauge := func(look func(ctx context.Context, busy bool) string) {
		probes = append(probes, probe{cmp.Or(config.GaugeInterval, gaugeInterval), func(ctx context.Context, last string) string {
			if trouble := look(ctx, last != ""); trouble != "" {
				return cmp.Or(last, trouble)
			}
			return ""
		}})
	}
	gauge(func(context.Context, bool) string { return memoryTrouble(readMemory()) })
	for _, dir := range slices.Compact(slices.Sorted(slices.Values(dirs))) {
		gauge((&disk{dir: dir}).look)
	}
	if config.MaxLoad > 0 {
		gauge(func(_ context.Context, busy bool) string {
			return loadTrouble(readLoad(), config.MaxLoad, config.IdealLoad, busy)
		})
	}
	return probes
}

// watchHealth runs each probe at its own pace, and tells changed why the node
// is busy, or that it is not, whenever that changes.
func watchHealth(ctx context.Context, probes []probe, changed func(busy string)) {
	type verdict struct {
		probe   int
		trouble string
	}
	verdicts := make(chan verdict)
	var probing sync.WaitGroup
	defer probing.Wait()
	for i, p := range probes {
		probing.Go(func() {
			for last := unchecked; ctx.Err() == nil; pause(ctx, p.interval) {
				if trouble := p.look(ctx, strings.TrimPrefix(last, unchecked)); trouble != last && ctx.Err() == nil {
					last = trouble
					send(ctx, verdicts, verdict{i, trouble})
				}
			}
		})
	}
	var state hysteresis
	var calm <-chan time.Time
	troubles, answered, told := make([]string, len(probes)), map[int]bool{}, unchecked
	for {
		select {
		case v := <-verdicts:
			troubles[v.probe], answered[v.probe] = v.trouble, true
		case <-calm:
		case <-ctx.Done():
			return
		}
		busy, due := state.observe(time.Now(), cmp.Or(troubles...))
		if calm = nil; !due.IsZero() {
			calm = time.After(time.Until(due))
		}
		if busy == "" && len(answered) < len(probes) {
			busy = unchecked
		}
		if busy != told {
			told = busy
			changed(busy)
		}
	}
}

func runHealthCheck(ctx context.Context, check string, timeout time.Duration) string {
	result := runProgram(ctx, timeout, os.Environ(), "/bin/sh", "-c", check)
	switch {
	case result.failure == nil:
		return ""
	case result.firstLine == "":
		return "the health check " + result.failure.Error()
	case errors.Is(result.failure, errHung):
		return fmt.Sprintf("%s (the health check %v)", result.firstLine, result.failure)
	}
	return result.firstLine
}

// readMemory gives zeros if the kernel does not say.
func readMemory() (total, available uint64) {
	text, _ := os.ReadFile("/proc/meminfo")
	field := func(name string) (kibibytes uint64, found bool) {
		_, rest, found := strings.Cut(string(text), name)
		_, _ = fmt.Sscan(rest, &kibibytes)
		return kibibytes, found
	}
	total, _ = field("MemTotal:")
	available, found := field("MemAvailable:")
	if !found {
		available = total
	}
	return total << 10, available << 10
}

// memoryTrouble speaks only when the kernel is about to kill: a node that its jobs fill is doing its work.
func memoryTrouble(total, available uint64) string {
	if available >= min(total/32, 256*mebibyte) {
		return ""
	}
	return fmt.Sprintf("memory is exhausted: %d of %d MiB available", available/mebibyte, total/mebibyte)
}

func readLoad() float64 {
	text, _ := os.ReadFile("/proc/loadavg")
	first, _, _ := strings.Cut(string(text), " ")
	load, _ := strconv.ParseFloat(first, 64)
	return load
}

func loadTrouble(load, maxLoad, idealLoad float64, busy bool) string {
	if load > maxLoad || busy && load >= cmp.Or(idealLoad, maxLoad) {
		return fmt.Sprintf("the load reached %.2f, above the limit of %g", load, maxLoad)
	}
	return ""
}

// disk watches the file system of one directory.
type disk struct {
	dir string
	// asked is a statfs that has not returned. It cannot be interrupted, so there is never a second.
	asked chan string
}

func (d *disk) look(ctx context.Context, _ bool) string {
	if d.asked == nil {
		answer := make(chan string, 1)
		d.asked = answer
		go func() {
			var stat syscall.Statfs_t
			// A directory that has yet to be made leaves stat empty, which is no trouble.
			if err := syscall.Statfs(d.dir, &stat); err != nil && !errors.Is(err, syscall.ENOENT) {
				answer <- fmt.Sprintf("%s cannot be used: %v", d.dir, err)
				return
			}
			answer <- diskTrouble(d.dir, &stat)
		}()
	}
	select {
	case trouble := <-d.asked:
		d.asked = nil
		return trouble
	case <-time.After(diskTimeout):
	case <-ctx.Done():
	}
	return fmt.Sprintf("the file system of %s does not answer", d.dir)
}

// diskTrouble judges by what is left, since 1% of a large disk is plenty.
func diskTrouble(dir string, stat *syscall.Statfs_t) string {
	const fewInodes = 32
	size, free := stat.Blocks*uint64(stat.Frsize), stat.Bavail*uint64(stat.Frsize)
	switch {
	case free < min(size/20, 64*mebibyte):
		return fmt.Sprintf("the file system of %s is full: %d KiB free", dir, free>>10)
	case stat.Files > 0 && stat.Ffree < fewInodes:
		return fmt.Sprintf("the file system of %s is full: %d inodes free", dir, stat.Ffree)
	}
	return ""
}
