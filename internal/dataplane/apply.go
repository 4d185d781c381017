package dataplane

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf"

	"github.com/meshd/meshd/gen"
	"github.com/meshd/meshd/pkg/policy"
)

// packetGrace is far longer than any packet takes. Only so long after a flip are the tables of the
// generation before written again.
const packetGrace = 20 * time.Millisecond

// youth is how long a new rule takes the inbound connections that it has not seen for older than itself.
const youth = 5 * time.Minute

// Host says what the rules' defaults and names stand for.
type Host struct {
	Own   []netip.Prefix
	Names map[string][]netip.Addr
	// FirstShare is this host's part of each cluster limit that is new. 0 means all of it.
	FirstShare float64
}

// Apply puts rules in force, all at once or not at all. A rule whose identity is the same keeps its
// counts and connections, and each of its limits that is unchanged keeps its keys.
func (p *Plane) Apply(rules []policy.Rule, host Host) error {
	p.changing.Lock()
	defer p.changing.Unlock()
	if p.outdated {
		if err := p.load(nil); err != nil {
			return err
		}
	}
	next, err := makePlan(p.tables, rules, host)
	if err != nil {
		return err
	}
	if sizes := next.sizes(p.tables); p.tables == nil || len(sizes) > 0 {
		if err := p.load(sizes); err != nil {
			return err
		}
	}

	time.Sleep(time.Until(p.flipped.Add(packetGrace)))
	if err := next.write(p.tables, cmp.Or(host.FirstShare, 1), p.now(p.tables)); err != nil {
		return fmt.Errorf("write the rules: %w", err)
	}
	roster := next.roster(rules, host)
	p.roster.Store(roster)
	if next.flip(p.tables.state); len(next.present) > 0 {
		p.flipped = time.Now()
	}
	// What this leaves behind is never read again, and the next call removes it.
	_ = p.tables.forgetRemoved(roster)
	return nil
}

// write fills in the generation that no packet reads.
func (p *plan) write(t *tables, share float64, now uint64) error {
	if t.state.Stamp == 0 { // It is set last, so an agent killed in between leaves nothing half made.
		var stamp uint16
		_, _ = rand.Read(bytesOf(&t.state.Seeds))
		_, _ = rand.Read(bytesOf(&stamp))
		// The stamps stay clear of 0, which every packet starts with, and of tc's own small numbers.
		t.state.Stamp = stamp/2 + 1<<13
	}
	if err := t.writeHTTP(p.http, p.presentHTTP); err != nil {
		return err
	}
	for index := int(p.generation); index < len(t.rules); index += 2 {
		t.rules[index].Id = 0
	}
	used := t.state.LastRuleId > 0
	t.state.LastRuleId = p.lastID
	for _, e := range p.entries {
		if err := e.write(t, share, now, used); err != nil {
			return err
		}
	}

	const ports = 1 << 16
	for i := range 2 * ports { // by direction and port
		udp := i/ports*2*ports + i%ports
		t.ports[int(p.generation)*2*ports+i] = gen.MeshdPort{Udp: p.match.Ports[udp], Tcp: p.match.Ports[udp+ports]}
	}
	for i, node := range p.match.Nodes {
		t.nodes[2*i+int(p.generation)] = node
	}
	for i, edge := range p.match.Edges {
		t.edges[2*i+int(p.generation)].value = edge
	}
	t.state.Own[p.generation] = p.match.Own
	return nil
}

// write stores a rule and its new limits. In tables that have been used, it clears their places.
func (e *entry) write(t *tables, share float64, now uint64, used bool) error {
	t.rules[e.rule.Index] = e.rule
	for i, l := range e.limits {
		if e.kept>>i&1 != 0 {
			continue
		}
		if l.Shared {
			l.Cost = costAt(&l, share)
		}
		t.limits[e.rule.Limits[i]] = l
		if used { // The kernel clears a key's cells when it first meets the key.
			clear(t.keys[l.FirstSet:][:l.SetCount])
		}
	}
	if !e.fresh {
		return nil
	}
	slot := uint32(e.rule.Slot)
	t.gauges[slot] = gen.MeshdGauges{RuleId: uint64(e.rule.Id), YoungUntil: now + uint64(youth)}
	if !used {
		return nil
	}
	err := t.MeshdCounters.Put(slot, make([]gen.MeshdCounters, ebpf.MustPossibleCPU()))
	if e.rule.Tracked {
		err = errors.Join(err, t.MeshdDurations.Put(slot, make([]gen.MeshdDurations, ebpf.MustPossibleCPU())))
	}
	return err
}

func (p *plan) flip(state *gen.MeshdState) {
	tracking := slices.ContainsFunc(p.entries, func(e *entry) bool { return e.rule.Tracked })
	state.Tracking = state.Tracking || tracking
	atomic.StoreUint32(&state.Generation, p.generation)
	state.Tracking = tracking
	state.GuardsInbound = slices.ContainsFunc(p.entries, func(e *entry) bool { return e.rule.Inbound && !e.rule.Shadow })
}

func (p *plan) roster(rules []policy.Rule, host Host) *roster {
	r := &roster{
		rules:  p.entries,
		byName: make(map[string]*entry, len(rules)), byID: make(map[uint32]*entry, len(rules)),
	}
	for i, e := range p.entries {
		r.byName[e.name], r.byID[e.rule.Id] = e, e
		if e.rule.Inbound || e.rule.Shadow || !e.rule.Tracked {
			continue
		}
		for _, target := range rules[i].Outbound.To {
			if target.Host == "" {
				r.guarded = append(r.guarded, target.Prefix)
			}
			for _, addr := range host.Names[target.Host] {
				r.guarded = append(r.guarded, netip.PrefixFrom(addr, addr.BitLen()))
			}
		}
	}
	return r
}

// Guards reports whether some enforcing rule follows the calls that leave for an address.
func (p *Plane) Guards(addr netip.Addr) bool {
	return slices.ContainsFunc(p.roster.Load().guarded, func(prefix netip.Prefix) bool { return prefix.Contains(addr) })
}

// forgetRemoved deletes what the hash maps hold of rules and breakers that are gone. Connections end by
// their own timers, which give back their slots only while some rule is tracked.
func (t *tables) forgetRemoved(r *roster) error {
	err := errors.Join(
		removeWhere[gen.MeshdEndpointKey, gen.MeshdOutcomes](t.MeshdOutcomes, func(key gen.MeshdEndpointKey) bool {
			return r.byID[key.RuleId] == nil
		}),
		removeWhere[gen.MeshdEndpointKey, gen.MeshdVerdict](t.MeshdVerdicts, func(key gen.MeshdEndpointKey) bool {
			return r.byID[key.RuleId] == nil || !r.byID[key.RuleId].rule.HasBreaker
		}),
	)
	if !t.state.Tracking {
		err = errors.Join(err, removeWhere[uint64, uint64](t.MeshdSlots, func(uint64) bool { return true }))
	}
	return err
}
