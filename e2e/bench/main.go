// Command bench runs the same workloads on batchd and on a tuned Slurm, one
// after the other, and prints a Markdown table of the figures and their targets.
// It needs root and, for Slurm, Debian's slurm-wlm and munge.
//
//	go run ./e2e/bench [-only submit,array] [-scale 0.1] [-no-slurm]
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/batchd/batchd/e2e/rig"
)

func main() {
	var names []string
	for _, w := range workloads(1) {
		names = append(names, w.name)
	}
	all := strings.Join(names, ",")
	only := flag.String("only", all, "the workloads to run")
	factor := flag.Float64("scale", 1, "multiplies the numbers of jobs and of samples")
	noSlurm := flag.Bool("no-slurm", false, "measure batchd alone")
	flag.Parse()
	chosen := strings.Split(*only, ",")
	if at := slices.IndexFunc(chosen, func(name string) bool { return !slices.Contains(names, name) }); at >= 0 {
		exit(2, "there is no workload %q: choose from %s", chosen[at], all)
	}
	if !(*factor > 0) || flag.NArg() > 0 {
		exit(2, "give only flags, and a -scale above 0")
	}
	if !rig.Isolated() {
		exit(1, "needs root, for cgroups and to run jobs as an ordinary user")
	}
	if !run(slices.DeleteFunc(workloads(scale(*factor)), func(w workload) bool { return !slices.Contains(chosen, w.name) }), !*noSlurm) {
		os.Exit(1)
	}
}

func exit(status int, format string, args ...any) {
	fmt.Fprintf(os.Stderr, "bench: "+format+"\n", args...)
	os.Exit(status)
}

// run prints each row as soon as it has it, and reports whether all could be measured.
func run(chosen []workload, withSlurm bool) (ok bool) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	defer rig.RemoveBinary()
	fmt.Println("| Workload | batchd | Slurm | Ratio | Target | Met |\n|---|---:|---:|---:|---|---|")
	ok = true
	for _, w := range chosen {
		measure := func(start func(*rig.Trial, workload) *system) figure {
			f := attempt(ctx, func(t *rig.Trial) float64 { return w.measure(start(t, w).warm(w.nodes)) })
			ok = ok && !f.failed
			return f
		}
		ours, theirs := measure(startBatchd), figure{}
		if withSlurm && w.timesSlurm > 0 {
			theirs = measure(startSlurm)
		}
		if ctx.Err() != nil {
			return false
		}
		fmt.Println(w.row(ours, theirs))
	}
	fmt.Printf("\n%d cores. batchd has three servers and holds jobs in cgroups; Slurm has one controller and no cgroups.\n", runtime.NumCPU())
	return ok
}
