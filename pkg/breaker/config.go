package breaker

import "time"

// Config says when a breaker opens and how it recovers. A zero trigger is off.
type Config struct {
	// ConsecutiveFailures opens it at this many in a row, however far apart.
	ConsecutiveFailures int
	// FailureCount opens it at this many failures in the window.
	FailureCount int
	// FailureRate opens it at or above this share, 0 to 1, of the window's calls.
	FailureRate float64
	// SlowRate does the same for slow calls. While it is on, a slow probe fails.
	SlowRate float64
	// MinimumCalls is how many calls the window must hold for the two rates to apply.
	MinimumCalls int
	// Window slides in steps of a tenth of itself.
	Window time.Duration

	// OpenFor is the wait before probing. It doubles after each failed probe, up to MaxOpenFor.
	OpenFor, MaxOpenFor time.Duration
	// SuccessThreshold is how many probes are admitted, at least one. All must succeed.
	SuccessThreshold int
}

// trigger returns the first trigger that the calls meet.
func (c Config) trigger(t tally, streak uint32) (Cause, bool) {
	switch {
	case c.streakTrips(streak):
		return CauseConsecutiveFailures, true
	case c.FailureCount > 0 && t.failures >= uint64(c.FailureCount):
		return CauseFailureCount, true
	case c.rateTrips(c.FailureRate, t.failures, t.calls):
		return CauseFailureRate, true
	case c.rateTrips(c.SlowRate, t.slow, t.calls):
		return CauseSlowRate, true
	}
	return "", false
}

func (c Config) streakTrips(streak uint32) bool {
	return c.ConsecutiveFailures > 0 && int64(streak) >= int64(c.ConsecutiveFailures)
}

func (c Config) rateTrips(rate float64, part, calls uint64) bool {
	// A decimal share has no exact binary form, yet 333 of 1,000 must reach 33.3%.
	const rounding = 1e-12
	return rate > 0 && calls >= uint64(max(c.MinimumCalls, 1)) && float64(part)/float64(calls) >= rate-rounding
}

func (c Config) boundWait(wait time.Duration) time.Duration {
	return max(c.OpenFor, min(wait, c.MaxOpenFor))
}

func (c Config) probes() int { return max(c.SuccessThreshold, 1) }
