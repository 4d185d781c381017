package dataplane

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/meshd/meshd/gen"
)

// censusSets bounds how much of the key table one reading looks at, which keeps it to milliseconds.
const censusSets = 1 << 18

// Stats reads every rule's counters and gauges.
func (p *Plane) Stats() (s Stats, err error) {
	roster := p.roster.Load()
	s.Rules = make([]RuleStats, len(roster.rules))
	for i, e := range roster.rules {
		s.Rules[i].Name = e.name
		if e.rule.Tracked {
			s.Rules[i].Durations = new(Histogram)
		}
	}
	err = p.use(func(t *tables) error {
		now, err := p.readClocks(t)
		if err != nil {
			return err
		}
		t.readGauges(roster, now, &s)
		all, tracked := func(*entry) bool { return true }, func(e *entry) bool { return e.rule.Tracked }
		return errors.Join(
			eachRule(t.MeshdCounters, roster, all, func(i int, c *gen.MeshdCounters) { s.Rules[i].add(c) }),
			eachRule(t.MeshdDurations, roster, tracked, func(i int, d *gen.MeshdDurations) { s.Rules[i].Durations.add(d) }),
			eachSlot(t.MeshdTotals, 1, func(_ uint32, cpus []gen.MeshdTotals) { s.add(cpus) }),
		)
	})
	if err != nil {
		return s, fmt.Errorf("read the counters: %w", err)
	}
	return s, nil
}

func (s *Stats) add(cpus []gen.MeshdTotals) {
	for _, t := range cpus {
		s.LostEvents += t.LostEvents
		s.Untracked += t.Untracked
		s.HiddenPorts += t.HiddenPorts
		s.QueueOverflow += t.QueueOverflow
	}
}

func (r *RuleStats) add(c *gen.MeshdCounters) {
	r.Admitted += c.Admitted
	for reason := range Reasons {
		r.Refused[reason] += c.Refused[reason]
		r.ShadowRefused[reason] += c.ShadowRefused[reason]
	}
	r.Unframed += c.Unframed
	r.IdleTimeouts += c.IdleTimeouts
	r.Evictions += c.Evictions
	r.Queued += c.Queued
	r.QueueWait += time.Duration(c.QueueWaitNs)
}

func (h *Histogram) add(d *gen.MeshdDurations) {
	for i, count := range d.Counts {
		h.Counts[i] += count
	}
	h.Sum += time.Duration(d.SumNs)
}

func (t *tables) readGauges(roster *roster, now clocks, s *Stats) {
	s.HeldBytes = atomic.LoadUint64(&t.state.HeldBytes)
	stride := len(t.keys)/(2*censusSets) + 1
	for i, e := range roster.rules {
		r, g := &s.Rules[i], &t.gauges[e.rule.Slot]
		r.ConnectionSlots, r.RequestSlots = atomic.LoadUint64(&g.Slots[0]), atomic.LoadUint64(&g.Slots[1])
		r.QueueDepth = atomic.LoadUint64(&g.QueueDepth)
		for j := range e.limits {
			r.TrackedKeys += t.countKeys(&e.limits[j], now, stride)
		}
	}
}

// countKeys counts the keys that owe something. Of a large slice it reads only the start, which the
// hash makes a fair sample.
func (t *tables) countKeys(l *gen.MeshdLimit, now clocks, stride int) uint64 {
	sample, moment := min(l.SetCount, max(l.SetCount/uint32(stride), leastDefaultKeys)), now.moment(l)
	var count uint64
	sets := t.keys[l.FirstSet:][:sample]
	for i := range sets {
		for _, key := range &sets[i].Keys {
			if key.Tag != 0 && owes(l, key.Word, moment) {
				count++
			}
		}
	}
	return count * uint64(l.SetCount) / uint64(sample)
}
