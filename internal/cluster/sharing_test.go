//go:build interop

package cluster

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/lab/labtest"
)

func TestSharesAreMaxMinFair(t *testing.T) {
	for name, c := range map[string]struct{ demands, shares []float64 }{
		"alone":                  {[]float64{0}, []float64{1}},
		"all idle":               {[]float64{0, 0, 0, 0}, []float64{.25, .25, .25, .25}},
		"one busy":               {[]float64{0, 5000, 0}, []float64{0, 1, 0}},
		"skewed":                 {[]float64{1500, 100, 100, 100, 100}, []float64{.6, .1, .1, .1, .1}},
		"floods beside a modest": {[]float64{1e6, 200, 2000}, []float64{.4, .2, .4}},
		"just under the limit":   {[]float64{850, 100}, []float64{.89, .11}},
	} {
		t.Run(name, func(t *testing.T) { simulate(t, quota, c.demands...).expect("settled", c.shares...) })
	}
}

func TestSharesFollowAShiftInDemandWithinFourRounds(t *testing.T) {
	s := simulate(t, quota, 0, 0, 3000)
	if s.hosts[0].share() <= 0 {
		t.Error("an idle host is locked out")
	}
	s.hosts[0].demand, s.hosts[2].demand = 3000, 0
	s.run(4 * minInterval)
	s.expect("after the shift", 1, 0, 0)
}

func TestCallerThatOffersOnlyWhatItIsGivenStillGrowsItsShare(t *testing.T) {
	s := simulate(t, quota, 1e6, 300)
	for range 40 {
		s.hosts[1].demand = s.hosts[1].share() * quota.Rate
		s.run(minInterval)
	}
	s.expect("beside a flood", .5, .5)
}

func TestLimitSmallerThanTheFleetGoesToTheHostThatNeedsIt(t *testing.T) {
	small := quota
	small.Rate = 2
	s := simulate(t, small, 0, 0, 0, 0, 0, 0, 0, 10)
	s.expect("settled", 0, 0, 0, 0, 0, 0, 0, 1)
}

func TestJoiningHostIsNeverLeftWithNothing(t *testing.T) {
	s := simulate(t, quota, 5000)
	newcomer := s.join(Options{}, quota)
	newcomer.demand = 5000
	for range 3 {
		s.run(minInterval)
		if !near(newcomer.share(), .5, .02) {
			t.Fatalf("the newcomer has %v", newcomer.share())
		}
	}
	s.expect("joined", .5, .5)
}

func TestLeavingHostHandsItsShareBackAtOnce(t *testing.T) {
	s := simulate(t, quota, 5000, 5000)
	labtest.Check(t, s.hosts[1].Leave(t.Context()))
	s.remove(s.hosts[1])
	s.run(minInterval)
	s.expect("left", 1)
	if hosts := s.hosts[0].Status().Hosts; hosts != 1 {
		t.Errorf("the fleet has %d hosts", hosts)
	}
}

func TestHandoverKeepsTheShare(t *testing.T) {
	s := simulate(t, quota, 100, 5000)
	old := s.hosts[1]
	s.remove(old)
	s.join(Options{Host: old.Status().Host}, quota).demand = 5000
	for range 3 {
		s.run(minInterval)
		s.expect("handed over", .1, .9)
	}
}

func TestCrashedHostsShareIsHeldAndThenTakenBack(t *testing.T) {
	s := simulate(t, quota, 100, 5000)
	s.hosts[0].demand, s.hosts[1].silent = 5000, true
	s.run(5 * time.Second)
	s.expect("while its kernel may still use it", .1, .9)
	s.run(2 * time.Second)
	s.remove(s.hosts[1])
	s.expect("forgotten", 1)
}

func TestCutOffHostHasAnEvenShareSetAside(t *testing.T) {
	s := simulate(t, quota, 5000, 0, 0, 0)
	s.hosts[3].silent = true
	s.run(2 * time.Second)
	s.expect("cut off", .75, 0, 0, 0)
	s.hosts[3].silent = false
	s.run(2 * minInterval)
	s.expect("back", 1, 0, 0, 0)
}

func TestLowestRateHoldsUntilItsLastHostRaisesIt(t *testing.T) {
	s := simulate(t, quota, 5000, 5000)
	lower := quota
	lower.Rate = 400
	s.hosts[1].reload(lower)
	s.run(time.Second)
	s.expect("200/s each", .2, .5)
	if log := s.hosts[0].output.String(); strings.Count(log, "fleet_rate=400") != 1 {
		t.Errorf("want one line about the lower rate, got:\n%s", log)
	}
	s.hosts[1].reload(quota)
	s.run(time.Second)
	s.expect("500/s each", .5, .5)
}

func TestRatesOfAnySizeComeBackExactly(t *testing.T) {
	for _, rate := range []float64{1.0 / 3600, 1e-7, 12.5e9} {
		limit := quota
		limit.Rate = rate
		t.Run("", func(t *testing.T) {
			if got := simulate(t, limit, 0).hosts[0].share(); got != 1 {
				t.Errorf("a lone host has %v of %v/s", got, rate)
			}
		})
	}
}

func TestLimitDroppedByAReloadIsHandedBack(t *testing.T) {
	s := simulate(t, quota, 5000, 5000)
	s.hosts[1].reload()
	s.run(2 * minInterval)
	s.remove(s.hosts[1])
	s.expect("dropped", 1)
}

func TestServerThatLostTheFleetDoublesNothing(t *testing.T) {
	for name, lose := range map[string]func(*simulation){
		"emptied": func(s *simulation) {
			labtest.Check(s.t, s.server.Admin.FlushAll(s.t.Context()).Err())
		},
		"one key evicted": func(s *simulation) {
			labtest.Check(s.t, s.server.Admin.Del(s.t.Context(), s.hosts[0].server.hosts).Err())
		},
		"long stall":     func(s *simulation) { s.advance(7 * time.Second) },
		"clock set back": func(s *simulation) { s.advance(-time.Hour) },
	} {
		t.Run(name, func(t *testing.T) {
			s := simulate(t, quota, 100, 100, 100, 5000)
			s.hosts[0].demand = 5000
			lose(s)
			s.advance(0)
			for _, h := range s.hosts {
				s.exchange(h)
				if shares, sum := s.shares(); sum > 1.001 {
					t.Fatalf("shares are %.3f", shares)
				}
			}
			if status := s.hosts[0].Status(); status.State != StateRelearning || status.Hosts != 4 {
				t.Errorf("the first host back has status %+v", status)
			}
			for _, h := range s.hosts {
				h.accounts[0].demand = meter{} // a host's own clock never steps
			}
			s.run(time.Second)
			s.expect("relearnt", .4, .1, .1, .4)
		})
	}
}

func TestExpectedHostsAreWaitedForOnlySoLong(t *testing.T) {
	s := simulate(t, quota, 0)
	labtest.Check(t, s.server.Admin.FlushAll(t.Context()).Err())
	s.hosts = nil
	s.join(Options{ExpectedHosts: 4}, quota).demand = 5000
	s.run(5 * time.Second)
	s.expect("waiting", .25)
	s.run(time.Second)
	s.expect("alone", 1)
}

func TestChurnNeitherOvergrantsNorStrands(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 7))
	other := Limit{ID: LimitID{Rule: quota.ID.Rule, Index: 1}, Unit: "bytes", Rate: 50}
	s := simulate(t, quota, 0, 0, 0)
	for range 300 {
		h := s.hosts[random.IntN(len(s.hosts))]
		switch action := random.IntN(10); {
		case action == 0 && len(s.hosts) < 10:
			s.join(Options{ExpectedHosts: random.IntN(5)}, quota, other)
		case action == 1 && len(s.hosts) > 2:
			labtest.Check(t, h.Leave(t.Context()))
			s.remove(h)
		case action == 2:
			h.silent = !h.silent
		case action == 3:
			changed := quota
			changed.Rate = float64(1 + random.IntN(2000))
			h.reload([]Limit{changed, other}[:random.IntN(3)]...)
		default:
			h.demand = float64(random.IntN(3) * random.IntN(1000))
		}
		random.Shuffle(len(s.hosts), func(i, j int) { s.hosts[i], s.hosts[j] = s.hosts[j], s.hosts[i] })
		s.run(minInterval)
	}
	for _, h := range s.hosts {
		h.silent = false
		h.reload(quota)
	}
	s.run(8 * time.Second)
	if shares, sum := s.shares(); !near(sum, 1, 0.001) {
		t.Errorf("settled at %.4f", shares)
	}
	// Only the fleet's own field and that of the one limit may remain.
	if fields := s.server.Admin.HKeys(t.Context(), s.hosts[0].server.totals).Val(); len(fields) != 2 {
		t.Errorf("the server keeps totals for %q", fields)
	}
}

func TestFleetListsHostsSharesAndOpenEndpoints(t *testing.T) {
	s := simulate(t, quota, 5000)
	open := []Endpoint{{Rule: "db", Address: "[fd00::1]:5432"}}
	s.join(Options{Host: "a-first", OpenEndpoints: func() []Endpoint { return open }}, quota).demand = 200
	s.run(time.Second)
	labtest.Check(t, s.server.Admin.HSet(t.Context(), s.hosts[0].server.hosts, "junk", "[").Err())

	hosts := s.fleet().Hosts
	if len(hosts) != 2 || hosts[0].ID != "a-first" || !slices.Equal(hosts[0].Open, open) || len(hosts[1].Open) != 0 {
		t.Fatalf("got %+v", hosts)
	}
	got := hosts[0].Limits[0]
	if got.Rule != quota.ID.Rule || got.Unit != quota.Unit || !near(got.Share, .2, .02) || !near(got.Demand, 200, 5) {
		t.Errorf("got %+v", got)
	}
}

func TestFleetLargerThanAPageIsListedWhole(t *testing.T) {
	s := simulate(t, quota, 0)
	const more = 3 * hostsPerScan
	for i := range more {
		_, err := s.hosts[0].server.exchange(t.Context(), request{Host: fmt.Sprint("other-", i), Asks: []ask{}})
		labtest.Check(t, err)
	}
	if got := len(s.fleet().Hosts); got != 1+more {
		t.Errorf("listed %d hosts of %d", got, 1+more)
	}
}
