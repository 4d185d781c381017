package agent

import (
	"context"
	"time"
)

const (
	// restPerEndpoint puts off the poll after one that found nothing to do, so that an idle agent's
	// cost does not grow with its endpoints. A nudge ends the rest. Successes send none, so the
	// first after a lull may stay in a breaker's window up to longestRest too long.
	restPerEndpoint = 500 * time.Microsecond
	longestRest     = 5 * time.Second
)

// poll visits every endpoint in each period, until ctx ends.
func (b *breakers) poll(ctx context.Context) {
	var (
		period time.Duration
		tick   <-chan time.Time
	)
	for {
		select {
		case <-tick:
			b.complain(b.sweep())
		case <-b.retuned:
			b.mu.Lock()
			if period != b.period {
				period, tick = b.period, time.Tick(b.period)
			}
			b.mu.Unlock()
		case <-ctx.Done():
			return
		}
	}
}

func (b *breakers) sweep() error {
	b.walks.Lock()
	defer b.walks.Unlock()
	if b.resting() {
		return nil
	}
	readings, err := b.plane.Endpoints()
	if err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.adopt(); err != nil {
		return err
	}

	for _, reading := range readings {
		if r := b.rules[reading.ID.Rule]; r != nil {
			// A nudge may have seen newer counts than these, so they only say whom to read.
			if c := b.circuit(r, reading.ID.Addr); c.seen != reading {
				b.complain(c.step())
			}
		}
		b.yield()
	}
	now := time.Now()
	for _, r := range b.rules {
		b.each(r, func(c *circuit) { b.complain(c.tend(now)) })
	}
	if !b.stirred {
		b.restUntil = now.Add(min(time.Duration(len(readings))*restPerEndpoint, longestRest))
	}
	return nil
}

// resting reports whether a poll may be left out. One that goes ahead must find nothing to earn a rest.
func (b *breakers) resting() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stirred {
		b.stirred, b.restUntil = false, time.Time{}
	}
	return time.Now().Before(b.restUntil)
}
