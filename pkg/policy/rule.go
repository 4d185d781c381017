package policy

import (
	"fmt"
	"slices"
	"strings"
)

var (
	ruleKeys     = []string{"name", "protocol", "mode", "inbound", "outbound", "limits", "timeouts", "bulkhead", "breaker", "fallback"}
	inboundKeys  = []string{"port", "address", "from", "except"}
	outboundKeys = []string{"to"}

	protocols = []Protocol{TCP, UDP, HTTP, RequestReply}
	modes     = []Mode{Enforce, Shadow}
)

// ruleReader holds what is checked across rules.
type ruleReader struct {
	hasCluster bool
	named      map[string]*value
	keyMemory  int64
}

func readRules(v *value, hasCluster bool) []Rule {
	switch {
	case !v.given():
		return nil
	case v.kind != list:
		v.errorf(`must be a list; begin each rule with "- name:", or to guard nothing write rules: []`)
		return nil
	case len(v.children) > MaxRules:
		v.errorf("%d rules are too many; keep to %d, by listing several ports or targets in one", len(v.children), MaxRules)
		return nil
	}
	reader := ruleReader{hasCluster: hasCluster, named: map[string]*value{}}
	items := v.items()
	rules := make([]Rule, len(items))
	for i, item := range items {
		rules[i] = reader.readRule(item)
	}
	for shadow, hidden := range hiddenByShadow(rules) {
		items[shadow].get("mode").errorf(
			"the first matching rule decides, so this shadow rule would switch off rule %q; move it below that rule, or put mode: shadow on a limit there",
			rules[hidden].Name)
	}
	return rules
}

// readRule leaves empty a protocol, mode or direction that it could not read, and what depends on
// one of those then goes unchecked.
func (rr *ruleReader) readRule(v *value) Rule {
	// The name comes first, so that every error can give it.
	if name, err := parseName(strings.TrimSpace(v.child("name").text)); err == nil && !strings.Contains(name, "://") {
		v.rule = name
	}
	if !v.section(ruleKeys) {
		return Rule{}
	}
	r := Rule{
		Name:     rr.readName(v.need("name", "my-rule")),
		Protocol: choose(v.get("protocol"), protocols, TCP),
		Mode:     choose(v.get("mode"), modes, Enforce),
	}
	r.readDirection(v)
	limits := v.get("limits")
	items := limits.items()
	if len(items) > MaxLimitsPerRule {
		limits.errorf("%d limits are too many; keep to %d in a rule", len(items), MaxLimitsPerRule)
		items = items[:MaxLimitsPerRule]
	}
	for _, item := range items {
		r.Limits = append(r.Limits, rr.readLimit(item, &r))
	}
	r.readCallGuards(v)
	return r
}

// choose reads one of some choices. It returns none of them if the value is wrong.
func choose[T ~string](v *value, choices []T, otherwise T) T {
	if choice := read(v, oneOf(choices), otherwise); !v.failed {
		return choice
	}
	return ""
}

func (rr *ruleReader) readName(v *value) string {
	name := read(v, parseName, "")
	if first, taken := rr.named[name]; taken {
		place := fmt.Sprintf("rules[%d]", first.parent.index)
		if first.line > 0 {
			place = fmt.Sprintf("the rule on line %d", first.line)
		}
		v.errorf("is also the name of %s; rename one", place)
	} else if v.valid() {
		rr.named[name] = v
	}
	return name
}

func (r *Rule) readDirection(v *value) {
	in, out := v.get("inbound"), v.get("outbound")
	switch {
	case in.given() && out.given():
		out.errorf("cannot stand beside inbound; write a rule for each direction")
	case in.section(inboundKeys):
		r.Inbound = &Inbound{
			Ports:     readSome(in.need("port", "8080"), parsePorts),
			Addresses: readSome(in.get("address"), parsePrefix),
			From:      readSome(in.get("from"), parsePrefix),
			Except:    readList(in.get("except"), parsePrefix),
		}
		if in.failed {
			r.Inbound = &Inbound{} // half of a selection would overlap rules that the whole does not
		}
	case out.section(outboundKeys):
		r.Outbound = &Outbound{To: readSome(out.need("to", "host:port"), parseTarget)}
	case !in.failed && !out.failed:
		v.errorf("names no traffic; add inbound: {port: 8080} or outbound: {to: host:port}")
	}
}

// is reports whether the rule is known to have one of the protocols.
func (r *Rule) is(protocols ...Protocol) bool { return slices.Contains(protocols, r.Protocol) }

// notHTTP is false also for a protocol that could not be read.
func (r *Rule) notHTTP() bool { return r.is(TCP, UDP, RequestReply) }
