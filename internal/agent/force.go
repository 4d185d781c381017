package agent

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/meshd/meshd/internal/control"
	"github.com/meshd/meshd/internal/dataplane"
	"github.com/meshd/meshd/internal/report"
	"github.com/meshd/meshd/pkg/breaker"
)

// force obeys an operator's order to one endpoint or, given the zero address, to a whole rule.
func (b *breakers) force(rule string, addr netip.AddrPort, to control.Force) error {
	b.walks.Lock()
	defer b.walks.Unlock()
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.adopt(); err != nil {
		return err
	}

	switch r := b.rules[rule]; {
	case r == nil || r.config == nil:
		return fmt.Errorf("no rule named %q has a breaker", rule)
	case !addr.IsValid() && to == control.ForceAuto:
		return b.releaseRule(r)
	case !addr.IsValid():
		return b.forceRule(r, to)
	case r.forced != "":
		return fmt.Errorf("all of rule %q is forced %s; hand the whole rule back first, with auto and no endpoint", rule, r.forced)
	default:
		return b.circuit(r, netip.AddrPortFrom(addr.Addr().Unmap().WithZone(""), addr.Port())).force(to)
	}
}

// force leaves alone a breaker that is told to be automatic and already is.
func (c *circuit) force(to control.Force) error {
	switch {
	case to == control.ForceOpen:
		return c.overrule(c.machine.ForceOpen)
	case to == control.ForceClosed:
		return c.overrule(c.machine.ForceClosed)
	case c.written.Forced:
		return c.overrule(c.machine.Reset)
	}
	return nil
}

// overrule drops the calls counted so far, and enforces an order. One that fails has no effect.
func (c *circuit) overrule(order func() breaker.Verdict) error {
	now, before := time.Now(), *c.machine
	if _, err := c.read(now); err != nil {
		return err
	}
	order()
	err := c.write(now)
	if err != nil {
		*c.machine = before
	}
	return err
}

// forceRule covers even the endpoints not yet called. The known ones rest closed beneath it.
func (b *breakers) forceRule(r *trackedRule, to control.Force) error {
	state, id := breaker.Closed, dataplane.EndpointID{Rule: r.name}
	if to == control.ForceOpen {
		state = breaker.Open
	}
	if err := b.plane.SetVerdict(id, dataplane.Verdict{Gate: gates[state], Forced: true}); err != nil {
		return err
	}
	b.announce(r, transition{id, r.state(), stateOf(state), breaker.CauseForced})
	r.forced = stateOf(state)
	b.resetAll(r)
	return nil
}

func (b *breakers) resetAll(r *trackedRule) {
	b.each(r, func(c *circuit) { b.complain(c.overrule(c.machine.Reset)) })
}

// releaseRule ends all forcing in a rule, of the whole and of single endpoints.
func (b *breakers) releaseRule(r *trackedRule) error {
	var errs []error
	if r.forced == "" {
		b.each(r, func(c *circuit) { errs = append(errs, c.force(control.ForceAuto)) })
		return errors.Join(errs...)
	}

	// A new generation drops the calls made while the rule was forced, also to endpoints not yet polled.
	b.mu.Unlock()
	readings, err := b.plane.Endpoints()
	b.mu.Lock()
	if err != nil {
		return err
	}
	for _, reading := range readings {
		if reading.ID.Rule == r.name {
			b.circuit(r, reading.ID.Addr)
		}
		b.yield()
	}
	b.resetAll(r)
	id := dataplane.EndpointID{Rule: r.name}
	if err := b.plane.ClearVerdict(id); err != nil {
		return err
	}
	from := r.forced
	r.forced = ""
	b.announce(r, transition{id, from, report.Closed, breaker.CauseReset})
	return nil
}

func (r *trackedRule) state() report.State {
	if r.forced == "" {
		return report.Closed
	}
	return r.forced
}
