package metrics

import (
	"strconv"
	"time"

	"github.com/meshd/meshd/internal/cluster"
	"github.com/meshd/meshd/internal/dataplane"
	"github.com/meshd/meshd/internal/report"
	"github.com/meshd/meshd/pkg/policy"
)

// collect adds every series that can move under the snapshot's policy, from zero, and no other.
func (s *scrape) collect(snapshot *report.Snapshot) {
	s.daemon(snapshot)
	for _, rule := range snapshot.ByRule() {
		s.limits(&rule)
		s.calls(&rule)
		s.bulkhead(&rule)
		s.breakers(&rule)
	}
	if snapshot.Cluster != nil {
		s.cluster(snapshot.Cluster)
	}
}

func (s *scrape) daemon(snapshot *report.Snapshot) {
	s.count(buildInfo, 1, snapshot.Version)
	for _, i := range snapshot.Interfaces {
		s.count(attached, 1, i.Name, i.TC)
		if i.XDP || i.XDPNote != "" {
			s.flag(attached, i.XDP, i.Name, "xdp")
		}
	}
	s.count(reloads, snapshot.Reloads.Succeeded)
	s.count(reloadFailures, snapshot.Reloads.Failed)
	s.flag(lastReloadOK, snapshot.Reloads.LastError == "")
	s.count(unresolvedNames, uint64(len(snapshot.Unresolved)))
	s.count(lostEvents, snapshot.Stats.LostEvents)
	s.count(untracked, snapshot.Stats.Untracked)
	s.count(hiddenPorts, snapshot.Stats.HiddenPorts)
	s.count(heldBytes, snapshot.Stats.HeldBytes)
	s.count(queueOverflows, snapshot.Stats.QueueOverflow)
}

func (s *scrape) limits(r *report.Rule) {
	s.count(ruleInfo, 1, r.Name, r.Direction(), string(r.Protocol), string(r.Mode), string(r.AdmittedUnit()))
	s.count(admitted, r.Stats.Admitted, r.Name)
	for _, refusal := range r.Refusals() {
		s.count(refused, refusal.Count, r.Name, string(refusal.Mode), string(refusal.Reason))
	}
	if r.Protocol == policy.HTTP {
		s.count(unframed, r.Stats.Unframed, r.Name)
	}
	if r.Keyed() {
		s.count(trackedKeys, r.Stats.TrackedKeys, r.Name)
		s.count(evictions, r.Stats.Evictions, r.Name)
	}
	if r.Queues() {
		s.count(queueDepth, r.Stats.QueueDepth, r.Name)
		s.count(queued, r.Stats.Queued, r.Name)
		s.add(queueWait, r.Stats.QueueWait.Seconds(), r.Name)
	}
}

func (s *scrape) calls(r *report.Rule) {
	for _, e := range r.Endpoints {
		address := e.ID.Addr.String()
		for i, outcome := range dataplane.Outcomes {
			if e.Calls[i] > 0 || r.CanEndIn(outcome) {
				s.count(calls, e.Calls[i], r.Name, address, string(outcome))
			}
		}
	}
	if r.Stats.Durations != nil {
		s.histogram(callDuration, r.Stats.Durations, r.Name)
	}
	deadline := func(name string, d time.Duration) {
		if d > 0 {
			s.add(timeout, d.Seconds(), r.Name, name)
		}
	}
	deadline("connect", r.Timeouts.Connect)
	deadline("response", r.Timeouts.Response)
	deadline("idle", r.Timeouts.Idle)
	if r.Timeouts.Idle > 0 {
		s.count(idleTimeouts, r.Stats.IdleTimeouts, r.Name)
	}
}

func (s *scrape) bulkhead(r *report.Rule) {
	if r.Bulkhead == nil {
		return
	}
	slots := func(unit policy.Unit, taken uint64, bound int) {
		if bound == 0 {
			return
		}
		s.count(bulkheadSlots, taken, r.Name, string(unit))
		// A bound on each key is none on the sum, and would mislead beside it.
		if r.Bulkhead.Key.Per == policy.PerTotal {
			s.add(bulkheadMaxSlots, float64(bound), r.Name, string(unit))
		}
	}
	slots(policy.Connections, r.Stats.ConnectionSlots, r.Bulkhead.MaxConnections)
	slots(policy.Requests, r.Stats.RequestSlots, r.Bulkhead.MaxRequests)
}

func (s *scrape) breakers(r *report.Rule) {
	if r.Breaker == nil {
		return
	}
	forced := r.Forced != ""
	for _, e := range r.Endpoints {
		address, breaker := e.ID.Addr.String(), r.BreakerOf(e)
		forced = forced || breaker.Forced
		for _, state := range [...]report.State{report.Closed, report.Open, report.HalfOpen} {
			s.flag(breakerState, breaker.State == state, r.Name, address, string(state))
		}
	}
	s.flag(breakerForced, forced, r.Name)
	s.count(transitions, r.Transitions.Closed, r.Name, string(report.Closed))
	s.count(transitions, r.Transitions.Open, r.Name, string(report.Open))
	s.count(transitions, r.Transitions.HalfOpen, r.Name, string(report.HalfOpen))
}

func (s *scrape) cluster(c *cluster.Status) {
	for _, state := range cluster.States {
		s.flag(clusterState, c.State == state, string(state))
	}
	s.add(clusterHosts, float64(c.Hosts))
	s.count(clusterExchanges, c.Exchanges)
	s.count(clusterFailures, c.Failures)
	s.add(clusterRoundTrip, c.RoundTrip.Seconds())
	for _, share := range c.Limits {
		limit := strconv.Itoa(share.Index)
		s.add(clusterShare, share.Share, share.Rule, limit)
		s.add(clusterRate, share.FleetRate, share.Rule, limit)
		s.add(clusterDemand, share.Demand, share.Rule, limit)
	}
}
