package report

import (
	"slices"

	"github.com/meshd/meshd/internal/dataplane"
	"github.com/meshd/meshd/pkg/policy"
)

// Rule is a rule beside everything that a Snapshot holds about it. Its methods say which of the
// counters can ever move.
type Rule struct {
	*policy.Rule
	Stats       *dataplane.RuleStats
	Endpoints   []*Endpoint // by address
	Transitions Transitions
	Forced      State // empty unless all of its breakers are forced
}

// ByRule joins the parts of a Snapshot, in the policy's order.
func (s *Snapshot) ByRule() []Rule {
	rules := make([]Rule, len(s.Rules))
	named := make(map[string]*Rule, len(rules))
	none := new(dataplane.RuleStats)
	for i := range rules {
		name := s.Rules[i].Name
		rules[i] = Rule{Rule: &s.Rules[i], Stats: none, Transitions: s.Transitions[name], Forced: s.Forced[name]}
		named[name] = &rules[i]
	}
	for i := range s.Stats.Rules {
		if r, ok := named[s.Stats.Rules[i].Name]; ok {
			r.Stats = &s.Stats.Rules[i]
		}
	}
	for i := range s.Endpoints {
		if r, ok := named[s.Endpoints[i].ID.Rule]; ok {
			r.Endpoints = append(r.Endpoints, &s.Endpoints[i])
		}
	}
	for i := range rules {
		slices.SortFunc(rules[i].Endpoints, func(a, b *Endpoint) int { return a.ID.Addr.Compare(b.ID.Addr) })
	}
	return rules
}

// Direction returns inbound or outbound.
func (r *Rule) Direction() string {
	if r.Inbound != nil {
		return "inbound"
	}
	return "outbound"
}

// Refusal is one of a rule's counts of refusals.
type Refusal struct {
	Reason dataplane.Reason `json:"reason"`
	Mode   policy.Mode      `json:"mode"`
	Count  uint64           `json:"count"`
}

// Refusals lists the ways in which the rule can refuse, or has under an earlier config.
func (r *Rule) Refusals() []Refusal {
	var refusals []Refusal
	add := func(mode policy.Mode, counts []uint64) {
		for i, reason := range dataplane.Reasons {
			if counts[i] > 0 || r.canRefuse(reason, mode) {
				refusals = append(refusals, Refusal{Reason: reason, Mode: mode, Count: counts[i]})
			}
		}
	}
	add(policy.Enforce, r.Stats.Refused[:])
	add(policy.Shadow, r.Stats.ShadowRefused[:])
	return refusals
}

func (r *Rule) canRefuse(reason dataplane.Reason, mode policy.Mode) bool {
	return r.anyLimit(func(l *policy.Limit) bool { return l.Mode == mode && r.limitCanRefuse(l, reason) }) ||
		r.Mode == mode && reason == dataplane.ReasonBulkhead && r.Bulkhead != nil ||
		r.Mode == mode && reason == dataplane.ReasonBreaker && r.Breaker != nil
}

func (r *Rule) limitCanRefuse(l *policy.Limit, reason dataplane.Reason) bool {
	return reason == dataplane.ReasonTokenBucket && l.TokenBucket != nil ||
		reason == dataplane.ReasonLeakyBucket && l.LeakyBucket != nil ||
		reason == dataplane.ReasonSlidingWindow && l.SlidingWindow != nil ||
		reason == dataplane.ReasonMalformed && r.Protocol == policy.HTTP && r.Inbound != nil && l.Unit == policy.Requests
}

func (r *Rule) anyLimit(test func(*policy.Limit) bool) bool {
	for i := range r.Limits {
		if test(&r.Limits[i]) {
			return true
		}
	}
	return false
}

// Keyed reports whether the rule has a limit with more than one key.
func (r *Rule) Keyed() bool {
	return r.anyLimit(func(l *policy.Limit) bool { return l.Key.Per != policy.PerTotal })
}

// CanEndIn reports whether a call under the rule can have that outcome.
func (r *Rule) CanEndIn(outcome dataplane.Outcome) bool {
	timed := r.Timeouts != policy.Timeouts{}
	return (outcome != dataplane.OutcomeStatus || r.Protocol == policy.HTTP) &&
		(outcome != dataplane.OutcomeTimeout || timed)
}

// BreakerOf returns the breaker that is in force for one of the rule's endpoints.
func (r *Rule) BreakerOf(e *Endpoint) Breaker {
	if r.Forced != "" && (!e.Breaker.Forced || e.Breaker.State != r.Forced) {
		return Breaker{State: r.Forced, Forced: true}
	}
	breaker := e.Breaker
	if breaker.State == "" {
		breaker.State = Closed
	}
	return breaker
}
