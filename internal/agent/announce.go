package agent

import (
	"context"
	"log/slog"
	"net/netip"
	"time"

	"github.com/meshd/meshd/internal/cluster"
	"github.com/meshd/meshd/internal/dataplane"
	"github.com/meshd/meshd/internal/report"
	"github.com/meshd/meshd/pkg/breaker"
)

const (
	// newsBacklog is how many transitions may wait to be logged. Beyond it they are only counted.
	newsBacklog = 1024
	// troubleEvery spaces out the logging of errors that every nudge could repeat.
	troubleEvery = 10 * time.Second
)

type transition struct {
	id       dataplane.EndpointID
	from, to report.State
	cause    breaker.Cause
}

// announce needs mu. It never waits, so a stalled log cannot hold up a verdict.
func (b *breakers) announce(r *trackedRule, t transition) {
	if r.forced != "" && t.id.Addr.IsValid() {
		return // hidden beneath the verdict on the whole rule
	}
	switch t.to {
	case t.from:
	case report.Closed:
		r.entered.Closed++
	case report.Open:
		r.entered.Open++
	case report.HalfOpen:
		r.entered.HalfOpen++
	}
	select {
	case b.news <- t:
	default:
	}
}

// complain passes on an error that the next poll will try to get past.
func (b *breakers) complain(err error) {
	if err == nil {
		return
	}
	select {
	case b.trouble <- err:
	default:
	}
}

// announceBreakers tells the log and the event feed what the breakers did, until ctx ends.
func (a *agent) announceBreakers(ctx context.Context) {
	var complained time.Time
	for {
		select {
		case t := <-a.breakers.news:
			a.feed.Transition(t.id, t.from, t.to, string(t.cause))
			level := slog.LevelInfo
			if t.to == report.Open {
				level = slog.LevelWarn
			}
			a.Log.Log(ctx, level, "breaker changed", "rule", t.id.Rule, "endpoint", endpointName(t.id.Addr),
				"from", t.from, "to", t.to, "cause", t.cause)
		case err := <-a.breakers.trouble:
			if time.Since(complained) >= troubleEvery {
				complained = time.Now()
				a.Log.Error("cannot drive a breaker", "error", err)
			}
		case <-ctx.Done():
			return
		}
	}
}

func endpointName(addr netip.AddrPort) string {
	if !addr.IsValid() {
		return "all"
	}
	return addr.String()
}

// describe adds the endpoints and their breakers to a snapshot.
func (b *breakers) describe(s *report.Snapshot) error {
	readings, err := b.plane.Endpoints()
	if err != nil {
		return err
	}
	s.Endpoints = make([]report.Endpoint, len(readings))
	index := make(map[dataplane.EndpointID]int, len(readings))
	for i, reading := range readings {
		s.Endpoints[i].Endpoint, index[reading.ID] = reading, i
	}
	s.Transitions, s.Forced = map[string]report.Transitions{}, map[string]report.State{}

	b.eachBreakerRule(func(r *trackedRule) {
		s.Transitions[r.name] = r.entered
		if r.forced != "" {
			s.Forced[r.name] = r.forced
		}
		b.each(r, func(c *circuit) {
			if i, ok := index[c.seen.ID]; ok {
				s.Endpoints[i].Breaker = c.describe()
			} else { // forced before its first call
				s.Endpoints = append(s.Endpoints, report.Endpoint{Endpoint: c.seen, Breaker: c.describe()})
			}
		})
	})
	return nil
}

func (b *breakers) openEndpoints() []cluster.Endpoint {
	var open []cluster.Endpoint
	b.eachBreakerRule(func(r *trackedRule) {
		if r.forced == report.Open {
			open = append(open, cluster.Endpoint{Rule: r.name, Address: endpointName(netip.AddrPort{})})
		}
		b.each(r, func(c *circuit) {
			if c.written.State == breaker.Open {
				open = append(open, cluster.Endpoint{Rule: r.name, Address: endpointName(c.seen.ID.Addr)})
			}
		})
	})
	return open
}

func (b *breakers) eachBreakerRule(visit func(*trackedRule)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, r := range b.rules {
		if r.config != nil {
			visit(r)
		}
	}
}
