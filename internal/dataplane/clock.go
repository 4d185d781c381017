package dataplane

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/meshd/meshd/gen"
)

// tick returns the length of a jiffy. Asking about this clock, or the one below, cannot fail.
var tick = sync.OnceValue(func() time.Duration {
	var resolution unix.Timespec
	_ = unix.ClockGetres(unix.CLOCK_MONOTONIC_COARSE, &resolution)
	return time.Duration(resolution.Nano())
})

// monotonic reads the clock of bpf_ktime_get_ns.
func monotonic() uint64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	return uint64(now.Nano())
}

// SetClock sets the time that limits see under Options.ManualClock.
func (p *Plane) SetClock(now time.Duration) {
	p.setState(func(s *gen.MeshdState) *uint64 { return &s.ManualNow }, uint64(now))
}

// clocks is one reading of the two clocks that limits use.
type clocks struct {
	fine, coarse uint64
}

// now reads the fine clock.
func (p *Plane) now(t *tables) uint64 {
	if p.options.ManualClock {
		return atomic.LoadUint64(&t.state.ManualNow)
	}
	return monotonic()
}

func (p *Plane) readClocks(t *tables) (clocks, error) {
	if p.options.ManualClock {
		return clocks{p.now(t), p.now(t)}, nil
	}
	const leastFrame = 64
	if _, err := t.clock.Run(&ebpf.RunOptions{Data: make([]byte, leastFrame)}); err != nil {
		return clocks{}, fmt.Errorf("read the kernel's coarse clock: %w", err)
	}
	return clocks{monotonic(), atomic.LoadUint64(&t.state.CoarseNow)}, nil
}

// moment returns the time in a limit's own terms: shifted nanoseconds, or the number of a window's cell.
func (c clocks) moment(l *gen.MeshdLimit) uint64 {
	now := c.fine
	if l.Coarse {
		now = c.coarse
	}
	if isWindow(l) {
		return now / l.CellNs
	}
	return now << l.TimeShift
}
