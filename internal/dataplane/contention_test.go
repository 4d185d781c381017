package dataplane_test

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// onTwoCPUs runs work on two threads, each held to a CPU of its own if the machine has two.
func (r rig) onTwoCPUs(work func(thread int) error) {
	r.t.Helper()
	var allowed unix.CPUSet
	r.check(unix.SchedGetaffinity(0, &allowed))
	var cpus []int
	for cpu := 0; len(cpus) < allowed.Count(); cpu++ {
		if allowed.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	var group sync.WaitGroup
	var failures [2]error
	var ready atomic.Int32
	for thread := range failures {
		group.Go(func() {
			runtime.LockOSThread() // for good, so that the thread ends with its settings
			var only unix.CPUSet
			only.Set(cpus[thread%len(cpus)])
			// A signal would make a repeated run start again.
			preemption := unix.Sigset_t{Val: [16]uint64{1 << (unix.SIGURG - 1)}}
			err := errors.Join(unix.SchedSetaffinity(0, &only), unix.PthreadSigmask(unix.SIG_BLOCK, &preemption, nil))
			for ready.Add(1); ready.Load() < 2; {
				runtime.Gosched()
			}
			failures[thread] = errors.Join(err, work(thread))
			failures[thread] = errors.Join(failures[thread], unix.PthreadSigmask(unix.SIG_UNBLOCK, &preemption, nil))
		})
	}
	group.Wait()
	r.check(errors.Join(failures[:]...))
}

// flood sends a frame as fast as the hook allows. TC would know a repeated run for the same packet.
func (l lane) flood(frame []byte, count int) error {
	options := ebpf.RunOptions{Data: frame}
	if l.hook == xdp && count >= 1000 {
		options.Repeat, count = uint32(count), 1
	}
	for range count {
		if _, err := l.program(l.hook).Run(&options); err != nil {
			return err
		}
	}
	return nil
}

// contended is how many packets each of two threads sends.
func (l lane) contended() int {
	if l.hook == xdp {
		return scaled(200_000, 10_000)
	}
	return scaled(10_000, 500)
}

func TestL2TwoCPUsTakeTheSameTotal(t *testing.T) {
	for _, algorithm := range []string{"token_bucket: {rate: 1/min, capacity: %d}", "sliding_window: {window: 1h, threshold: %d}"} {
		r := newRig(t)
		lanes, rules := r.newLanes("udp", allPaths...), []string{}
		for _, l := range lanes {
			per := "total"
			if l.v6 {
				per = "source, max_keys: 64"
			}
			rules = append(rules, l.rule(fmt.Sprintf("limits: [{per: %s, "+algorithm+"}]", per, l.contended()*3/2)))
		}
		r.apply(rules...)
		for _, l := range lanes {
			r.onTwoCPUs(func(int) error { return l.flood(l.from(0).frame(), l.contended()) })
			l.drain(l.from(0))
			expect(t, fmt.Sprintf("%v: admitted under %s", l.path, algorithm), l.stats().Admitted, uint64(l.contended()*3/2))
		}
	}
}

func TestL2WhatOneLimitRefusesOnTwoCPUsCostsTheOthersNothing(t *testing.T) {
	const keys = `limits: [{token_bucket: {rate: 1/h, capacity: 100}}, {sliding_window: {window: 1h, threshold: 100}},
		{per: source, max_keys: 4096, token_bucket: {rate: 1/h, capacity: 30}}]`
	onPaths(t, allPaths, "udp", keys, func(l lane) {
		l.onTwoCPUs(func(thread int) error { return l.flood(l.from(thread).frame(), l.contended()/4) })
		expect(l.t, "admitted of the two sources", l.stats().Admitted, 60)
		l.expectRoom("of a third", l.from(2), 30)
		l.expectRoom("of a fourth", l.from(3), 10)
	})
}

// Each thread sets the clock for itself, so it also steps back.
func TestL2TwoCPUsTakeWhatAMovingClockGives(t *testing.T) {
	const cells, perCell = 20, 12
	race := func(l lane) {
		frame := l.from(0).frame()
		l.onTwoCPUs(func(int) (err error) {
			for cell := cells; cell < 2*cells-1; cell++ {
				l.at(time.Duration(cell) * time.Second)
				err = errors.Join(err, l.flood(frame, perCell))
			}
			return err
		})
		l.at((2*cells - 2) * time.Second)
		l.drain(l.from(0))
	}
	t.Run("bucket", func(t *testing.T) {
		onPaths(t, allPaths, "udp", fmt.Sprintf("limits: [{token_bucket: {rate: %d/s, capacity: %d}}]", perCell, cells*perCell), func(l lane) {
			l.at((cells - 1) * time.Second)
			l.expectRoom("at first", l.from(0), cells*perCell)
			race(l)
			expect(l.t, "admitted", l.stats().Admitted, (2*cells-1)*perCell)
		})
	})
	t.Run("window", func(t *testing.T) {
		keys := fmt.Sprintf("limits: [{sliding_window: {window: %ds, buckets: %[1]d, threshold: %d}}]", cells, cells*perCell)
		onPaths(t, allPaths, "udp", keys, func(l lane) {
			for cell := range cells {
				l.at(time.Duration(cell) * time.Second)
				l.offer(l.from(0), perCell)
			}
			race(l)
			expect(l.t, "admitted", l.stats().Admitted, (2*cells-1)*perCell)
		})
	})
}
