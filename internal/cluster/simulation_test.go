//go:build interop

package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/meshd/meshd/internal/lab/labtest"
	"github.com/meshd/meshd/internal/lab/redislab"
)

func TestMain(m *testing.M) { labtest.Main(m) }

const serverURL = "redis://127.0.0.1:6379"

func startServer(t *testing.T, password string, args ...string) *redislab.Server {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), labtest.Patience)
	defer cancel()
	server, err := redislab.Start(ctx, nil, password, args...)
	labtest.Check(t, err)
	t.Cleanup(server.Close)
	return server
}

// clockedScript is the real script, but for reading the time from a key.
var clockedScript = redis.NewScript(
	strings.Replace(exchangeSource, "redis.call('TIME')", "{ 0, redis.call('GET', 'microseconds') }", 1))

// simulation runs real Members against a real server, on a clock that the test moves.
type simulation struct {
	t      *testing.T
	server *redislab.Server
	now    time.Time
	hosts  []*host
	named  int
}

type host struct {
	*subject
	demand  float64 // offered to each of its limits, a second
	offered float64
	silent  bool
}

// simulate returns a settled fleet with one host for each demand.
func simulate(t *testing.T, limit Limit, demands ...float64) *simulation {
	s := &simulation{t: t, server: startServer(t, ""), now: time.Unix(1_800_000_000, 0)}
	for _, demand := range demands {
		s.join(Options{}, limit).demand = demand
	}
	s.run(time.Second)
	return s
}

func (s *simulation) join(o Options, limits ...Limit) *host {
	if o.Host == "" {
		o.Host = fmt.Sprintf("host-%d", s.named)
		s.named++
	}
	o.URL, o.Name = serverURL, "test"
	h := &host{subject: newSubject(s.t, o, limits...)}
	h.server.script = clockedScript
	s.hosts = append(s.hosts, h)
	return h
}

func (s *simulation) remove(h *host) {
	s.hosts = slices.DeleteFunc(s.hosts, func(other *host) bool { return other == h })
}

func (s *simulation) advance(d time.Duration) {
	s.now = s.now.Add(d)
	labtest.Check(s.t, s.server.Admin.Set(s.t.Context(), "microseconds", s.now.UnixMicro(), 0).Err())
	for _, h := range s.hosts {
		h.offered += h.demand * max(0, d.Seconds())
		for _, a := range h.accounts {
			h.plane.offered[a.ID] = uint64(h.offered)
		}
	}
}

// run gives each host an exchange every interval, and checks the server's books after each round.
func (s *simulation) run(span time.Duration) {
	s.t.Helper()
	for range span / minInterval {
		s.advance(minInterval)
		for _, h := range s.hosts {
			if !h.silent {
				s.exchange(h)
			}
		}
		s.audit()
	}
}

func (s *simulation) exchange(h *host) {
	s.t.Helper()
	h.exchange(s.t.Context(), s.now)
	if status := h.Status(); status.State == StateAway {
		s.t.Fatalf("%s: %s", status.Host, status.Error)
	}
}

// audit fails the test if more than the whole of any limit is granted.
func (s *simulation) audit() {
	s.t.Helper()
	granted := map[LimitID]float64{}
	for _, h := range s.fleet().Hosts {
		for _, l := range h.Limits {
			granted[LimitID{l.Rule, l.Index}] += l.Share
		}
	}
	for id, sum := range granted {
		if sum > 1+1e-12 {
			s.t.Fatalf("%v of %v is granted", sum, id)
		}
	}
}

func (s *simulation) fleet() Fleet {
	s.t.Helper()
	fleet, err := s.hosts[0].Fleet(s.t.Context())
	labtest.Check(s.t, err)
	return fleet
}

func (s *simulation) shares() (shares []float64, sum float64) {
	for _, h := range s.hosts {
		shares, sum = append(shares, h.share()), sum+h.share()
	}
	return shares, sum
}

// expect compares the shares in force with the wanted ones, to within 2% of the limit.
func (s *simulation) expect(when string, want ...float64) {
	s.t.Helper()
	got, _ := s.shares()
	if !slices.EqualFunc(got, want, func(a, b float64) bool { return near(a, b, 0.02) }) {
		s.t.Fatalf("%s: shares are %.3f, want %.3f", when, got, want)
	}
}
