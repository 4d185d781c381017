// Package breaker is a circuit breaker's state machine: counts and a time go in, a verdict comes
// out. It has no clock, I/O or goroutine, and it does not see single calls. Whoever enforces the
// verdict counts them, and limits the probes.
package breaker

import "time"

// State says which calls may pass.
type State uint8

// The states.
const (
	Closed   State = iota // all
	Open                  // none
	HalfOpen              // Verdict.Probes of them
)

// String returns "closed", "open" or "half_open".
func (s State) String() string {
	return [...]string{Closed: "closed", Open: "open", HalfOpen: "half_open"}[s]
}

// Generation numbers the spells between transitions. A result counts only in the generation in
// which its call began.
type Generation uint32

// Cause says what began a generation.
type Cause string

// The causes. The first four are the triggers of a Config.
const (
	CauseConsecutiveFailures Cause = "consecutive_failures"
	CauseFailureCount        Cause = "failure_count"
	CauseFailureRate         Cause = "failure_rate"
	CauseSlowRate            Cause = "slow_rate"
	CauseWaited              Cause = "open_for"
	CauseProbeFailed         Cause = "probe_failed"
	CauseProbesSucceeded     Cause = "probes_succeeded"
	CauseForced              Cause = "forced"
	CauseReset               Cause = "reset"
	CauseLapsed              Cause = "lapsed"
)

// Counts holds the calls that ended since the last observation.
type Counts struct {
	Successes, Failures uint64
	// Slow calls are also among the successes or the failures.
	Slow uint64
	// Streak is the longest run of failures so far in the generation. It is not a difference,
	// because a run can span observations.
	Streak uint32
}

// Verdict is what to enforce. It is also all that Restore needs.
type Verdict struct {
	State      State
	Generation Generation
	Cause      Cause
	Forced     bool
	Probes     int           // how many calls to admit while half-open
	Until      time.Time     // when probing begins, if open and not forced
	OpenFor    time.Duration // the latest wait, from which back-off continues
}

// Breaker guards one endpoint. It is not safe for concurrent use.
type Breaker struct {
	config  Config
	verdict Verdict
	window  window
	streak  uint32 // the longest in this generation
	passed  uint64 // probes that succeeded in this generation
}

// New returns a closed breaker in generation 0.
func New(config Config) *Breaker {
	return &Breaker{config: config}
}

// Restore continues from another breaker's verdict, given the longest streak in its generation.
// The window starts empty.
func Restore(config Config, v Verdict, streak uint32) *Breaker {
	b := &Breaker{config: config, verdict: v, streak: streak}
	if v.State == HalfOpen {
		// The results of the probes already spent went to the other breaker.
		b.probe()
	}
	b.Reconfigure(config)
	return b
}

// Verdict returns the verdict to enforce.
func (b *Breaker) Verdict() Verdict { return b.verdict }

// Deadline returns when Observe must be called even if no call ends, or false if it need not be.
func (b *Breaker) Deadline() (time.Time, bool) {
	return b.verdict.Until, b.verdict.State == Open && !b.verdict.Forced
}

// Observe adds counts made in generation gen and returns the verdict to enforce. It makes one
// transition at most. Counts are discarded if they are of another generation, or if the breaker is
// open or forced.
func (b *Breaker) Observe(now time.Time, gen Generation, c Counts) Verdict {
	if gen != b.verdict.Generation {
		c = Counts{}
	}
	if b.verdict.Forced {
		return b.verdict
	}
	switch b.verdict.State {
	case Closed:
		b.observeCalls(now, c)
	case Open:
		if !now.Before(b.verdict.Until) {
			b.probe()
		}
	case HalfOpen:
		b.observeProbes(now, c)
	}
	return b.verdict
}

// ForceOpen refuses every call until Reset.
func (b *Breaker) ForceOpen() Verdict {
	return b.enter(Verdict{State: Open, Cause: CauseForced, Forced: true})
}

// ForceClosed admits every call until Reset.
func (b *Breaker) ForceClosed() Verdict {
	return b.enter(Verdict{State: Closed, Cause: CauseForced, Forced: true})
}

// Reset ends any forcing, and closes the breaker with no memory of earlier calls.
func (b *Breaker) Reset() Verdict {
	return b.enter(Verdict{State: Closed, Cause: CauseReset})
}

// Lapse is Reset for a verdict that went unattended for so long that it no longer holds.
func (b *Breaker) Lapse() Verdict {
	return b.enter(Verdict{State: Closed, Cause: CauseLapsed})
}

// Reconfigure keeps the state and changes the settings. A wait under way is cut or stretched to
// fit them, and the window is emptied only if its length changes.
func (b *Breaker) Reconfigure(config Config) Verdict {
	if config.Window != b.config.Window {
		b.window = window{}
	}
	b.config = config

	v := &b.verdict
	switch {
	case v.Forced:
	case v.State == Open:
		wait := config.boundWait(v.OpenFor)
		v.Until, v.OpenFor = v.Until.Add(wait-v.OpenFor), wait
	case v.State == HalfOpen && v.Probes != config.probes():
		b.probe()
	case v.State == Closed && config.streakTrips(b.streak):
		// That run may have ended long ago, and only a new generation counts runs afresh.
		v.Generation++
		b.streak = 0
	}
	return b.verdict
}

func (b *Breaker) observeCalls(now time.Time, c Counts) {
	if c.Successes == 0 && c.Failures == 0 && c.Streak <= b.streak {
		// Successes leaving the window raise the failure rate, but only a call may trip.
		return
	}
	b.streak = max(b.streak, c.Streak)
	b.window.add(now, b.config.Window, tally{c.Successes + c.Failures, c.Failures, c.Slow})
	if cause, ok := b.config.trigger(b.window.sum(), b.streak); ok {
		b.open(now, b.config.OpenFor, cause)
	}
}

func (b *Breaker) observeProbes(now time.Time, c Counts) {
	b.passed += c.Successes
	switch {
	case c.Failures > 0 || c.Slow > 0 && b.config.SlowRate > 0:
		b.open(now, b.config.boundWait(2*b.verdict.OpenFor), CauseProbeFailed)
	case b.passed >= uint64(b.verdict.Probes):
		b.enter(Verdict{State: Closed, Cause: CauseProbesSucceeded})
	}
}

func (b *Breaker) open(now time.Time, wait time.Duration, cause Cause) {
	b.enter(Verdict{State: Open, Cause: cause, Until: now.Add(wait), OpenFor: wait})
}

func (b *Breaker) probe() {
	b.enter(Verdict{State: HalfOpen, Cause: CauseWaited, Probes: b.config.probes(), OpenFor: b.verdict.OpenFor})
}

// enter begins the next generation, which remembers no call.
func (b *Breaker) enter(v Verdict) Verdict {
	v.Generation = b.verdict.Generation + 1
	*b = Breaker{config: b.config, verdict: v}
	return v
}
