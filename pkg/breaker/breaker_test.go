package breaker

import (
	"testing"
	"time"
)

var epoch = time.Unix(1_000_000, 0)

// step is one observation in the current generation, and the state that it must leave.
type step struct {
	at     time.Duration
	counts Counts
	want   State
}

func withTiming(c Config) Config {
	c.Window, c.OpenFor = 10*time.Second, 5*time.Second
	return c
}

func play(t *testing.T, b *Breaker, steps ...step) {
	t.Helper()
	for i, s := range steps {
		if got := b.Observe(epoch.Add(s.at), b.Verdict().Generation, s.counts); got.State != s.want {
			t.Fatalf("step %d (%+v): %v by %q, want %v", i, s, got.State, got.Cause, s.want)
		}
	}
}

func TestTransitions(t *testing.T) {
	const s = time.Second
	fail, pass, slow := Counts{Failures: 1}, Counts{Successes: 1}, Counts{Successes: 1, Slow: 1}
	tests := []struct {
		name   string
		config Config
		steps  []step
		cause  Cause
	}{
		{"a streak opens it, however slowly it grows", Config{ConsecutiveFailures: 3}, []step{
			{0, Counts{Failures: 9, Successes: 9, Streak: 2}, Closed},
			{time.Hour, Counts{Failures: 1, Streak: 3}, Open},
		}, CauseConsecutiveFailures},
		{"failures leave the window", Config{FailureCount: 3}, []step{
			{0, fail, Closed}, {9 * s, fail, Closed}, {10 * s, fail, Closed}, {18 * s, fail, Open},
		}, CauseFailureCount},
		{"a rate waits for the minimum of calls", Config{FailureRate: 0.5, MinimumCalls: 20}, []step{
			{0, Counts{Failures: 19}, Closed}, {s, pass, Open},
		}, CauseFailureRate},
		{"a rate opens it exactly at its share", Config{FailureRate: 0.1 + 0.2}, []step{
			{0, Counts{Successes: 7, Failures: 2}, Closed}, {s, fail, Open},
		}, CauseFailureRate},
		{"time alone does not open it", Config{FailureRate: 0.5}, []step{
			{0, Counts{Successes: 9}, Closed}, {5 * s, fail, Closed}, {12 * s, Counts{}, Closed},
		}, ""},
		{"a clock that steps back forgets nothing", Config{FailureCount: 3}, []step{
			{20 * s, fail, Closed}, {0, fail, Closed}, {21 * s, fail, Open},
		}, CauseFailureCount},
		{"slow successes open it", Config{SlowRate: 0.5, MinimumCalls: 2}, []step{
			{0, pass, Closed}, {0, slow, Open},
		}, CauseSlowRate},
		{"every probe must succeed", Config{FailureCount: 1, SuccessThreshold: 3}, []step{
			{0, fail, Open}, {5*s - 1, pass, Open}, {5 * s, Counts{Successes: 9}, HalfOpen},
			{6 * s, Counts{Successes: 2}, HalfOpen}, {time.Hour, pass, Closed},
		}, CauseProbesSucceeded},
		{"one failed probe opens it", Config{FailureCount: 1, SuccessThreshold: 2}, []step{
			{0, fail, Open}, {5 * s, fail, HalfOpen}, {6 * s, Counts{Successes: 1, Failures: 1}, Open},
		}, CauseProbeFailed},
		{"a slow probe fails", Config{SlowRate: 1}, []step{
			{0, slow, Open}, {5 * s, Counts{}, HalfOpen}, {5 * s, slow, Open},
		}, CauseProbeFailed},
		{"closing empties the window", Config{FailureCount: 2}, []step{
			{0, Counts{Failures: 2}, Open}, {5 * s, Counts{}, HalfOpen}, {5 * s, pass, Closed}, {6 * s, fail, Closed},
		}, CauseProbesSucceeded},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			b := New(withTiming(tt.config))
			play(t, b, tt.steps...)
			if got := b.Verdict().Cause; got != tt.cause {
				t.Errorf("cause %q, want %q", got, tt.cause)
			}
		})
	}
}

func TestWaitDoublesUpToItsMaximumAndStartsOverOnClosing(t *testing.T) {
	b := New(withTiming(Config{FailureCount: 1, MaxOpenFor: 30 * time.Second}))
	var at time.Duration
	failAndWait := func(want time.Duration) {
		t.Helper()
		play(t, b, step{at, Counts{Failures: 1}, Open})
		at += want
		if deadline, ok := b.Deadline(); !ok || !deadline.Equal(epoch.Add(at)) {
			t.Fatalf("waits %v, want %v", b.Verdict().OpenFor, want)
		}
		play(t, b, step{at, Counts{}, HalfOpen})
	}
	for _, seconds := range []int{5, 10, 20, 30, 30} {
		failAndWait(time.Duration(seconds) * time.Second)
	}
	play(t, b, step{at, Counts{Successes: 1}, Closed})
	failAndWait(5 * time.Second)
}

func TestB2ResultFromBeforeTheTripIsIgnoredWhileHalfOpen(t *testing.T) {
	b := New(withTiming(Config{FailureCount: 1}))
	before := b.Verdict().Generation
	play(t, b, step{0, Counts{Failures: 1}, Open}, step{time.Minute, Counts{}, HalfOpen})
	for _, late := range []Counts{{Successes: 1}, {Failures: 1}} {
		if got := b.Observe(epoch.Add(time.Minute), before, late); got.State != HalfOpen {
			t.Errorf("a late %+v left it %v", late, got.State)
		}
	}
}

func TestForcedBreakerIgnoresCallsAndTimeUntilReset(t *testing.T) {
	b := New(withTiming(Config{FailureCount: 2}))
	b.ForceOpen()
	if _, ok := b.Deadline(); ok {
		t.Error("a forced breaker has a deadline")
	}
	play(t, b, step{time.Hour, Counts{Successes: 5}, Open})
	b.ForceClosed()
	play(t, b, step{time.Hour, Counts{Failures: 5}, Closed})
	b.Reset()
	play(t, b, step{time.Hour, Counts{Failures: 1}, Closed}, step{time.Hour, Counts{Failures: 1}, Open})
}

func TestReconfigure(t *testing.T) {
	t.Run("keeps the window", func(t *testing.T) {
		b := New(withTiming(Config{FailureCount: 9}))
		play(t, b, step{0, Counts{Failures: 2}, Closed})
		b.Reconfigure(withTiming(Config{FailureCount: 3}))
		play(t, b, step{0, Counts{Failures: 1}, Open})
	})
	t.Run("cuts a wait under way", func(t *testing.T) {
		b := New(withTiming(Config{FailureCount: 1}))
		play(t, b, step{0, Counts{Failures: 1}, Open})
		b.Reconfigure(Config{FailureCount: 1, OpenFor: time.Second})
		play(t, b, step{time.Second - 1, Counts{}, Open}, step{time.Second, Counts{}, HalfOpen})
	})
	t.Run("does not hold an old streak against a lower threshold", func(t *testing.T) {
		b := New(withTiming(Config{ConsecutiveFailures: 9}))
		play(t, b, step{0, Counts{Failures: 5, Successes: 1, Streak: 5}, Closed})
		if v := b.Reconfigure(withTiming(Config{ConsecutiveFailures: 3})); v.Generation == 0 {
			t.Error("the generation that holds the streak goes on")
		}
		play(t, b, step{0, Counts{Failures: 1, Streak: 1}, Closed})
	})
	t.Run("probes again under a new threshold", func(t *testing.T) {
		b := Restore(withTiming(Config{SuccessThreshold: 1}), Verdict{State: HalfOpen}, 0)
		old := b.Verdict()
		if v := b.Reconfigure(withTiming(Config{SuccessThreshold: 4})); v.Probes != 4 || v.Generation == old.Generation {
			t.Errorf("%+v became %+v", old, v)
		}
	})
}

func TestRestore(t *testing.T) {
	config := withTiming(Config{ConsecutiveFailures: 3, MaxOpenFor: time.Minute})
	open := Verdict{State: Open, Generation: 7, Until: epoch, OpenFor: 20 * time.Second}
	forced := Verdict{State: Open, Generation: 7, Forced: true}
	tests := []struct {
		name         string
		stored, want Verdict
		streak       uint32
	}{
		{name: "open keeps its deadline and back-off", stored: open, want: open},
		{name: "forced stays so", stored: forced, want: forced},
		{name: "closed keeps a short streak", streak: 2},
		{name: "closed leaves a long streak behind", streak: 3, want: Verdict{Generation: 1}},
		{
			name:   "half-open gets fresh probes",
			stored: Verdict{State: HalfOpen, Generation: 7, Probes: 1, OpenFor: time.Minute},
			want:   Verdict{State: HalfOpen, Generation: 8, Probes: 1, OpenFor: time.Minute, Cause: CauseWaited},
		},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			if got := Restore(config, tt.stored, tt.streak).Verdict(); got != tt.want {
				t.Errorf("got %+v, want %+v", got, tt.want)
			}
		})
	}
}
