package cluster

import (
	"cmp"
	"context"
	"fmt"
	"time"
)

// renewEvery is how often the Plane is told of a share that has not changed. A limit's clock wraps, so
// a bucket that nothing touched for months would pass for one in debt.
const renewEvery = time.Hour

// exchange is one round: it measures demand, trades it for shares, and puts them in force.
func (m *Member) exchange(ctx context.Context, now time.Time) {
	measureErr := m.measure(now)

	started := time.Now()
	reply, err := m.trade(ctx)
	if ctx.Err() != nil {
		return // stopping is not an outage
	}
	roundTrip := time.Since(started)

	for _, a := range m.accounts {
		if err != nil {
			a.fallBack()
		} else {
			a.accept(reply.Grants[a.key()], reply.Relearning)
		}
	}
	m.noteTrouble(cmp.Or(measureErr, m.enforce(now)))

	if err != nil {
		m.update(func(s *Status) {
			s.State, s.Error = StateAway, err.Error()
			s.Failures++
		})
		return
	}
	m.interval = reply.interval()
	m.remember(reply.Hosts)
	m.update(func(s *Status) {
		s.State, s.Error = StateSharing, ""
		if reply.Relearning {
			s.State = StateRelearning
		}
		s.Hosts, s.LastSync, s.RoundTrip = reply.Hosts, now, roundTrip
		s.Exchanges++
	})
}

func (m *Member) measure(now time.Time) error {
	if len(m.accounts) == 0 {
		return nil
	}
	offered, err := m.options.Plane.Demand()
	if err != nil {
		return fmt.Errorf("read demand: %w", err)
	}
	for _, a := range m.accounts {
		if count, ok := offered[a.ID]; ok {
			a.observe(now, count)
		}
	}
	return nil
}

func (m *Member) trade(ctx context.Context) (answer, error) {
	status := m.Status()
	r := request{Host: status.Host, Hosts: status.Hosts, Asks: make([]ask, len(m.accounts))}
	for i, a := range m.accounts {
		r.Asks[i] = a.ask()
	}
	if m.options.OpenEndpoints != nil {
		var err error
		if r.Report, err = encodeReport(m.options.OpenEndpoints()); err != nil {
			return answer{}, err
		}
	}

	timeout := exchangeTimeout
	if status.State == StateConnecting || status.State == StateAway {
		timeout = reconnectTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return m.server.exchange(ctx, r)
}

// enforce tells the Plane of each share that changed. One that fails is tried again next round.
func (m *Member) enforce(now time.Time) (first error) {
	for _, a := range m.accounts {
		if !a.enforced.IsZero() && now.Sub(a.enforced) < renewEvery {
			continue
		}
		err := m.options.Plane.SetShare(a.ID, a.localShare())
		if err == nil {
			a.enforced = now
		} else if first == nil {
			first = fmt.Errorf("set the share of rule %q: %w", a.ID.Rule, err)
		}
	}
	return first
}

func (m *Member) noteTrouble(err error) {
	if err == nil {
		m.trouble = ""
	} else if err.Error() != m.trouble {
		m.trouble = err.Error()
		m.log.Error("cluster shares cannot follow demand", "error", err)
	}
}

// remember keeps the fleet's size for the next agent.
func (m *Member) remember(hosts int) {
	if hosts == m.saved {
		return
	}
	m.saved = hosts
	if err := saveSize(m.options.StateFile, m.options.Name, hosts); err != nil {
		m.log.Warn("the next agent will not know the fleet's size", "error", err)
	}
}

// update publishes the outcome of a round, and logs what it changed.
func (m *Member) update(change func(*Status)) {
	shares := make([]Share, len(m.accounts))
	for i, a := range m.accounts {
		shares[i] = a.status()
	}
	m.mu.Lock()
	before := m.status
	change(&m.status)
	m.status.Limits = shares
	after := m.status
	m.mu.Unlock()

	m.logState(before, after)
	m.logDisagreements(before.Limits, after.Limits)
}

func (m *Member) logState(before, after Status) {
	switch after.State {
	case before.State:
	case StateAway:
		m.log.Warn("cluster server is away; keeping to an even share", "hosts", after.Hosts, "error", after.Error)
	case StateRelearning:
		m.log.Info("cluster server has yet to hear from every host; keeping to an even share", "hosts", after.Hosts)
	default:
		m.log.Info("cluster shares follow demand", "hosts", after.Hosts)
	}
}

func (m *Member) logDisagreements(before, after []Share) {
	told := make(map[LimitID]float64)
	for _, s := range before {
		if s.FleetRate < s.Rate {
			told[LimitID{s.Rule, s.Index}] = s.FleetRate
		}
	}
	for _, s := range after {
		if s.FleetRate < s.Rate && told[LimitID{s.Rule, s.Index}] != s.FleetRate {
			m.log.Warn("another host has a lower rate for a cluster limit, and the lowest holds",
				"rule", s.Rule, "limit", s.Index, "rate", s.Rate, "fleet_rate", s.FleetRate)
		}
	}
}
