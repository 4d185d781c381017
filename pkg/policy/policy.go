// Package policy turns a config file into a validated Policy. It never touches the kernel.
package policy

import (
	"net/netip"
	"time"
)

// Limits on what a policy may hold. The data plane's tables are built to these sizes.
const (
	MaxRules         = 4096
	MaxFileSize      = 4 << 20
	MaxNameLength    = 63
	MaxLimitsPerRule = 8
	MaxMethodLength  = 15
	MaxPathLength    = 127
	MaxFallbackSize  = 1024
	MaxQueueWait     = 30 * time.Second
)

// Policy is a config file with every default filled in.
type Policy struct {
	Interfaces    []string // names or glob patterns; empty means every interface that has an address
	XDP           bool
	PinDir        string
	ControlSocket string
	MetricsListen string
	Watch         bool
	Cluster       *Cluster
	Rules         []Rule
}

// Cluster names the server through which a fleet shares its limits.
type Cluster struct {
	URL           string // may hold a password
	Name          string
	ExpectedHosts int
}

// Rule names some traffic and says how it is guarded. Exactly one of Inbound and Outbound is set.
type Rule struct {
	Name     string
	Protocol Protocol
	Mode     Mode
	Inbound  *Inbound
	Outbound *Outbound
	Limits   []Limit
	Timeouts Timeouts
	Bulkhead *Bulkhead
	Breaker  *Breaker
	Fallback *Fallback
}

// Protocol says what a call is.
type Protocol string

// The protocols.
const (
	TCP          Protocol = "tcp"
	UDP          Protocol = "udp"
	HTTP         Protocol = "http"
	RequestReply Protocol = "request-reply"
)

// Mode says whether a decision is acted on or only counted.
type Mode string

// The modes.
const (
	Enforce Mode = "enforce"
	Shadow  Mode = "shadow"
)

// Inbound selects calls that arrive. IPv4 prefixes are in four-byte form, and all are masked.
type Inbound struct {
	Ports     []PortRange
	Addresses []netip.Prefix // empty means this host's own
	From      []netip.Prefix // empty means any caller
	Except    []netip.Prefix
}

// PortRange includes both of its ends.
type PortRange struct {
	First, Last uint16
}

// Outbound selects calls that leave.
type Outbound struct {
	To []Target
}

// Target is a port on either a prefix or a DNS name.
type Target struct {
	Prefix netip.Prefix // valid when Host is empty
	Host   string
	Port   uint16
}

// Unit is what a limit counts.
type Unit string

// The units.
const (
	Packets     Unit = "packets"
	Bytes       Unit = "bytes"
	Connections Unit = "connections"
	Requests    Unit = "requests"
)

// Per says which calls share an allowance.
type Per string

// The ways to share.
const (
	PerTotal       Per = "total"
	PerSource      Per = "source"
	PerDestination Per = "destination"
	PerConnection  Per = "connection"
)

// Key groups calls. The prefix lengths apply to PerSource.
type Key struct {
	Per                Per
	PrefixV4, PrefixV6 int
}

// Action is what a refused caller sees.
type Action string

// The actions.
const (
	Reject Action = "reject"
	Drop   Action = "drop"
)

// Scope says over which hosts a limit holds.
type Scope string

// The scopes.
const (
	ScopeHost    Scope = "host"
	ScopeCluster Scope = "cluster"
)

// Limit is one allowance. Exactly one of its three algorithms is set.
type Limit struct {
	Unit    Unit
	Key     Key
	Only    Only
	Action  Action
	Mode    Mode // Shadow also when the whole rule is
	Scope   Scope
	MaxKeys int // 0 means a share of the memory budget

	TokenBucket   *TokenBucket
	LeakyBucket   *LeakyBucket
	SlidingWindow *SlidingWindow
}

// Only narrows a limit to some HTTP requests. An empty field matches all.
type Only struct {
	Method string // upper case
	Path   string // lower case, in plain form
}

// Rate is Count units in every Period. For Bytes the units are bytes, however the rate was written.
type Rate struct {
	Count  float64
	Period time.Duration
}

// PerSecond returns the rate in units a second.
func (r Rate) PerSecond() float64 { return r.Count / r.Period.Seconds() }

// TokenBucket lets a burst of Capacity through, and makes Queue more wait for tokens.
type TokenBucket struct {
	Rate     Rate
	Capacity uint64
	Queue    uint64
}

// LeakyBucket spaces its output evenly, with up to Capacity waiting.
type LeakyBucket struct {
	Rate     Rate
	Capacity uint64
}

// SlidingWindow admits while the last Buckets cells hold fewer than Threshold.
type SlidingWindow struct {
	Window    time.Duration
	Threshold uint64
	Buckets   int
}

// Timeouts holds a rule's deadlines. Zero means none.
type Timeouts struct {
	Connect, Response, Idle time.Duration
}

// Bulkhead bounds what is open at once. Zero means no bound.
type Bulkhead struct {
	MaxConnections, MaxRequests int
	Key                         Key
}

// Breaker configures the circuit breaker of each of a rule's endpoints. A zero trigger is off.
type Breaker struct {
	FailureRate         float64 // 0 to 1
	ConsecutiveFailures int
	FailureCount        int
	SlowCall            time.Duration
	SlowRate            float64 // 0 to 1; counts only with SlowCall
	MinimumCalls        int
	Window              time.Duration
	OpenFor, MaxOpenFor time.Duration
	SuccessThreshold    int
	Action              Action
	FailureStatuses     []StatusRange
}

// StatusRange includes both of its ends.
type StatusRange struct {
	First, Last int
}

// Fallback is the HTTP answer given in an endpoint's place.
type Fallback struct {
	Status  int
	Headers []Header
	Body    string
}

// Header is one HTTP header field.
type Header struct {
	Name, Value string
}
