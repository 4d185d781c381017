package agent

import (
	"net/netip"

	"github.com/meshd/meshd/internal/cluster"
	"github.com/meshd/meshd/internal/dataplane"
	"github.com/meshd/meshd/internal/report"
	"github.com/meshd/meshd/pkg/breaker"
)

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
