package agent

import (
	"fmt"
	"time"

	"github.com/meshd/meshd/internal/dataplane"
	"github.com/meshd/meshd/internal/report"
	"github.com/meshd/meshd/pkg/breaker"
)

// forgetAfter is how long an endpoint that is neither open nor forced keeps its place in the
// kernel's table with no call ending.
const forgetAfter = 10 * time.Minute

// causeAdopted stands for whatever cause an earlier agent had.
const causeAdopted breaker.Cause = "adopted"

var gates = [...]dataplane.Gate{
	breaker.Closed: dataplane.GateClosed, breaker.Open: dataplane.GateOpen, breaker.HalfOpen: dataplane.GateHalfOpen,
}

var states = [...]breaker.State{
	dataplane.GateClosed: breaker.Closed, dataplane.GateOpen: breaker.Open, dataplane.GateHalfOpen: breaker.HalfOpen,
}

// circuit joins one endpoint's counts in the kernel to its breaker. Its methods need breakers.mu.
type circuit struct {
	driver  *breakers
	rule    *trackedRule
	machine *breaker.Breaker // nil if the rule has no breaker

	seen    dataplane.Endpoint // the counts already accounted for
	written breaker.Verdict    // the verdict in the kernel
	lapses  time.Time          // when the kernel gives up on it; zero for never
	since   time.Time          // the latest transition
	active  time.Time          // the latest transition or end of a call
	timer   *time.Timer        // for the machine's deadline
}

// restore continues from a verdict found in the kernel.
func (c *circuit) restore(stored dataplane.Verdict) {
	c.written = breaker.Verdict{
		State: states[stored.Gate], Generation: breaker.Generation(stored.Generation),
		Forced: stored.Forced, Probes: int(stored.Probes), OpenFor: stored.OpenFor,
	}
	if c.written.State != breaker.Closed || stored.Forced {
		c.written.Cause = causeAdopted
	}
	if c.written.State == breaker.Open && !stored.Forced {
		c.written.Until = stored.Until
	}
	c.lapses = lapseOf(stored)
	c.machine = breaker.Restore(*c.rule.config, c.written, countsSince(c.seen, c.seen, c.written.Generation).Streak)
}

func lapseOf(v dataplane.Verdict) time.Time {
	if v.Forced || v.Gate == dataplane.GateClosed {
		return time.Time{}
	}
	return v.Until.Add(dataplane.VerdictGrace)
}

// step reads the endpoint, and writes its verdict if that changes. Every transition comes straight
// after a reading, so what was counted while open is never taken for a probe.
func (c *circuit) step() error {
	now := time.Now()
	c.driver.stirred = true
	counts, err := c.read(now)
	if err != nil || c.machine == nil {
		return err
	}
	switch {
	case !c.lapses.IsZero() && now.After(c.lapses):
		c.machine.Lapse()
	case c.rule.forced == "":
		c.machine.Observe(now, c.written.Generation, counts)
	}
	return c.write(now)
}

// read returns what the kernel has counted since the last reading.
func (c *circuit) read(now time.Time) (breaker.Counts, error) {
	reading, err := c.driver.plane.Endpoint(c.seen.ID)
	if err != nil {
		return breaker.Counts{}, c.failed("read", err)
	}
	reading.ID = c.seen.ID
	counts := countsSince(c.seen, reading, c.written.Generation)
	if reading != c.seen {
		c.seen, c.active = reading, now
	}
	return counts, nil
}

func countsSince(before, now dataplane.Endpoint, gen breaker.Generation) breaker.Counts {
	if now.Successes < before.Successes || now.Failures < before.Failures || now.Slow < before.Slow {
		before = dataplane.Endpoint{} // the kernel's entry was made anew
	}
	counts := breaker.Counts{
		Successes: now.Successes - before.Successes,
		Failures:  now.Failures - before.Failures,
		Slow:      now.Slow - before.Slow,
	}
	if breaker.Generation(now.StreakGeneration) == gen {
		counts.Streak = now.Streak
	}
	return counts
}

// write puts the machine's verdict in the kernel, and only then announces it. A half-open verdict
// is renewed each time, so that it lapses only when the agent is dead or frozen.
func (c *circuit) write(now time.Time) error {
	v := c.machine.Verdict()
	if v != c.written || v.State == breaker.HalfOpen {
		stored := dataplane.Verdict{
			Gate: gates[v.State], Generation: uint32(v.Generation), Probes: uint32(v.Probes),
			Forced: v.Forced, Until: v.Until, OpenFor: v.OpenFor,
		}
		if v.State == breaker.HalfOpen {
			stored.Until = now
		}
		if err := c.driver.plane.SetVerdict(c.seen.ID, stored); err != nil {
			return c.failed("write the verdict on", err)
		}
		before := c.written
		c.written, c.lapses = v, lapseOf(stored)
		if v.State != before.State || v.Forced != before.Forced {
			c.since, c.active = now, now
			c.driver.announce(c.rule, transition{c.seen.ID, stateOf(before.State), stateOf(v.State), v.Cause})
		}
	}
	c.arm()
	return nil
}

func (c *circuit) arm() {
	deadline, ok := c.machine.Deadline()
	switch {
	case !ok:
		c.disarm()
	case c.timer == nil:
		id := c.seen.ID
		c.timer = time.AfterFunc(time.Until(deadline), func() { c.driver.nudge(id) })
	default:
		c.timer.Reset(time.Until(deadline))
	}
}

func (c *circuit) disarm() {
	if c.timer != nil {
		c.timer.Stop()
	}
}

// tend does what is due with no call having ended: it renews, retries a failed write, or forgets.
func (c *circuit) tend(now time.Time) error {
	if c.idle(now) || c.machine != nil && (!c.lapses.IsZero() && c.overdue(now) || c.machine.Verdict() != c.written) {
		if err := c.step(); err != nil {
			return err
		}
	}
	if !c.idle(now) {
		return nil
	}
	if c.written.State == breaker.HalfOpen {
		// Nobody calls it any more, as when its name has moved on, so no probe will close it.
		c.machine.Lapse()
		return c.write(now)
	}
	if err := c.driver.plane.Forget(c.seen.ID); err != nil {
		return c.failed("forget", err)
	}
	delete(c.rule.circuits, c.seen.ID.Addr)
	return nil
}

// overdue holds while half-open, which has no Until, and when an open breaker's timer came to nothing.
func (c *circuit) overdue(now time.Time) bool { return now.After(c.written.Until) }

func (c *circuit) idle(now time.Time) bool {
	return !c.written.Forced && c.written.State != breaker.Open && now.Sub(c.active) >= forgetAfter
}

func (c *circuit) describe() report.Breaker {
	v := c.written
	return report.Breaker{State: stateOf(v.State), Forced: v.Forced, Cause: string(v.Cause), Since: c.since, Until: v.Until}
}

func (c *circuit) failed(to string, err error) error {
	return fmt.Errorf("rule %q: %s %s: %w", c.seen.ID.Rule, to, c.seen.ID.Addr, err)
}

func stateOf(s breaker.State) report.State { return report.State(s.String()) }
