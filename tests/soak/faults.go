package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/pkg/policy"
)

// fault does some harm for about a span, and undoes it. It cuts the span short when ctx ends.
type fault struct {
	name    string
	inflict func(ctx context.Context, span time.Duration) error
}

// track is faults that come one after another, in rounds of random order. Tracks run side by side.
type track struct {
	faults     []fault
	span, rest time.Duration // means
}

// storm inflicts faults for the duration, and returns how many there were of each name.
//
// A restart would hide a leak. So in each half one agent is only ever reloaded, and has its usage
// sampled, while the other is also killed, frozen and replaced.
func (s *site) storm(ctx context.Context, duration time.Duration, seed uint64) (map[string]int, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var (
		mu     sync.Mutex
		counts = map[string]int{}
	)
	for half, spared := range s.agents {
		period, cancel := context.WithTimeout(ctx, duration/2)
		var running sync.WaitGroup
		for i, t := range s.tracks(spared, s.agents[1-half]) {
			random := rand.New(rand.NewPCG(seed, uint64(2*i+half)))
			running.Go(func() {
				err := t.run(period, random, func(name string) {
					mu.Lock()
					defer mu.Unlock()
					counts[name]++
				})
				if err != nil {
					fail(err)
				}
			})
		}
		if err := spared.sample(period, duration/2); err != nil {
			fail(err)
		}
		running.Wait()
		cancel()
	}
	return counts, context.Cause(ctx)
}

func (s *site) tracks(spared, victim *agent) []track {
	tracks := []track{
		{[]fault{{"reloads", spared.reload}}, time.Second, time.Second},
		{[]fault{
			{"reloads", victim.reload},
			{"agents killed", victim.replace(syscall.SIGKILL)},
			{"handovers", victim.replace(syscall.SIGUSR2)},
			{"agents frozen", victim.freeze},
		}, time.Second, 1500 * time.Millisecond},
		{[]fault{{"link flaps", flap(s.Client)}, {"link flaps", flap(s.Server)}}, 400 * time.Millisecond, 8 * time.Second},
		{[]fault{{"floods", s.flood.run}}, 3 * time.Second, 4 * time.Second},
	}
	for _, svc := range s.services {
		if svc.protocol != policy.UDP {
			tracks = append(tracks, track{[]fault{
				{"endpoints killed", svc.restart},
				{"endpoints hung", raise(&svc.hung)},
				{"endpoints failing", raise(&svc.failing)},
			}, 1500 * time.Millisecond, 4 * time.Second})
		}
	}
	return tracks
}

func (t track) run(ctx context.Context, random *rand.Rand, count func(name string)) error {
	about := func(mean time.Duration) time.Duration { return mean/2 + time.Duration(random.Int64N(int64(mean))) }
	for {
		for _, i := range random.Perm(len(t.faults)) {
			if !sleep(ctx, about(t.rest)) {
				return nil
			}
			f := t.faults[i]
			if err := f.inflict(ctx, about(t.span)); err != nil {
				return fmt.Errorf("%s, at %s: %w", f.name, now().Round(time.Millisecond), err)
			}
			count(f.name)
		}
	}
}

func (a *agent) reload(context.Context, time.Duration) error {
	a.version++
	if err := a.WriteConfig(configOf(a.services, a.version)); err != nil {
		return err
	}
	_, err := a.Run("reload")
	return err
}

func (a *agent) replace(signal syscall.Signal) func(context.Context, time.Duration) error {
	return func(ctx context.Context, span time.Duration) error {
		if err := a.Stop(signal); err != nil {
			return err
		}
		if signal == syscall.SIGKILL {
			sleep(ctx, span)
		}
		return a.Start(context.WithoutCancel(ctx))
	}
}

func (a *agent) freeze(ctx context.Context, span time.Duration) error {
	err := a.Signal(syscall.SIGSTOP)
	sleep(ctx, span)
	return errors.Join(err, a.Signal(syscall.SIGCONT))
}

func flap(n *lab.Namespace) func(context.Context, time.Duration) error {
	return func(ctx context.Context, span time.Duration) error {
		link, err := n.Link(lab.Device)
		if err != nil {
			return err
		}
		err = n.Netlink.LinkSetDown(link)
		sleep(ctx, span)
		return errors.Join(err, n.Netlink.LinkSetUp(link))
	}
}

func (s *service) restart(ctx context.Context, span time.Duration) error {
	s.kill()
	sleep(ctx, span)
	return s.listen()
}

func raise(flag *atomic.Bool) func(context.Context, time.Duration) error {
	return func(ctx context.Context, span time.Duration) error {
		flag.Store(true)
		sleep(ctx, span)
		flag.Store(false)
		return nil
	}
}
