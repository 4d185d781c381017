package wire

import (
	"math"
	"time"

	"golang.org/x/sys/unix"
)

// clock reads CLOCK_MONOTONIC without a system call. Go's monotonic time is the same clock, but does
// not show its origin.
type clock struct {
	start  time.Time
	origin int64 // CLOCK_MONOTONIC at start
}

// newClock keeps the best of a few readings. Each errs on the early side, by the time between its two
// halves, so no frame ever leaves before its departure.
func newClock() clock {
	c := clock{start: time.Now(), origin: math.MinInt64}
	for range 8 {
		var now unix.Timespec
		_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // It fails only for an unknown clock.
		c.origin = max(c.origin, now.Nano()-int64(time.Since(c.start)))
	}
	return c
}

func (c clock) now() int64 { return c.origin + int64(time.Since(c.start)) }
