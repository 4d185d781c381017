//go:build interop

// Package fleet tests five real agents that share a limit through a real redis-server.
package fleet

import (
	"context"
	"encoding/json"
	"math"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/cluster"
	"github.com/meshd/meshd/internal/control"
	"github.com/meshd/meshd/internal/lab/fleetlab"
	"github.com/meshd/meshd/internal/lab/labtest"
)

func TestMain(m *testing.M) { labtest.Main(m) }

const (
	busy   = 3 * fleetlab.Limit
	modest = fleetlab.Limit / 10
	// skip stands for a host whose share is not asked for.
	skip = -1
)

type fleet struct{ *fleetlab.Fleet }

// The steps share one fleet, and each leaves all five agents running.
func TestFiveAgentsKeepOneLimit(t *testing.T) {
	binary := labtest.Binary(t)
	ctx, cancel := context.WithTimeout(t.Context(), 3*labtest.Patience)
	defer cancel()
	started, err := fleetlab.Start(ctx, binary, 5)
	labtest.Check(t, err)
	t.Cleanup(started.Close)
	f := fleet{started}

	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"shares follow demand", f.followDemand},
		{"status lists the fleet", f.listFleet},
		{"a partition", f.partition},
		{"a server restart", f.restartServer},
		{"a killed agent", f.killAgent},
		{"a handover and a clean stop", f.handOverAndStop},
	} {
		if !t.Run(step.name, step.run) {
			break
		}
	}
	for i, h := range f.Hosts {
		if t.Failed() {
			t.Logf("host %d:\n%s", i, h.Log())
		}
		if strings.Contains(h.Log(), fleetlab.Password) {
			t.Errorf("host %d logged the password", i)
		}
	}
}

func (f fleet) followDemand(t *testing.T) {
	f.Offer(0, 0, 0, 0, busy)
	f.awaitShares(t, 0, 0, 0, 0, 1)
	f.awaitRate(t, 1)
	f.Offer(busy, modest, modest, modest, modest)
	f.awaitShares(t, .6, .1, .1, .1, .1)
	f.awaitRate(t, 1)
}

func (f fleet) listFleet(t *testing.T) {
	run(t, f.Hosts[1], "breaker", "open", "database", fleetlab.Database)
	opener := statusOf(t, f.Hosts[1]).Host
	labtest.Eventually(t, "another host sees the open endpoint", func() bool {
		var status control.Status
		labtest.Check(t, json.Unmarshal([]byte(f.listing(t, "--json")), &status))
		for _, h := range status.Fleet.Hosts {
			if h.ID == opener && len(h.Open) == 1 {
				return len(status.Fleet.Hosts) == 5 && h.Open[0] == cluster.Endpoint{Rule: "database", Address: fleetlab.Database}
			}
		}
		return false
	})
	text := f.listing(t)
	if !strings.Contains(text, opener) || strings.Contains(text, fleetlab.Password) {
		t.Errorf("want host %s and no password in:\n%s", opener, text)
	}
}

func (f fleet) partition(t *testing.T) {
	labtest.Check(t, f.Hosts[0].SetReachable(false))
	awaitState(t, f.Hosts[0], cluster.StateAway)
	f.awaitShares(t, .2, skip, skip, skip, skip)
	f.awaitRate(t, .6)
	if !strings.Contains(f.Hosts[0].Log(), "keeping to an even share") {
		t.Error("the host that is cut off does not say so")
	}

	labtest.Check(t, f.Hosts[0].SetReachable(true))
	awaitState(t, f.Hosts[0], cluster.StateSharing)
	f.awaitShares(t, .6, .1, .1, .1, .1)
}

func (f fleet) restartServer(t *testing.T) {
	f.Server.Kill()
	f.Offer(busy, busy, busy, modest, modest)
	for _, h := range f.Hosts {
		awaitState(t, h, cluster.StateAway)
	}
	// An agent that takes over now has only its predecessor's word for the fleet's size.
	restart(t, f.Hosts[1], syscall.SIGUSR2)
	f.awaitShares(t, .2, .2, .2, .2, .2)
	f.awaitRate(t, .8)

	start, before := time.Now(), f.Admitted()
	labtest.Check(t, f.Server.Restart(t.Context()))
	f.awaitShares(t, .267, .267, .267, .1, .1)
	f.awaitRate(t, 1)
	// The capacity is one second of the rate.
	admitted := f.Admitted() - before
	if most := fleetlab.Limit * (1 + time.Since(start).Seconds()); float64(admitted) > most {
		t.Errorf("admitted %d across the restart, want at most %.0f", admitted, most)
	}
}

func (f fleet) killAgent(t *testing.T) {
	f.Offer(busy, busy, 0, 0, 0)
	f.awaitShares(t, .5, .5, 0, 0, 0)
	labtest.Check(t, f.Hosts[1].Stop(syscall.SIGKILL))
	f.awaitRate(t, 1) // its kernel holds its share, and so does the server

	f.Offer(busy, 0, 0, 0, 0)
	f.awaitShares(t, 1, skip, 0, 0, 0)
	f.awaitHosts(t, 4)
	f.awaitRate(t, 1)

	f.Offer(busy, busy, 0, 0, 0)
	start(t, f.Hosts[1])
	f.awaitShares(t, .5, .5, 0, 0, 0)
}

func (f fleet) handOverAndStop(t *testing.T) {
	h := f.Hosts[1]
	before := statusOf(t, h).Host
	restart(t, h, syscall.SIGUSR2)
	if after := statusOf(t, h).Host; after != before {
		t.Errorf("host %s became %s", before, after)
	}
	f.awaitShares(t, .5, .5, 0, 0, 0)

	f.Offer(busy, 0, 0, 0, 0)
	labtest.Check(t, h.Stop(syscall.SIGTERM))
	if text := f.listing(t); strings.Contains(text, before) {
		t.Errorf("a host that left is still listed:\n%s", text)
	}
	start(t, h)
	f.awaitHosts(t, 5)
}

// listing asks again while the server is too slow, as it may be on a busy machine.
func (f fleet) listing(t *testing.T, flags ...string) (text string) {
	t.Helper()
	labtest.Eventually(t, "the server lists the fleet", func() bool {
		var err error
		if text, err = f.Hosts[0].Run(append([]string{"status", "--cluster"}, flags...)...); err != nil {
			t.Log(err)
		}
		return err == nil
	})
	return text
}

func (f fleet) awaitShares(t *testing.T, want ...float64) {
	t.Helper()
	labtest.Eventually(t, "the shares have settled", func() bool {
		for i, h := range f.Hosts {
			if want[i] == skip {
				continue
			}
			share, err := h.Share(t.Context())
			labtest.Check(t, err)
			if math.Abs(share-want[i]) > .04 {
				return false
			}
		}
		return true
	})
}

// awaitRate waits for a second in which the fleet admits about that part of the limit.
func (f fleet) awaitRate(t *testing.T, part float64) {
	t.Helper()
	labtest.Eventually(t, "the fleet admits what its shares allow", func() bool {
		rate := f.Rate(time.Second)
		t.Logf("admitted %.0f/s, want %.0f/s", rate, part*fleetlab.Limit)
		return math.Abs(rate/fleetlab.Limit-part) < .1
	})
}

func (f fleet) awaitHosts(t *testing.T, want float64) {
	t.Helper()
	labtest.Eventually(t, "the fleet's size is known", func() bool {
		return labtest.Metric(t, f.Hosts[0].Daemon, "meshd_cluster_hosts") == want
	})
}

func awaitState(t *testing.T, h *fleetlab.Host, state cluster.State) {
	t.Helper()
	labtest.Eventually(t, "the state is "+string(state), func() bool {
		return statusOf(t, h).State == state && labtest.Metric(t, h.Daemon, "meshd_cluster_state", "state="+string(state)) == 1
	})
}

func statusOf(t *testing.T, h *fleetlab.Host) cluster.Status {
	t.Helper()
	status, err := h.Status(t.Context())
	labtest.Check(t, err)
	return status
}

func run(t *testing.T, h *fleetlab.Host, args ...string) string {
	t.Helper()
	output, err := h.Run(args...)
	if err != nil {
		t.Fatalf("meshd %q: %v\n%s", args, err, output)
	}
	return output
}

func start(t *testing.T, h *fleetlab.Host) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), labtest.Patience)
	defer cancel()
	labtest.Check(t, h.Start(ctx))
}

func restart(t *testing.T, h *fleetlab.Host, signal syscall.Signal) {
	t.Helper()
	labtest.Check(t, h.Stop(signal))
	start(t, h)
}
