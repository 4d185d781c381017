package breaker

import (
	"flag"
	"os"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// TestMain fixes rapid's seed, which -rapid.seed still overrides.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

type call struct {
	at           time.Time
	failed, slow bool
}

// model keeps every call of the current spell and works everything out from that list.
type model struct {
	Config
	failurePercent, slowPercent int

	state   State
	forced  bool
	calls   []call
	opened  time.Time
	reopens int
	changes Generation
}

func (m *model) become(s State, forced bool) {
	m.state, m.forced, m.calls = s, forced, nil
	m.changes++
}

func (m *model) streak() uint32 {
	var run, longest uint32
	for _, c := range m.calls {
		if run++; !c.failed {
			run = 0
		}
		longest = max(longest, run)
	}
	return longest
}

func (m *model) count(keep func(call) bool) (calls, failed, slow int) {
	for _, c := range m.calls {
		if !keep(c) {
			continue
		}
		calls++
		if c.failed {
			failed++
		}
		if c.slow {
			slow++
		}
	}
	return calls, failed, slow
}

func (m *model) trips(now time.Time) bool {
	cell := func(at time.Time) time.Duration { return at.Sub(m.calls[0].at) / (m.Window / Cells) }
	calls, failed, slow := m.count(func(c call) bool { return cell(now)-cell(c.at) < Cells })
	reaches := func(part, percent int) bool {
		return percent > 0 && calls >= m.MinimumCalls && 100*part >= percent*calls
	}
	return m.ConsecutiveFailures > 0 && int(m.streak()) >= m.ConsecutiveFailures ||
		m.FailureCount > 0 && failed >= m.FailureCount ||
		reaches(failed, m.failurePercent) || reaches(slow, m.slowPercent)
}

func (m *model) judge(now time.Time, called bool) {
	calls, failed, slow := m.count(func(call) bool { return true })
	switch {
	case m.forced:
	case m.state == Closed && called && m.trips(now):
		m.opened, m.reopens = now, 0
		m.become(Open, false)
	case m.state == Open && now.Sub(m.opened) >= min(m.OpenFor<<min(m.reopens, 8), m.MaxOpenFor):
		m.become(HalfOpen, false)
	case m.state == HalfOpen && (failed > 0 || slow > 0 && m.slowPercent > 0):
		m.opened, m.reopens = now, m.reopens+1
		m.become(Open, false)
	case m.state == HalfOpen && calls >= m.SuccessThreshold:
		m.become(Closed, false)
	}
}

func drawModel(t *rapid.T) *model {
	between := func(low, high int) int { return rapid.IntRange(low, high).Draw(t, "setting") }
	trigger := func(high int) int { return between(0, 1) * between(1, high) }
	m := &model{failurePercent: trigger(100), slowPercent: trigger(100)}
	wait := time.Duration(between(1, 3)) * time.Second
	m.Config = Config{
		ConsecutiveFailures: trigger(6),
		FailureCount:        trigger(12),
		FailureRate:         float64(m.failurePercent) / 100,
		SlowRate:            float64(m.slowPercent) / 100,
		MinimumCalls:        between(1, 12),
		Window:              time.Duration(between(1, 10)) * time.Second,
		OpenFor:             wait,
		MaxOpenFor:          wait * time.Duration(between(1, 5)),
		SuccessThreshold:    between(1, 3),
	}
	return m
}

func TestAgreesWithAModelThatKeepsEveryCall(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := drawModel(t)
		b, now := New(m.Config), epoch
		for range 200 {
			now = now.Add(time.Duration(rapid.IntRange(0, 40).Draw(t, "pause")) * 50 * time.Millisecond)
			switch rapid.IntRange(0, 99).Draw(t, "action") {
			case 40:
				b.ForceOpen()
				m.become(Open, true)
			case 41:
				b.ForceClosed()
				m.become(Closed, true)
			case 42:
				b.Lapse()
				m.become(Closed, false)
			case 43, 44, 45, 46, 47:
				b.Reset()
				m.become(Closed, false)
			case 48, 49, 50:
				b.Observe(now, m.changes-1, Counts{Failures: 99, Streak: 99})
				m.judge(now, false)
			case 51, 52:
				b.Reconfigure(m.Config)
			default:
				counts := drawCalls(t, m, now)
				b.Observe(now, m.changes, counts)
				m.judge(now, counts.Successes+counts.Failures > 0)
			}
			if v := b.Verdict(); v.State != m.state || v.Forced != m.forced || v.Generation != m.changes {
				t.Fatalf("breaker: %+v\nmodel: %+v", v, m)
			}
		}
	})
}

// drawCalls gives the model a few calls, and returns them as the breaker gets them.
func drawCalls(t *rapid.T, m *model, now time.Time) Counts {
	var counts Counts
	for range rapid.IntRange(0, 4).Draw(t, "calls") {
		c := call{now, rapid.Bool().Draw(t, "failed"), rapid.IntRange(0, 3).Draw(t, "pace") == 3}
		m.calls = append(m.calls, c)
		if c.failed {
			counts.Failures++
		} else {
			counts.Successes++
		}
		if c.slow {
			counts.Slow++
		}
	}
	counts.Streak = m.streak()
	return counts
}
