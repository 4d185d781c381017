package dataplane

import (
	"net/netip"
	"time"
)

// Reason names what refused a call.
type Reason string

// The reasons, as they appear in metrics, events and the Meshd-Refused header.
const (
	ReasonTokenBucket   Reason = "token_bucket"
	ReasonLeakyBucket   Reason = "leaky_bucket"
	ReasonSlidingWindow Reason = "sliding_window"
	ReasonBulkhead      Reason = "bulkhead"
	ReasonBreaker       Reason = "breaker"
	ReasonMalformed     Reason = "malformed" // traffic that hides what a limit must see
)

// Reasons lists every Reason, in the order of RuleStats.Refused.
var Reasons = [...]Reason{
	ReasonTokenBucket, ReasonLeakyBucket, ReasonSlidingWindow, ReasonBulkhead, ReasonBreaker, ReasonMalformed,
}

// Outcome names how a call ended.
type Outcome string

// The outcomes. All but OutcomeSuccess and OutcomeCancelled are failures.
const (
	OutcomeSuccess     Outcome = "success"
	OutcomeRefused     Outcome = "refused"     // the endpoint reset the SYN
	OutcomeUnreachable Outcome = "unreachable" // ICMP, or a vanished neighbour
	OutcomeTimeout     Outcome = "timeout"
	OutcomeReset       Outcome = "reset"     // the endpoint reset or closed the connection
	OutcomeStatus      Outcome = "status"    // an HTTP status among the failure statuses
	OutcomeAbandoned   Outcome = "abandoned" // the caller gave up late
	OutcomeCancelled   Outcome = "cancelled" // the caller gave up early
)

// Outcomes lists every Outcome, in the order of Endpoint.Calls.
var Outcomes = [...]Outcome{
	OutcomeSuccess, OutcomeRefused, OutcomeUnreachable, OutcomeTimeout,
	OutcomeReset, OutcomeStatus, OutcomeAbandoned, OutcomeCancelled,
}

// Stats is one reading of the data plane's counters.
type Stats struct {
	Rules []RuleStats // in the policy's order

	LostEvents    uint64 // events that found the ring full
	Untracked     uint64 // times that a full connection or endpoint table left a call unguarded
	HiddenPorts   uint64 // first fragments dropped because they end before their ports
	HeldBytes     uint64 // in all queues now
	QueueOverflow uint64 // refusals because held memory was full or no agent was there to hold
}

// RuleStats holds one rule's counters, and its gauges where the comment says "now".
type RuleStats struct {
	Name          string
	Admitted      uint64
	Refused       [len(Reasons)]uint64
	ShadowRefused [len(Reasons)]uint64
	Unframed      uint64 // connections on an http port that did not speak HTTP/1.x
	IdleTimeouts  uint64
	Evictions     uint64
	TrackedKeys   uint64 // now; estimated from a sample in large tables

	ConnectionSlots, RequestSlots uint64 // now
	QueueDepth                    uint64 // packets now
	Queued                        uint64 // packets ever
	QueueWait                     time.Duration

	Durations *Histogram // nil unless the rule tracks calls
}

// Histogram counts call durations. Counts[i] holds those up to DurationBound(i) and above the bound
// before it. The last one has no upper bound.
type Histogram struct {
	Counts [48]uint64
	Sum    time.Duration
}

// DurationBound returns the upper bound of Histogram.Counts[i]. There are two to each doubling,
// and every odd one is a power of two in nanoseconds.
func DurationBound(i int) time.Duration {
	return time.Duration(3+i%2) << (12 + i/2)
}

// EndpointID names one endpoint of one rule.
type EndpointID struct {
	Rule string
	Addr netip.AddrPort
}

// Endpoint is what the kernel has counted for an EndpointID. The counts only grow.
type Endpoint struct {
	ID    EndpointID
	Calls [len(Outcomes)]uint64

	// These leave out each call that began under another Verdict.Generation than it ended in.
	Successes, Failures, Slow uint64
	// Streak is the longest run of failures in StreakGeneration.
	Streak, StreakGeneration uint32
}

// Gate says which calls a breaker lets through.
type Gate uint8

// The gates.
const (
	GateClosed   Gate = iota // all
	GateOpen                 // none
	GateHalfOpen             // Verdict.Probes of them in each generation
)

// Verdict is a breaker's state as the kernel enforces it. An endpoint without one is closed, in
// generation 0. A Verdict for the zero address holds for all of the rule's endpoints, ahead of theirs.
type Verdict struct {
	Gate       Gate
	Generation uint32
	Probes     uint32
	Forced     bool          // it never lapses
	Until      time.Time     // the kernel treats it as closed from 4 s after this
	OpenFor    time.Duration // kept for the next agent
}

// EventKind tells events apart.
type EventKind string

// The kinds of event.
const (
	EventRefusal  EventKind = "refusal"
	EventTimeout  EventKind = "timeout"
	EventUnframed EventKind = "unframed"
)

// Event is a sample of what the kernel did.
type Event struct {
	Kind             EventKind
	Rule             string
	Reason           string // a Reason, or for a timeout: connect, response or idle
	Shadow           bool
	Caller, Endpoint netip.AddrPort
	Weight           uint64 // how many like it this sample stands for
}

// SharedLimit names a limit of cluster scope by its place in its rule.
type SharedLimit struct {
	Rule  string
	Index int
}
