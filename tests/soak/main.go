// Command soak runs two real agents under mixed traffic and faults, in namespaces of its own, and
// checks what must hold through all of it. It exits with 1 if anything does not.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/meshd/meshd/internal/lab"
)

// shortest is the time that one round of every fault takes.
const shortest = 30 * time.Second

func main() {
	duration := flag.Duration("duration", 10*time.Minute, "how long the faults go on")
	binary := flag.String("binary", cmp.Or(os.Getenv("MESHD_BINARY"), "bin/meshd"), "the `path` of meshd")
	seed := flag.Uint64("seed", rand.Uint64N(1e6), "decides the order and length of the faults")
	flag.Parse()
	if *duration < shortest || flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "soak: takes only flags, and a -duration of at least %s\n", shortest)
		os.Exit(2)
	}
	if err := run(*binary, *duration, *seed); err != nil {
		fmt.Fprintln(os.Stderr, "soak:", err)
		os.Exit(1)
	}
}

func run(binary string, duration time.Duration, seed uint64) error {
	if err := lab.Isolate(); err != nil {
		return err
	}
	binary, err := filepath.Abs(binary)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	s, err := newSite(ctx, binary, seed)
	if err != nil {
		return err
	}
	fmt.Printf("Soaking for %s with seed %d, at %.0f%% loss and %.0f%% reordering.\n", duration, seed, 100*loss, 100*reordering)

	traffic, stopTraffic := context.WithCancel(ctx)
	defer stopTraffic()
	var callers sync.WaitGroup
	for _, svc := range s.services {
		svc.drive(traffic, &callers)
	}
	faults, err := s.storm(ctx, duration, seed)
	if err != nil {
		return errors.Join(err, s.complaints())
	}
	recovery := s.awaitRecovery(ctx)
	stopTraffic()
	callers.Wait()
	checks := []check{s.checkBytes(), s.awaitEmptiness(ctx), recovery, s.checkLimits(), s.checkUsage(), s.checkCoverage(), s.stopAgents()}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return printReport(os.Stdout, s.services, faults, checks)
}
