package display

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/meshd/meshd/internal/control"
	"github.com/meshd/meshd/internal/dataplane"
	"github.com/meshd/meshd/internal/report"
	"github.com/meshd/meshd/pkg/policy"
)

// How many rows a section shows. Those in most trouble are kept, then the busiest.
const (
	maxRows    = 20
	maxCallers = 10
)

// Status writes what is attached where, what each rule has done, which breakers are open and who
// is being refused. Sections with nothing to say are left out.
func Status(w io.Writer, s *control.Status) error {
	var out strings.Builder
	fmt.Fprintf(&out, "meshd %s, up %s\n%s from %s, loaded %s ago\n",
		Plain(s.Version), age(s.Time.Sub(s.Started)),
		Count(len(s.Rules), "rules"), Plain(s.Config.File), age(s.Time.Sub(s.Config.LoadedAt)))
	if s.Cluster != nil {
		fmt.Fprintln(&out, Plain(clusterSummary(s.Cluster)))
	}
	writeWarnings(&out, s)

	interfaces(s.Interfaces).writeTo(&out, maxRows)
	rules(s.Rules).writeTo(&out, maxRows)
	inUse(s.Rules).writeTo(&out, maxRows)
	calls(s.Rules).writeTo(&out, maxRows)
	writeBreakers(&out, s)
	callers(s.Time, s.MostRefused).writeTo(&out, maxCallers)
	if s.Cluster != nil {
		shares(s.Cluster).writeTo(&out, maxRows)
	}
	if s.Fleet != nil {
		fleet(s.Fleet, s.Cluster).writeTo(&out, maxHosts)
	}
	_, err := io.WriteString(w, out.String())
	return err
}

func interfaces(all []report.Interface) *table {
	t := newTable("Interfaces", "NAME", "HOOKS", "WHY NOT XDP")
	for _, i := range all {
		hooks := i.TC
		if i.XDP {
			hooks = "xdp, " + hooks
		}
		t.addWeighted(weigh(i.XDP), weigh(i.XDPNote != ""), i.Name, hooks, i.XDPNote)
	}
	return t
}

func weigh(matters bool) uint64 {
	if matters {
		return 1
	}
	return 0
}

func rules(all []control.Rule) *table {
	t := newTable("Rules", "RULE", "MATCHES", ">ADMITTED", "UNIT", ">REFUSED", ">WOULD REFUSE", "BY")
	for i := range all {
		r := &all[i]
		refused := map[policy.Mode]uint64{}
		byReason := map[dataplane.Reason]uint64{}
		for _, refusal := range r.Refused {
			refused[refusal.Mode] += refusal.Count
			byReason[refusal.Reason] += refusal.Count
		}
		enforced, shadow := number(refused[policy.Enforce]), ""
		if count, ok := refused[policy.Shadow]; ok || r.Mode == policy.Shadow {
			shadow = number(count)
		}
		if r.Mode == policy.Shadow {
			enforced = "shadow"
		}
		t.addWeighted(refused[policy.Enforce]+refused[policy.Shadow], r.Admitted,
			r.Name, matches(r), number(r.Admitted), string(r.AdmittedUnit), enforced, shadow, breakdown(byReason))
	}
	return t
}

func matches(r *control.Rule) string {
	if r.Direction == "inbound" {
		return fmt.Sprintf("%s in on %s", r.Protocol, Some(r.Match, 3))
	}
	return fmt.Sprintf("%s out to %s", r.Protocol, Some(r.Match, 1))
}

// breakdown names what a total is made of, the largest part first. A lone part needs no count.
func breakdown[K ~string](counts map[K]uint64) string {
	var names []K
	for name, count := range counts {
		if count > 0 {
			names = append(names, name)
		}
	}
	if len(names) == 1 {
		return string(names[0])
	}
	slices.SortFunc(names, func(a, b K) int { return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b)) })
	parts := make([]string, len(names))
	for i, name := range names {
		parts[i] = string(name) + " " + number(counts[name])
	}
	return strings.Join(parts, ", ")
}

func inUse(all []control.Rule) *table {
	t := newTable("In use now", "RULE", "CONNECTIONS", "REQUESTS", ">QUEUED", ">MEAN WAIT", ">KEYS", ">EVICTED")
	for i := range all {
		r := &all[i]
		if r.Bulkhead == nil && r.Queue == nil && r.TrackedKeys+r.Evictions == 0 {
			continue
		}
		var connections, requests, depth, wait string
		var held uint64
		if b := r.Bulkhead; b != nil {
			connections, requests = slots(b.Connections, b.MaxConnections, b.Per), slots(b.Requests, b.MaxRequests, b.Per)
			held += b.Connections + b.Requests
		}
		if q := r.Queue; q != nil {
			depth = number(q.Depth)
			held += q.Depth
			if q.Queued > 0 {
				wait = span((q.Wait / control.Seconds(q.Queued)).Duration())
			}
		}
		t.addWeighted(held, r.TrackedKeys, r.Name, connections, requests, depth, wait, ifAny(r.TrackedKeys), ifAny(r.Evictions))
	}
	return t
}

func ifAny(n uint64) string {
	if n == 0 {
		return ""
	}
	return number(n)
}

func slots(taken uint64, bound int, per policy.Per) string {
	switch {
	case bound == 0:
		return ""
	case per == policy.PerTotal:
		return number(taken) + " of " + number(bound)
	}
	return fmt.Sprintf("%s (at most %s per %s)", number(taken), number(bound), per)
}

func calls(all []control.Rule) *table {
	t := newTable("Calls", "RULE", ">SUCCEEDED", ">FAILED", ">P50", ">P99", "TIMEOUTS", "FAILURES")
	for i := range all {
		r := &all[i]
		if r.Durations == nil {
			continue
		}
		var succeeded, failed uint64
		failures := map[dataplane.Outcome]uint64{}
		for _, e := range r.Endpoints {
			for outcome, n := range e.Calls {
				if outcome == dataplane.OutcomeSuccess {
					succeeded += n
				} else if outcome != dataplane.OutcomeCancelled {
					failed += n
					failures[outcome] += n
				}
			}
		}
		t.addWeighted(failed, succeeded, r.Name, number(succeeded), number(failed),
			ifTimed(r.Durations.P50), ifTimed(r.Durations.P99), timeouts(r.Timeouts), breakdown(failures))
	}
	return t
}

func ifTimed(s control.Seconds) string {
	if s == 0 {
		return ""
	}
	return span(s.Duration())
}

func timeouts(t control.Timeouts) string {
	var parts []string
	add := func(name string, s control.Seconds) {
		if s > 0 {
			parts = append(parts, name+" "+ifTimed(s))
		}
	}
	add("connect", t.Connect)
	add("response", t.Response)
	add("idle", t.Idle)
	return cmp.Or(strings.Join(parts, ", "), "none")
}

// writeBreakers lists each breaker that is not simply closed, and counts those that are.
func writeBreakers(out *strings.Builder, s *control.Status) {
	t := newTable("", "RULE", "ENDPOINT", "STATE", ">FOR", ">PROBE IN", "CAUSE")
	states := map[report.State]int{}
	for i := range s.Rules {
		r := &s.Rules[i]
		if r.Forced != "" {
			t.addWeighted(2, 0, r.Name, "all", "forced "+string(r.Forced), "", "", "")
		}
		for _, e := range r.Endpoints {
			if e.Breaker == nil {
				continue
			}
			states[e.Breaker.State]++
			if r.Forced == "" && (e.Breaker.State != report.Closed || e.Breaker.Forced) {
				t.addWeighted(weigh(e.Breaker.Forced), 0, append([]string{r.Name, e.Address.String()}, breaker(s.Time, e.Breaker)...)...)
			}
		}
	}
	t.title = fmt.Sprintf("Breakers: %s open, %s half-open, %s closed",
		number(states[report.Open]), number(states[report.HalfOpen]), number(states[report.Closed]))
	if len(t.rows) == 0 && slices.ContainsFunc(s.Rules, func(r control.Rule) bool { return r.Breaker }) {
		fmt.Fprintf(out, "\n%s\n", t.title)
	}
	t.writeTo(out, maxRows)
}

func breaker(now time.Time, b *control.Breaker) []string {
	state, since, probe := stateName(b.State), "", ""
	if !b.Since.IsZero() {
		since = age(now.Sub(b.Since))
	}
	if b.Forced {
		state = "forced " + state
	} else if b.State == report.Open && !b.Until.IsZero() {
		probe = span(b.Until.Sub(now).Round(100 * time.Millisecond))
	}
	return []string{state, since, probe, b.Cause}
}

func stateName(s report.State) string { return strings.ReplaceAll(string(s), "_", "-") }

func callers(now time.Time, all []control.RefusedCaller) *table {
	t := newTable("Most refused callers (estimated from samples)", "CALLER", "RULE", ">REFUSED", "BY", ">LAST")
	for _, c := range all {
		t.add(c.Caller.String(), c.Rule, number(c.Count), reason(c.Reason, c.Shadow), age(now.Sub(c.Last))+" ago")
	}
	return t
}

func reason(name string, shadow bool) string {
	if shadow {
		return name + " (shadow)"
	}
	return name
}
