package dataplane_test

import (
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/meshd/meshd/internal/dataplane"
)

// limitModel is a limit as the manual describes it. A bucket refills one unit in each whole number of
// nanoseconds, so that the kernel has nothing to round.
type limitModel struct {
	Algorithm       dataplane.Reason
	Unit, Per       string
	Shadow          bool
	Refill          time.Duration // of one unit
	Capacity, Queue int           // a leaky bucket has only a queue
	Cell            time.Duration
	Cells           int
	Threshold       int
}

func (m limitModel) yaml() string {
	size := ""
	if m.Unit == "bytes" {
		size = "B"
	}
	keys := []string{"action: drop", "unit: " + m.Unit, "per: " + m.Per}
	if m.Per != "total" {
		keys = append(keys, "max_keys: 2048")
	}
	if m.Shadow {
		keys = append(keys, "mode: shadow")
	}
	var fields string
	switch rate := fmt.Sprintf("rate: 1%s/%dns", size, m.Refill); m.Algorithm {
	case dataplane.ReasonTokenBucket:
		fields = fmt.Sprintf("%s, capacity: %d%s, queue: %d%[3]s", rate, m.Capacity, size, m.Queue)
	case dataplane.ReasonLeakyBucket:
		fields = fmt.Sprintf("%s, capacity: %d%s", rate, m.Queue, size)
	default:
		fields = fmt.Sprintf("window: %dns, buckets: %d, threshold: %d%s", m.Cell*time.Duration(m.Cells), m.Cells, m.Threshold, size)
	}
	return fmt.Sprintf("{%s, %s: {%s}}", strings.Join(keys, ", "), m.Algorithm, fields)
}

type flowKey struct {
	from, to netip.AddrPort
}

func (m limitModel) keyOf(p packet) flowKey {
	switch m.Per {
	case "source":
		return flowKey{from: netip.AddrPortFrom(p.from.Addr(), 0)}
	case "destination":
		return flowKey{to: p.to}
	case "connection":
		return flowKey{p.from, p.to}
	}
	return flowKey{}
}

// spent is one charge that a limit admitted.
type spent struct {
	at     time.Duration
	amount int
}

// judge tells whether a charge is admitted after those before it, and how long it waits.
func (m limitModel) judge(history []spent, next spent) (wait time.Duration, admitted bool) {
	if m.Algorithm == dataplane.ReasonSlidingWindow {
		held := 0
		for _, s := range history {
			if int(next.at/m.Cell-s.at/m.Cell) < m.Cells {
				held += s.amount
			}
		}
		return 0, held < m.Threshold
	}
	// Tokens are counted by the time that it takes to earn them.
	worth := func(units int) time.Duration { return time.Duration(units) * m.Refill }
	tokens, since := worth(m.Capacity), next.at
	if len(history) > 0 {
		since = history[0].at
	}
	for _, s := range history {
		tokens, since = min(tokens+s.at-since, worth(m.Capacity))-worth(s.amount), s.at
	}
	tokens = min(tokens+next.at-since, worth(m.Capacity))
	wait = max(worth(min(next.amount, m.Capacity))-tokens, 0)
	return wait, wait <= worth(m.Queue)
}

// ruleModel is a rule that follows no connection, and what it has counted.
type ruleModel struct {
	tcp, shadow bool
	limits      []limitModel
	histories   map[limitKey][]spent
	counts      counts
}

type limitKey struct {
	limit int
	flowKey
}

type counts struct {
	Admitted               uint64
	Refused, ShadowRefused [len(dataplane.Reasons)]uint64
}

func countsOf(s dataplane.RuleStats) counts { return counts{s.Admitted, s.Refused, s.ShadowRefused} }

func (r *ruleModel) protocol() string {
	if r.tcp {
		return "tcp"
	}
	return "udp"
}

func (r *ruleModel) yaml() string {
	limits := make([]string, len(r.limits))
	for i, m := range r.limits {
		limits[i] = m.yaml()
	}
	keys := "limits: [" + strings.Join(limits, ", ") + "]"
	if r.shadow {
		keys += ", mode: shadow"
	}
	return keys
}

// amountsOf returns what a packet is in each unit. No SYN is a copy.
func amountsOf(p packet) map[string]int {
	segments := 1
	if p.segmentSize > 0 {
		segments = max((len(p.payload)+p.segmentSize-1)/p.segmentSize, 1)
	}
	amounts := map[string]int{"packets": segments, "bytes": segments*(p.length()-len(p.payload)) + len(p.payload)}
	if p.tcp && p.flags == syn {
		amounts["connections"] = 1
	}
	return amounts
}

// offer tells whether a packet goes on, and after what wait. It is charged to all limits or to none.
func (r *ruleModel) offer(now time.Duration, p packet) (longest time.Duration, passes bool) {
	amounts, counted := amountsOf(p), "connections"
	charges := map[limitKey]spent{}
	for i, m := range r.limits {
		if m.Unit != "connections" {
			counted = "packets"
		}
		key, charge := limitKey{i, m.keyOf(p)}, spent{now, amounts[m.Unit]}
		if charge.amount == 0 {
			continue
		}
		wait, admitted := m.judge(r.histories[key], charge)
		switch shadow := r.shadow || m.Shadow; {
		case admitted && shadow:
			charges[key] = charge
		case admitted:
			charges[key], longest = charge, max(longest, wait)
		case shadow:
			r.counts.ShadowRefused[indexOf(m.Algorithm)] += uint64(amounts["packets"])
			if r.shadow {
				return 0, true
			}
		default:
			r.counts.Refused[indexOf(m.Algorithm)] += uint64(amounts["packets"])
			return 0, false
		}
	}
	for key, charge := range charges {
		r.histories[key] = append(r.histories[key], charge)
	}
	if longest == 0 { // One that waits is counted when it comes back.
		r.counts.Admitted += uint64(amounts[counted])
	}
	return longest, true
}
