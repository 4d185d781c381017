package agent

import (
	"errors"
	"maps"
	"net/netip"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshd/meshd/internal/dataplane"
	"github.com/meshd/meshd/internal/report"
	"github.com/meshd/meshd/pkg/breaker"
	"github.com/meshd/meshd/pkg/policy"
)

const (
	fastestPoll = 100 * time.Millisecond
	slowestPoll = time.Second
	// yieldEvery is how many endpoints a long job may visit before it lets a nudge in.
	yieldEvery = 32
)

// breakers drives every endpoint's state machine from the kernel's counts. A nudge from the kernel
// gives the verdict its speed; a poll makes up for lost nudges, and counts the successes.
type breakers struct {
	plane   *dataplane.Plane
	news    chan transition
	trouble chan error
	retuned wakeup

	// walks is held for the whole of any job that changes many circuits, since those let go of mu.
	walks sync.Mutex
	// nudges counts those that wait for mu.
	nudges atomic.Int32

	mu     sync.Mutex
	rules  map[string]*trackedRule
	period time.Duration // between polls; zero if no rule tracks calls
	visits int
	// stirred holds if any circuit was stepped since the last poll began.
	stirred   bool
	restUntil time.Time
}

// trackedRule is a rule whose calls the kernel counts by endpoint.
type trackedRule struct {
	name     string
	kind     ruleKind
	config   *breaker.Config // nil if it has no breaker
	forced   report.State    // of all its endpoints, if not empty
	adopted  bool            // its circuits were read from the kernel
	entered  report.Transitions
	circuits map[netip.AddrPort]*circuit
}

// ruleKind is what must stay the same for a rule to keep its circuits through a reload.
type ruleKind struct {
	protocol            policy.Protocol
	inbound, hasBreaker bool
}

func newBreakers(plane *dataplane.Plane) *breakers {
	return &breakers{plane: plane, news: make(chan transition, newsBacklog), trouble: make(chan error, 1), retuned: newWakeup()}
}

// configure follows a change of the rules in the kernel.
func (b *breakers) configure(rules []policy.Rule) {
	b.walks.Lock()
	defer b.walks.Unlock()
	b.mu.Lock()
	defer b.mu.Unlock()

	next := map[string]*trackedRule{}
	var period time.Duration
	for _, rule := range rules {
		if !rule.TracksCalls() {
			continue
		}
		kind := ruleKind{rule.Protocol, rule.Inbound != nil, rule.Breaker != nil}
		r := b.rules[rule.Name]
		if r == nil || r.kind != kind {
			r = &trackedRule{name: rule.Name, kind: kind, circuits: map[netip.AddrPort]*circuit{}}
		}
		next[rule.Name] = r
		if period == 0 {
			period = slowestPoll
		}
		if rule.Breaker != nil {
			b.reconfigure(r, breakerConfig(rule.Breaker))
			period = min(period, max(fastestPoll, rule.Breaker.Window/breaker.Cells))
		}
	}
	for name, r := range b.rules {
		if next[name] != r {
			b.each(r, (*circuit).disarm)
		}
	}
	b.rules, b.period = next, period
	b.complain(b.adopt())
	b.retuned.send()
}

// stop leaves the verdicts as they stand. Nothing is written after it.
func (b *breakers) stop() { b.configure(nil) }

func breakerConfig(p *policy.Breaker) breaker.Config {
	config := breaker.Config{
		ConsecutiveFailures: p.ConsecutiveFailures, FailureCount: p.FailureCount, FailureRate: p.FailureRate,
		MinimumCalls: p.MinimumCalls, Window: p.Window,
		OpenFor: p.OpenFor, MaxOpenFor: p.MaxOpenFor, SuccessThreshold: p.SuccessThreshold,
	}
	if p.SlowCall > 0 {
		config.SlowRate = p.SlowRate
	}
	return config
}

func (b *breakers) reconfigure(r *trackedRule, config breaker.Config) {
	if r.config != nil && *r.config == config {
		return
	}
	r.config = &config
	b.each(r, func(c *circuit) {
		b.complain(c.step())
		c.machine.Reconfigure(config)
		b.complain(c.write(time.Now()))
	})
}

// adopt takes up the rules that are new to this agent as the kernel has them: verdicts go on, and
// calls already counted are history. Until then, nudges pass such a rule by.
func (b *breakers) adopt() error {
	if !slices.ContainsFunc(slices.Collect(maps.Values(b.rules)), func(r *trackedRule) bool { return !r.adopted }) {
		return nil
	}
	b.mu.Unlock()
	readings, readErr := b.plane.Endpoints()
	verdicts, verdictErr := b.plane.Verdicts()
	b.mu.Lock()
	if err := errors.Join(readErr, verdictErr); err != nil {
		return err
	}

	for _, reading := range readings {
		if r := b.rules[reading.ID.Rule]; r != nil && !r.adopted {
			b.circuit(r, reading.ID.Addr).seen = reading
		}
		b.yield()
	}
	for id, v := range verdicts {
		switch r := b.rules[id.Rule]; {
		case r == nil || r.adopted || r.config == nil:
		case id.Addr.IsValid():
			b.circuit(r, id.Addr)
		default:
			r.forced = stateOf(states[v.Gate])
		}
		b.yield()
	}
	for _, r := range b.rules {
		if !r.adopted && r.config != nil {
			b.each(r, func(c *circuit) {
				c.restore(verdicts[c.seen.ID])
				b.complain(c.step())
			})
		}
		r.adopted = true
	}
	return nil
}

// nudge judges one endpoint now.
func (b *breakers) nudge(id dataplane.EndpointID) {
	b.nudges.Add(1)
	b.mu.Lock()
	b.nudges.Add(-1)
	defer b.mu.Unlock()
	if r := b.rules[id.Rule]; r != nil && r.adopted {
		b.complain(b.circuit(r, id.Addr).step())
	}
}

// circuit returns the endpoint's circuit, which is new and closed if it had none.
func (b *breakers) circuit(r *trackedRule, addr netip.AddrPort) *circuit {
	c := r.circuits[addr]
	if c == nil {
		c = &circuit{driver: b, rule: r, active: time.Now()}
		c.seen.ID = dataplane.EndpointID{Rule: r.name, Addr: addr}
		if r.config != nil {
			c.machine = breaker.New(*r.config)
		}
		r.circuits[addr] = c
	}
	return c
}

// each visits a rule's circuits. It needs mu, and lets go of it between visits.
func (b *breakers) each(r *trackedRule, visit func(*circuit)) {
	for _, c := range r.circuits {
		visit(c)
		b.yield()
	}
}

// yield lets a waiting nudge run. Unlocking alone would not: the mutex goes back to a running
// goroutine for up to a millisecond. Yielding wakes another thread, which is too dear to do for nobody.
func (b *breakers) yield() {
	if b.visits++; b.visits%yieldEvery == 0 && b.nudges.Load() > 0 {
		b.mu.Unlock()
		runtime.Gosched()
		b.mu.Lock()
	}
}
