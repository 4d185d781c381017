package policy

import (
	"cmp"
	"fmt"
	"strings"
)

// Explain says in plain words what the settings come to, a sentence to a line. It leaves out the
// cluster's URL, which may hold a password.
func (p *Policy) Explain() []string {
	interfaces := "every interface that has an address"
	if len(p.Interfaces) > 0 {
		interfaces = join(p.Interfaces, "and")
	}
	lines := []string{fmt.Sprintf("Enforces %s on %s.", plural(len(p.Rules), "rule"), interfaces)}
	if p.XDP {
		lines = append(lines, "Inbound rules that only drop run in the driver (XDP) where it allows.")
	}
	lines = append(lines, fmt.Sprintf("Pins are in %s, and the control socket is %s.", p.PinDir, p.ControlSocket),
		fmt.Sprintf("Metrics are %s.", either(p.MetricsListen == "", "off", "on "+p.MetricsListen)))
	if p.Watch {
		lines = append(lines, "Reloads when the file changes.")
	}
	if c := p.Cluster; c != nil {
		lines = append(lines, fmt.Sprintf("Joins the cluster %q, and assumes %s until it has seen the server.", c.Name, plural(c.ExpectedHosts, "host")))
	}
	return lines
}

func either(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

// Explain says in plain words which traffic the rule names, and then what happens to that traffic,
// in the order in which it happens.
func (r *Rule) Explain() []string {
	lines := []string{r.explainTraffic()}
	if r.Mode == Shadow {
		lines = append(lines, "Shadow: what follows is only counted and reported. No traffic is touched.")
	}
	if !r.guards() {
		return append(lines, "Nothing is limited, and later rules do not see this traffic.")
	}
	lines = append(lines, whatCounts[r.Protocol])
	if r.Breaker != nil {
		lines = append(lines, r.explainBreaker()...)
	}
	for i := range r.Limits {
		lines = append(lines, r.explainLimit(&r.Limits[i]))
	}
	if r.Bulkhead != nil {
		lines = append(lines, r.explainBulkhead())
	}
	if r.Timeouts != (Timeouts{}) {
		lines = append(lines, r.explainTimeouts())
	}
	if f := r.Fallback; f != nil {
		lines = append(lines, fmt.Sprintf("Fallback: status %d, with %s and a body of %s.",
			f.Status, plural(len(f.Headers), "header"), plural(len(f.Body), "byte")))
	}
	return lines
}

var whatCounts = map[Protocol]string{
	TCP:          "A call is a connection: a pooled one counts once, however many requests it carries.",
	UDP:          "Datagrams count on their way to the endpoint. Replies do not.",
	HTTP:         "A call is a plaintext HTTP/1.x request: each one on a pooled connection counts.",
	RequestReply: "A call is the caller's turn to send: each turn on a pooled connection counts, and a pipelined batch is one.",
}

func (r *Rule) explainTraffic() string {
	in := r.Inbound
	if in == nil {
		return fmt.Sprintf("Outbound %s to %s.", r.Protocol, listed(r.Outbound.To, Target.String))
	}
	text := fmt.Sprintf("Inbound %s to port %s of %s, from %s", r.Protocol, listed(in.Ports, PortRange.String),
		cmp.Or(listed(in.Addresses, formatPrefix), "this host"), cmp.Or(listed(in.From, formatPrefix), "anyone"))
	if len(in.Except) > 0 {
		text += " except " + listed(in.Except, formatPrefix)
	}
	return text + "."
}

func (k Key) explain() string {
	switch k.Per {
	case PerSource:
		return fmt.Sprintf("for each caller (IPv4 /%d, IPv6 /%d)", k.PrefixV4, k.PrefixV6)
	case PerDestination:
		return "for each endpoint"
	case PerConnection:
		return "for each connection"
	default:
		return "in total"
	}
}

func (r Rate) explain(unit Unit) string {
	text := counted(r.Count, unit) + "/" + r.formatPeriod()
	if megabits := r.PerSecond() * 8 / 1e6; unit == Bytes && megabits >= 1 {
		text += fmt.Sprintf(" (%.6gMbit/s)", megabits)
	}
	return text
}

func (r *Rule) explainLimit(l *Limit) string {
	text := either(l.Mode == Shadow && r.Mode != Shadow, "Limit, in shadow (only counted)", "Limit")
	if l.Only != (Only{}) {
		text += ", on " + strings.TrimSpace(l.Only.Method+" requests")
	}
	if l.Only.Path != "" {
		text += " whose path begins " + l.Only.Path
	}
	sharing := either(l.Scope == ScopeCluster, "across the whole cluster", l.Key.explain())
	switch token, leaky, window := l.TokenBucket, l.LeakyBucket, l.SlidingWindow; {
	case token != nil:
		text += fmt.Sprintf(": %s %s, in bursts of up to %s", token.Rate.explain(l.Unit), sharing, formatAmount(l.Unit, float64(token.Capacity)))
		if token.Queue > 0 {
			text += ", with up to " + formatAmount(l.Unit, float64(token.Queue)) + " more waiting"
		}
	case leaky != nil:
		text += fmt.Sprintf(": %s %s, evenly spaced, with up to %s waiting", leaky.Rate.explain(l.Unit), sharing, formatAmount(l.Unit, float64(leaky.Capacity)))
	default:
		text += fmt.Sprintf(": %s %s in a window of %s, which slides in %d steps",
			counted(float64(window.Threshold), l.Unit), sharing, formatDuration(window.Window), window.Buckets)
	}
	if l.MaxKeys > 0 {
		text += ", tracking up to " + plural(l.MaxKeys, "key")
	}
	switch {
	case l.Action == Drop:
		return text + ". The excess is dropped."
	case r.is(UDP):
		return text + ". The excess gets an ICMP port unreachable."
	case r.is(HTTP) && l.Unit == Requests:
		return text + ". The excess gets a 429."
	}
	return text + ". The excess gets a reset."
}

// refusal names what a caller gets in place of the endpoint's answer.
func (r *Rule) refusal(status string) string {
	if !r.is(HTTP) {
		return "a reset"
	}
	return either(r.Fallback != nil, "the fallback", "a "+status)
}

func (r *Rule) explainBulkhead() string {
	b := r.Bulkhead
	var bounds []string
	if b.MaxConnections > 0 {
		bounds = append(bounds, plural(b.MaxConnections, "connection")+" open")
	}
	if b.MaxRequests > 0 {
		bounds = append(bounds, plural(b.MaxRequests, "request")+" in flight")
	}
	return fmt.Sprintf("Bulkhead: at most %s %s. The excess gets %s.", join(bounds, "and"), b.Key.explain(), r.refusal("503"))
}

func (r *Rule) explainTimeouts() string {
	t := r.Timeouts
	var deadlines []string
	if t.Connect > 0 {
		deadlines = append(deadlines, formatDuration(t.Connect)+" to connect")
	}
	if t.Response > 0 {
		deadlines = append(deadlines, formatDuration(t.Response)+either(r.is(TCP), " for a connection's first byte back", " for a reply to begin"))
	}
	if t.Idle > 0 {
		deadlines = append(deadlines, formatDuration(t.Idle)+" of silence")
	}
	return fmt.Sprintf("Timeouts: %s. Both ends are then released, and a waiting caller gets %s.", join(deadlines, "and"), r.refusal("504"))
}

func (r *Rule) explainBreaker() []string {
	b := r.Breaker
	window := formatDuration(b.Window)
	var triggers []string
	if b.ConsecutiveFailures > 0 {
		triggers = append(triggers, plural(b.ConsecutiveFailures, "failure")+" in a row")
	}
	if b.FailureCount > 0 {
		triggers = append(triggers, plural(b.FailureCount, "failure")+" in "+window)
	}
	sample := fmt.Sprintf("of at least %s in %s", plural(b.MinimumCalls, "call"), window)
	if b.FailureRate > 0 {
		triggers = append(triggers, fmt.Sprintf("%s failures (%s)", formatShare(b.FailureRate), sample))
	}
	if b.SlowCall > 0 {
		triggers = append(triggers, fmt.Sprintf("%s slower than %s (%s)", formatShare(b.SlowRate), formatDuration(b.SlowCall), sample))
	}
	opens := fmt.Sprintf("Breaker, for each endpoint: opens at %s.", join(triggers, "or"))
	if len(b.FailureStatuses) > 0 {
		opens += fmt.Sprintf(" A status of %s is a failure.", listed(b.FailureStatuses, StatusRange.String))
	}
	wait := formatDuration(b.OpenFor)
	if b.MaxOpenFor > b.OpenFor {
		wait += " (doubling up to " + formatDuration(b.MaxOpenFor) + ")"
	}
	return []string{opens, fmt.Sprintf("While it is open, calls %s. After %s it closes on %s.",
		either(b.Action == Drop, "are dropped", "get "+r.refusal("503")), wait, plural(b.SuccessThreshold, "good probe"))}
}
