package policy

import (
	"fmt"
	"slices"
)

const sshPort = 22

// Warning is something that is valid but probably not what was meant.
type Warning struct {
	Rule    string
	Message string
}

// String gives the warning on one line.
func (w Warning) String() string { return fmt.Sprintf("rule %q: %s", w.Rule, w.Message) }

// Warnings returns the doubts about a policy, in the order of its rules.
func (p *Policy) Warnings() []Warning {
	var warnings []Warning
	all := selections(p.Rules)
	for i := range p.Rules {
		r, s := &p.Rules[i], &all[i]
		warn := func(format string, args ...any) {
			warnings = append(warnings, Warning{r.Name, fmt.Sprintf(format, args...)})
		}
		if len(s.callers) == 0 {
			warn("can never match, as address, from and except leave no caller; widen from, or narrow except")
			continue
		}
		if first := firstCovering(all[:i], s); first >= 0 {
			warn("can never match, as rule %q comes first and takes all its traffic; move it above that rule, or join their limits", p.Rules[first].Name)
			continue
		}
		if !s.udp && r.guards() && s.ports.covers(spans{numbers(0, sshPort, sshPort)}) {
			if s.inbound {
				warn("covers SSH (port %d), so it could lock you out; list your own addresses under except, or leave the port out", sshPort)
			} else {
				warn("covers SSH (port %d), so it could cut off logins and git from this host; leave the port out unless that is meant", sshPort)
			}
		}
		r.warnOfIdleGuards(warn)
	}
	return warnings
}

func firstCovering(earlier []selection, s *selection) int {
	for i := range earlier {
		if earlier[i].near(s) && earlier[i].covers(s) {
			return i
		}
	}
	return -1
}

// guards reports whether the rule can do anything to the traffic it names.
func (r *Rule) guards() bool {
	return len(r.Limits) > 0 || r.Timeouts != Timeouts{} || r.Bulkhead != nil || r.Breaker != nil
}

// warnOfIdleGuards finds the parts of a rule that can have no effect.
func (r *Rule) warnOfIdleGuards(warn func(format string, args ...any)) {
	if i := slices.IndexFunc(r.Limits, func(l Limit) bool { return l.Unit == Connections && l.Key.Per == PerConnection }); i >= 0 {
		warn("limits[%d] counts connections per connection, so each has its own allowance; use per: source, or another unit", i)
	}
	if b := r.Bulkhead; b != nil && b.MaxConnections > 0 && b.Key.Per == PerConnection {
		warn("bulkhead.max_connections per connection is never reached; use per: source or per: total")
	}
	if t := r.Timeouts; t.Idle > 0 && t.Idle < t.Response {
		warn("timeouts.idle ends a waiting call before timeouts.response does; make it the longer one")
	}
	if b, t := r.Breaker, r.Timeouts; b != nil && b.SlowCall >= t.Connect+t.Response && b.SlowCall > 0 {
		warn("calls time out before they reach breaker.slow_call; lower it, or raise the timeouts")
	}
}
