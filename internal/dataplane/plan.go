package dataplane

import (
	"errors"
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/meshd/meshd/gen"
	"github.com/meshd/meshd/internal/dataplane/matcher"
	"github.com/meshd/meshd/pkg/policy"
)

// The sizes of the tables that do not depend on the policy, once some rule needs them.
const (
	maxConnections = 1 << 18
	maxHandshakes  = 1 << 15
	maxEndpoints   = 1 << 16
	maxHeldFrames  = 1 << 17
)

// entry is a rule with its place in the tables.
type entry struct {
	name   string
	rule   gen.MeshdRule
	limits []gen.MeshdLimit // at their full rate
	fresh  bool             // it has no counts yet
	kept   uint8            // a bit for each limit that is in force already
}

// identity is what must stay the same for a rule to keep its counts and connections.
type identity struct {
	name             string
	protocol         gen.MeshdProtocol
	inbound, tracked bool
}

func identify(r *gen.MeshdRule) identity {
	return identity{unix.ByteSliceToString(bytesOf(&r.Name)), r.Protocol, r.Inbound, r.Tracked}
}

// plan is the next generation of the tables, laid out around all that the present one uses. The
// present one is read from the kernel, so a predecessor's rules are treated exactly as this agent's own.
type plan struct {
	generation uint32
	lastID     uint32
	entries    []*entry
	match      *matcher.Tables
	http       map[uint64]*httpRule

	present                    map[identity]*gen.MeshdRule
	presentHTTP                map[uint64]bool
	slots, limits, sets, cells space
}

// Check returns the error with which Apply would refuse rules that are too large for the tables.
func Check(rules []policy.Rule) error {
	_, err := makePlan(nil, rules, Host{})
	return err
}

func makePlan(t *tables, rules []policy.Rule, host Host) (*plan, error) {
	p := &plan{present: map[identity]*gen.MeshdRule{}, presentHTTP: map[uint64]bool{}, http: map[uint64]*httpRule{}}
	if t != nil {
		p.survey(t)
	}
	keys := defaultKeys(rules)
	slots := make([]uint16, len(rules))
	for i, r := range rules {
		e := p.place(t, r, keys)
		p.entries, slots[i] = append(p.entries, e), e.rule.Slot
	}
	if p.cells.end > math.MaxInt32 || p.sets.end > math.MaxInt32/uint64(ways) {
		return nil, errors.New("the limits' keys do not fit in the kernel's tables; lower max_keys")
	}
	var err error
	p.match, err = matcher.Compile(matcher.Input{Rules: rules, Slots: slots, Own: host.Own, Names: host.Names, Generation: p.generation})
	return p, err
}

// survey notes what the rules in force use.
func (p *plan) survey(t *tables) {
	p.generation, p.lastID = t.state.Generation^1, t.state.LastRuleId
	for index := int(t.state.Generation); index < len(t.rules); index += 2 {
		r := t.rules[index]
		if r.Id == 0 {
			continue
		}
		p.present[identify(&r)], p.presentHTTP[r.Http] = &r, true
		p.slots.occupy(uint32(r.Slot), 1)
		for _, at := range r.Limits[:r.LimitCount] {
			l := &t.limits[at]
			p.limits.occupy(uint32(at), 1)
			p.sets.occupy(l.FirstSet, l.SetCount)
			p.cells.occupy(l.FirstWord, cellWords(l))
		}
	}
	for _, s := range []*space{&p.slots, &p.limits, &p.sets, &p.cells} {
		s.findGaps()
	}
}

func (p *plan) place(t *tables, r policy.Rule, defaultKeys int) *entry {
	e := &entry{name: r.Name, rule: compileRule(r)}
	var unclaimed []uint16 // the limits that the rule has now
	if old := p.present[identify(&e.rule)]; old != nil {
		e.rule.Id, e.rule.Slot, unclaimed = old.Id, old.Slot, slices.Clone(old.Limits[:old.LimitCount])
	} else {
		p.lastID++
		e.rule.Id, e.rule.Slot, e.fresh = p.lastID, uint16(p.slots.take(1)), true
	}
	e.rule.Index = e.rule.Slot*2 + uint16(p.generation)

	for i, written := range r.Limits {
		l := compileLimit(written, defaultKeys)
		if same := slices.IndexFunc(unclaimed, func(at uint16) bool { return t.limits[at].Fingerprint == l.Fingerprint }); same >= 0 {
			old := &t.limits[unclaimed[same]]
			l.FirstSet, l.SetCount, l.FirstWord = old.FirstSet, old.SetCount, old.FirstWord
			e.rule.Limits[i], e.kept = unclaimed[same], e.kept|1<<i
			unclaimed = slices.Delete(unclaimed, same, same+1)
		} else {
			l.FirstSet, l.FirstWord = p.sets.take(l.SetCount), p.cells.take(cellWords(&l))
			e.rule.Limits[i] = uint16(p.limits.take(1))
		}
		e.limits = append(e.limits, l)
	}
	if r.Protocol == policy.HTTP {
		var h *httpRule
		h, e.rule.Http = compileHTTP(r)
		p.http[e.rule.Http] = h
	}
	return e
}

// sizes returns the sizes of the maps that the plan does not fit in. Growing one means verifying the
// programs again, so each gets room for the reloads to come.
func (p *plan) sizes(t *tables) map[string]uint32 {
	sizes := map[string]uint32{}
	want := func(name string, need, spare uint64) {
		if need > t.size(name) {
			sizes[name] = uint32(need + spare)
		}
	}
	const few = 64
	slots := p.slots.end
	want(gen.MeshdMapMeshdRules, 2*slots, slots/2+2*few)
	want(gen.MeshdMapMeshdCounters, slots, slots/4+few)
	want(gen.MeshdMapMeshdLimits, p.limits.end, p.limits.end+few)
	want(gen.MeshdMapMeshdKeys, p.sets.end, p.sets.end/4+few)
	want(gen.MeshdMapMeshdCells, p.cells.end, p.cells.end/4+few)
	nodes, edges := 2*uint64(len(p.match.Nodes)), 2*uint64(len(p.match.Edges))
	want(gen.MeshdMapMeshdNodes, nodes, nodes/2+1<<10)
	want(gen.MeshdMapMeshdEdges, edges, edges/2+1<<15)
	if len(p.http) > 0 {
		want(gen.MeshdMapMeshdHttp, 2*policy.MaxRules, 0)
		want(gen.MeshdMapMeshdAnswers, 2*policy.MaxRules*uint64(len(answerStatuses)), 0)
	}
	for _, e := range p.entries {
		if slices.ContainsFunc(e.limits, func(l gen.MeshdLimit) bool { return l.MaxWait > 0 && !l.Shadow }) {
			want(gen.MeshdMapMeshdTickets, maxHeldFrames, 0)
			want(gen.MeshdMapMeshdTails, maxHeldFrames, 0)
		}
		if !e.rule.Tracked {
			continue
		}
		want(gen.MeshdMapMeshdDurations, slots, slots/4+few)
		want(gen.MeshdMapMeshdConns, maxConnections, 0)
		want(gen.MeshdMapMeshdOutcomes, maxEndpoints, 0)
		if e.rule.HasBreaker {
			want(gen.MeshdMapMeshdVerdicts, maxEndpoints+policy.MaxRules, 0)
		}
		if e.rule.Inbound {
			want(gen.MeshdMapMeshdOpenings, maxHandshakes, 0)
		}
		if e.rule.Bulkhead.Per != gen.MeshdPerPER_TOTAL {
			want(gen.MeshdMapMeshdSlots, maxConnections, 0)
		}
	}
	return sizes
}
