// Command chaos injects faults into a loaded cluster of real processes, each on a host of its own, and
// checks that the promises held. It samples what the daemons use, so a long run is also a soak.
// It needs root, nft and /dev/fuse.
//
//	go run ./e2e/chaos [-duration 10m] [-jobs 100000] [-faults 1000] [-kinds split,kill-server] [-seed 7]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/batchd/batchd/e2e/rig"
)

func main() {
	o := options{report: os.Stdout}
	all := strings.Join(kindNames(), ",")
	flag.DurationVar(&o.duration, "duration", time.Minute, "the least time for which load and faults go on")
	flag.IntVar(&o.jobs, "jobs", 3000, "the least number of jobs and members, which are spread over -duration")
	flag.IntVar(&o.faults, "faults", 0, "the least number of faults")
	flag.Uint64Var(&o.seed, "seed", rand.Uint64N(1e6), "draws the faults and the jobs")
	flag.StringVar(&o.keep, "keep", "", "a `directory` to leave the ledger and the daemons' logs in")
	chosen := flag.String("kinds", all, "the kinds of fault, or none")
	flag.Parse()
	if *chosen != "none" {
		o.kinds = strings.Split(*chosen, ",")
	}
	unknown := slices.IndexFunc(o.kinds, func(name string) bool { return !slices.Contains(kindNames(), name) })
	switch {
	case unknown >= 0:
		exit(2, "there is no fault %q: choose from %s, or none", o.kinds[unknown], all)
	case o.duration <= 0 || o.jobs < 0 || o.faults < 0 || flag.NArg() > 0:
		exit(2, "give only flags, a -duration above 0, and no negative number")
	case o.faults > 0 && len(o.kinds) == 0:
		exit(2, "-faults %d needs some -kinds", o.faults)
	}
	if err := lacking(); err != nil {
		exit(1, "%v", err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	ok := rig.Try(ctx, "chaos", func(t *rig.Trial) { run(t, o) })
	rig.RemoveBinary()
	interrupted := ctx.Err() != nil
	if stop(); interrupted {
		exit(1, "interrupted, so nothing was checked")
	} else if !ok {
		exit(1, "the run with -seed %d failed", o.seed)
	}
}

func exit(status int, format string, args ...any) {
	fmt.Fprintf(os.Stderr, "chaos: "+format+"\n", args...)
	os.Exit(status)
}

// lacking says what this machine lacks for a run.
func lacking() error {
	if !rig.Isolated() {
		return errors.New("needs root, with the right to make namespaces")
	}
	if _, err := exec.LookPath("nft"); err != nil {
		return errors.New("needs the program nft")
	}
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil {
		return fmt.Errorf("needs FUSE: %w", err)
	}
	return device.Close()
}
