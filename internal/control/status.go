package control

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/meshd/meshd/internal/cluster"
	"github.com/meshd/meshd/internal/dataplane"
	"github.com/meshd/meshd/internal/report"
	"github.com/meshd/meshd/pkg/policy"
)

// Status is the document behind `meshd status`. Its lists are whole, and empty rather than null.
type Status struct {
	Time        time.Time          `json:"time"`
	Version     string             `json:"version"`
	Started     time.Time          `json:"started"`
	Config      Config             `json:"config"`
	Interfaces  []report.Interface `json:"interfaces"`
	Rules       []Rule             `json:"rules"`
	MostRefused []RefusedCaller    `json:"most_refused"`
	DataPlane   DataPlane          `json:"data_plane"`
	Cluster     *cluster.Status    `json:"cluster,omitempty"`
	Fleet       *cluster.Fleet     `json:"fleet,omitempty"` // for the caller to fill from Client.Fleet
}

// Config tells where the rules came from and how reloading has gone.
type Config struct {
	File          string    `json:"file"`
	LoadedAt      time.Time `json:"loaded_at"`
	Reloads       uint64    `json:"reloads"`
	FailedReloads uint64    `json:"failed_reloads"`
	LastError     string    `json:"last_error,omitempty"`
	Unresolved    []string  `json:"unresolved,omitempty"`
}

// DataPlane holds the readings that belong to no rule. See dataplane.Stats.
type DataPlane struct {
	LostEvents    uint64 `json:"lost_events"`
	Untracked     uint64 `json:"untracked"`
	HiddenPorts   uint64 `json:"hidden_ports"`
	HeldBytes     uint64 `json:"held_bytes"`
	QueueOverflow uint64 `json:"queue_overflows"`
}

// Rule is a rule in force and its counters. See dataplane.RuleStats.
type Rule struct {
	Name      string          `json:"name"`
	Direction string          `json:"direction"` // inbound or outbound
	Protocol  policy.Protocol `json:"protocol"`
	Mode      policy.Mode     `json:"mode"`
	Match     []string        `json:"match"` // ports if inbound, else host:port

	Admitted     uint64           `json:"admitted"`
	AdmittedUnit policy.Unit      `json:"admitted_unit"`
	Refused      []report.Refusal `json:"refused"`
	Unframed     uint64           `json:"unframed"`
	IdleTimeouts uint64           `json:"idle_timeouts"`
	TrackedKeys  uint64           `json:"tracked_keys"`
	Evictions    uint64           `json:"evictions"`

	Queue     *Queue       `json:"queue,omitempty"`
	Bulkhead  *Bulkhead    `json:"bulkhead,omitempty"`
	Timeouts  Timeouts     `json:"timeouts,omitzero"`
	Durations *Durations   `json:"durations,omitempty"` // nil unless the rule tracks calls
	Breaker   bool         `json:"breaker"`
	Forced    report.State `json:"forced,omitempty"` // the state to which all of its breakers are forced
	Endpoints []Endpoint   `json:"endpoints"`
}

// Seconds is a duration as JSON carries it.
type Seconds float64

// Duration converts back.
func (s Seconds) Duration() time.Duration { return time.Duration(float64(s)*1e9 + 0.5) }

func seconds(d time.Duration) Seconds { return Seconds(d.Seconds()) }

// Queue tells of the packets that a rule makes wait.
type Queue struct {
	Depth  uint64  `json:"depth"`
	Queued uint64  `json:"queued"`
	Wait   Seconds `json:"wait_seconds"` // of all that were ever queued
}

// Bulkhead holds the slots taken over all keys, and the bounds on each key. A zero bound is none.
type Bulkhead struct {
	Per            policy.Per `json:"per"`
	Connections    uint64     `json:"connections"`
	MaxConnections int        `json:"max_connections,omitempty"`
	Requests       uint64     `json:"requests"`
	MaxRequests    int        `json:"max_requests,omitempty"`
}

// Timeouts holds a rule's deadlines.
type Timeouts struct {
	Connect  Seconds `json:"connect_seconds,omitempty"`
	Response Seconds `json:"response_seconds,omitempty"`
	Idle     Seconds `json:"idle_seconds,omitempty"`
}

// Durations sums up how long all of a rule's calls took.
type Durations struct {
	P50 Seconds `json:"p50_seconds"`
	P99 Seconds `json:"p99_seconds"`
}

// Endpoint holds the calls to one address.
type Endpoint struct {
	Address netip.AddrPort               `json:"address"`
	Calls   map[dataplane.Outcome]uint64 `json:"calls"` // without the zeroes
	Breaker *Breaker                     `json:"breaker,omitempty"`
}

// Breaker is a report.Breaker as JSON carries it.
type Breaker struct {
	State  report.State `json:"state"`
	Forced bool         `json:"forced"`
	Cause  string       `json:"cause,omitempty"`
	Since  time.Time    `json:"since,omitzero"`
	Until  time.Time    `json:"until,omitzero"`
}

// NewStatus lays a snapshot out.
func NewStatus(now time.Time, s *report.Snapshot, refused []RefusedCaller) Status {
	status := Status{
		Time: now, Version: s.Version, Started: s.Started,
		Config: Config{
			File: s.ConfigFile, LoadedAt: s.Reloads.LoadedAt, Reloads: s.Reloads.Succeeded,
			FailedReloads: s.Reloads.Failed, LastError: s.Reloads.LastError, Unresolved: s.Unresolved,
		},
		Interfaces:  append([]report.Interface{}, s.Interfaces...),
		Rules:       make([]Rule, 0, len(s.Rules)),
		MostRefused: refused,
		DataPlane: DataPlane{
			LostEvents: s.Stats.LostEvents, Untracked: s.Stats.Untracked, HiddenPorts: s.Stats.HiddenPorts,
			HeldBytes: s.Stats.HeldBytes, QueueOverflow: s.Stats.QueueOverflow,
		},
		Cluster: s.Cluster,
	}
	for _, rule := range s.ByRule() {
		status.Rules = append(status.Rules, newRule(&rule))
	}
	return status
}

func newRule(r *report.Rule) Rule {
	stats := r.Stats
	rule := Rule{
		Name: r.Name, Direction: r.Direction(), Protocol: r.Protocol, Mode: r.Mode, Match: match(r.Rule),
		Admitted: stats.Admitted, AdmittedUnit: r.AdmittedUnit(), Refused: append([]report.Refusal{}, r.Refusals()...),
		Unframed: stats.Unframed, IdleTimeouts: stats.IdleTimeouts, TrackedKeys: stats.TrackedKeys, Evictions: stats.Evictions,
		Timeouts: Timeouts{seconds(r.Timeouts.Connect), seconds(r.Timeouts.Response), seconds(r.Timeouts.Idle)},
		Breaker:  r.Breaker != nil, Forced: r.Forced,
		Endpoints: make([]Endpoint, 0, len(r.Endpoints)),
	}
	if r.Queues() {
		rule.Queue = &Queue{Depth: stats.QueueDepth, Queued: stats.Queued, Wait: seconds(stats.QueueWait)}
	}
	if b := r.Bulkhead; b != nil {
		rule.Bulkhead = &Bulkhead{
			Per:         b.Key.Per,
			Connections: stats.ConnectionSlots, MaxConnections: b.MaxConnections,
			Requests: stats.RequestSlots, MaxRequests: b.MaxRequests,
		}
	}
	if h := stats.Durations; h != nil {
		rule.Durations = &Durations{P50: seconds(report.Quantile(h, 0.5)), P99: seconds(report.Quantile(h, 0.99))}
	}
	for _, e := range r.Endpoints {
		rule.Endpoints = append(rule.Endpoints, newEndpoint(r, e))
	}
	return rule
}

func newEndpoint(r *report.Rule, e *report.Endpoint) Endpoint {
	endpoint := Endpoint{Address: e.ID.Addr, Calls: map[dataplane.Outcome]uint64{}}
	for i, n := range e.Calls {
		if n > 0 {
			endpoint.Calls[dataplane.Outcomes[i]] = n
		}
	}
	if r.Breaker != nil {
		breaker := Breaker(r.BreakerOf(e))
		endpoint.Breaker = &breaker
	}
	return endpoint
}

func match(r *policy.Rule) []string {
	if r.Inbound != nil {
		return spell(r.Inbound.Ports)
	}
	return spell(r.Outbound.To)
}

func spell[T fmt.Stringer](values []T) []string {
	words := make([]string, len(values))
	for i, value := range values {
		words[i] = value.String()
	}
	return words
}
