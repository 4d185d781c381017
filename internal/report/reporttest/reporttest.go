// Package reporttest makes snapshots for the tests of whatever presents them.
package reporttest

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/meshd/meshd/internal/cluster"
	"github.com/meshd/meshd/internal/dataplane"
	"github.com/meshd/meshd/internal/report"
	"github.com/meshd/meshd/pkg/policy"
)

// Now is the moment at which the snapshots were taken.
var Now = time.Date(2030, 1, 2, 15, 4, 5, 0, time.UTC)

const config = `
cluster: {url: "redis://10.0.0.9:6379/0", name: prod}
rules:
  - name: dns
    protocol: udp
    inbound: {port: [53, "5350-5359"]}
    limits:
      - {per: connection, token_bucket: {rate: 100/s}}
  - name: shop
    protocol: http
    inbound: {port: 8080}
    limits:
      - {per: source, sliding_window: {window: 1m, threshold: 5}}
      - {mode: shadow, token_bucket: {rate: 2000/s}}
  - name: orders-db
    protocol: request-reply
    outbound: {to: "db.internal:5432"}
    limits:
      - leaky_bucket: {rate: 50/s, capacity: 100}
    bulkhead: {max_connections: 20}
    timeouts: {connect: 1s, idle: 5m}
  - name: suggestions
    protocol: http
    outbound: {to: ["10.0.1.0/28:8080", "[2001:db8::7]:8080"]}
    limits:
      - {scope: cluster, token_bucket: {rate: 1000/s}}
    timeouts: {connect: 1s, response: 2s}
    breaker: {open_for: 5s}
`

// Busy returns a daemon that uses every feature, and has something to report of each.
func Busy() report.Snapshot {
	parsed, err := policy.Parse("meshd.yaml", []byte(config))
	if err != nil {
		panic(err)
	}
	return report.Snapshot{
		Version: "1.2.3", Started: Now.Add(-26 * time.Hour), ConfigFile: "/etc/meshd/meshd.yaml",
		Reloads: report.Reloads{Succeeded: 2, Failed: 1, LoadedAt: Now.Add(-90 * time.Second)},
		Interfaces: []report.Interface{
			{Name: "eth0", Index: 2, TC: "tcx", XDP: true},
			{Name: "lo", Index: 1, TC: "tcx", XDPNote: "the driver has no native XDP"},
		},
		Rules: parsed.Rules,
		Stats: dataplane.Stats{Rules: []dataplane.RuleStats{
			{Name: "dns", Admitted: 1234567, Refused: refusals(dataplane.ReasonTokenBucket, 89012), TrackedKeys: 4100, Evictions: 3},
			{
				Name: "shop", Admitted: 5400, Durations: durations(map[int]uint64{}),
				Refused: refusals(dataplane.ReasonSlidingWindow, 31), ShadowRefused: refusals(dataplane.ReasonTokenBucket, 7),
			},
			{
				Name: "orders-db", Admitted: 900, ConnectionSlots: 18, Durations: durations(map[int]uint64{13: 900}),
				QueueDepth: 4, Queued: 200, QueueWait: 5 * time.Second,
			},
			{
				Name: "suggestions", Admitted: 1000, Refused: refusals(dataplane.ReasonBreaker, 250),
				Durations: durations(map[int]uint64{21: 970, 35: 30}),
			},
		}},
		Endpoints: []report.Endpoint{
			endpoint("suggestions", "10.0.1.2:8080", report.Breaker{
				State: report.Open, Cause: "consecutive_failures", Since: Now.Add(-2 * time.Second), Until: Now.Add(3 * time.Second),
			}, outcomes{dataplane.OutcomeSuccess: 400, dataplane.OutcomeTimeout: 30, dataplane.OutcomeStatus: 2}),
			endpoint("suggestions", "10.0.1.1:8080", report.Breaker{}, outcomes{dataplane.OutcomeSuccess: 560, dataplane.OutcomeCancelled: 8}),
			endpoint("orders-db", "10.0.0.5:5432", report.Breaker{}, outcomes{dataplane.OutcomeSuccess: 900}),
		},
		Transitions: map[string]report.Transitions{"suggestions": {Open: 3, HalfOpen: 2, Closed: 1}},
		Cluster: &cluster.Status{
			Name: "prod", Server: "10.0.0.9:6379", Host: "web-1", State: cluster.StateSharing, Hosts: 2, Exchanges: 40,
			Limits: []cluster.Share{{Rule: "suggestions", Unit: "requests", Rate: 1000, FleetRate: 1000, Demand: 320, Share: 0.4}},
		},
	}
}

// Large returns Busy with its rules repeated, and the endpoints spread over those that have a breaker.
func Large(rules, endpoints int) report.Snapshot {
	busy := Busy()
	large := busy
	large.Rules, large.Stats.Rules, large.Endpoints = nil, nil, nil
	var guarded []string
	for i := range rules {
		rule, stats := busy.Rules[i%len(busy.Rules)], busy.Stats.Rules[i%len(busy.Rules)]
		rule.Name = fmt.Sprintf("%s-%d", rule.Name, i)
		stats.Name = rule.Name
		large.Rules, large.Stats.Rules = append(large.Rules, rule), append(large.Stats.Rules, stats)
		if rule.Breaker != nil {
			guarded = append(guarded, rule.Name)
		}
	}
	for i := range endpoints {
		address := fmt.Sprintf("10.1.%d.%d:8080", i/256, i%256)
		large.Endpoints = append(large.Endpoints,
			endpoint(guarded[i%len(guarded)], address, report.Breaker{}, outcomes{dataplane.OutcomeSuccess: 1}))
	}
	return large
}

func refusals(reason dataplane.Reason, n uint64) (counts [len(dataplane.Reasons)]uint64) {
	counts[slices.Index(dataplane.Reasons[:], reason)] = n
	return counts
}

func durations(cells map[int]uint64) *dataplane.Histogram {
	h := new(dataplane.Histogram)
	for cell, n := range cells {
		h.Counts[cell] = n
		h.Sum += time.Duration(n) * dataplane.DurationBound(cell)
	}
	return h
}

type outcomes map[dataplane.Outcome]uint64

func endpoint(rule, address string, breaker report.Breaker, calls outcomes) report.Endpoint {
	e := report.Endpoint{Breaker: breaker}
	e.ID = dataplane.EndpointID{Rule: rule, Addr: netip.MustParseAddrPort(address)}
	for i, outcome := range dataplane.Outcomes {
		e.Calls[i] = calls[outcome]
	}
	return e
}
