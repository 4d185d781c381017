package dataplane

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"net/netip"
	"time"

	"github.com/cilium/ebpf"

	"github.com/meshd/meshd/gen"
)

// VerdictGrace is how long past its Until the kernel enforces a verdict, so that a dead agent leaves
// nothing open.
const VerdictGrace = 4 * time.Second

// addrPort reads an address in mapped form, and a port in network order.
func addrPort(address gen.MeshdAddress, port uint16) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom16(address.Bytes).Unmap(), bits.ReverseBytes16(port))
}

func (r *roster) keyOf(id EndpointID) (gen.MeshdEndpointKey, error) {
	e := r.byName[id.Rule]
	if e == nil {
		return gen.MeshdEndpointKey{}, fmt.Errorf("no rule is named %q", id.Rule)
	}
	address := gen.MeshdAddress{Bytes: id.Addr.Addr().As16()}
	return gen.MeshdEndpointKey{Address: address, RuleId: e.rule.Id, Port: bits.ReverseBytes16(id.Addr.Port())}, nil
}

// idOf fails for the key of a rule that is gone.
func (r *roster) idOf(key gen.MeshdEndpointKey) (EndpointID, bool) {
	e := r.byID[key.RuleId]
	switch {
	case e == nil:
		return EndpointID{}, false
	case key == gen.MeshdEndpointKey{RuleId: key.RuleId}:
		return EndpointID{Rule: e.name}, true
	}
	return EndpointID{e.name, addrPort(key.Address, key.Port)}, true
}

func (p *Plane) useEndpoint(id EndpointID, f func(*tables, gen.MeshdEndpointKey) error) error {
	key, err := p.roster.Load().keyOf(id)
	if err != nil {
		return err
	}
	return p.use(func(t *tables) error { return f(t, key) })
}

func endpointOf(id EndpointID, o *gen.MeshdOutcomes) Endpoint {
	return Endpoint{
		ID: id, Calls: o.Calls, Successes: o.Successes, Failures: o.Failures, Slow: o.Slow,
		Streak: uint32(o.LongestStreak), StreakGeneration: uint32(o.LongestStreak >> 32),
	}
}

// Endpoints returns the counts of every endpoint that has been called, in no order.
func (p *Plane) Endpoints() (endpoints []Endpoint, err error) {
	roster := p.roster.Load()
	const newcomers = 64
	endpoints = make([]Endpoint, 0, p.endpointCount.Load()+newcomers)
	err = p.use(func(t *tables) error {
		return eachEntry(t.MeshdOutcomes, func(key gen.MeshdEndpointKey, o *gen.MeshdOutcomes) {
			if id, ok := roster.idOf(key); ok {
				endpoints = append(endpoints, endpointOf(id, o))
			}
		})
	})
	p.endpointCount.Store(int64(len(endpoints)))
	return endpoints, err
}

// Endpoint returns one endpoint's counts, which are zero if it has not been called.
func (p *Plane) Endpoint(id EndpointID) (Endpoint, error) {
	var o gen.MeshdOutcomes
	err := p.useEndpoint(id, func(t *tables, key gen.MeshdEndpointKey) error { return t.MeshdOutcomes.Lookup(&key, &o) })
	if errors.Is(err, ebpf.ErrKeyNotExist) {
		err = nil
	}
	return endpointOf(id, &o), err
}

// Forget removes an endpoint's counts and its verdict.
func (p *Plane) Forget(id EndpointID) error {
	return errors.Join(p.ClearVerdict(id), p.useEndpoint(id, func(t *tables, key gen.MeshdEndpointKey) error {
		_, err := remove(t.MeshdOutcomes, key)
		return err
	}))
}

// SetVerdict puts a verdict in force.
func (p *Plane) SetVerdict(id EndpointID, v Verdict) error {
	stored := gen.MeshdVerdict{
		Gate: gen.MeshdGate(v.Gate), Generation: v.Generation, Probes: v.Probes, Forced: v.Forced,
		OpenFor: uint64(v.OpenFor), LapsesAt: math.MaxUint64,
	}
	if !v.Forced && v.Gate != GateClosed {
		stored.LapsesAt = uint64(max(int64(monotonic())+int64(time.Until(v.Until)+VerdictGrace), 0))
	}
	return p.useEndpoint(id, func(t *tables, key gen.MeshdEndpointKey) error { return t.MeshdVerdicts.Put(&key, &stored) })
}

// ClearVerdict removes a verdict.
func (p *Plane) ClearVerdict(id EndpointID) error {
	return p.useEndpoint(id, func(t *tables, key gen.MeshdEndpointKey) error {
		_, err := remove(t.MeshdVerdicts, key)
		return err
	})
}

// Verdicts returns every verdict in the kernel, the lapsed ones too.
func (p *Plane) Verdicts() (map[EndpointID]Verdict, error) {
	roster, verdicts := p.roster.Load(), map[EndpointID]Verdict{}
	boot := time.Now().Add(-time.Duration(monotonic()))
	return verdicts, p.use(func(t *tables) error {
		return eachEntry(t.MeshdVerdicts, func(key gen.MeshdEndpointKey, stored *gen.MeshdVerdict) {
			v := Verdict{
				Gate: Gate(stored.Gate), Generation: stored.Generation, Probes: stored.Probes, Forced: stored.Forced,
				OpenFor: time.Duration(stored.OpenFor),
			}
			if stored.LapsesAt != math.MaxUint64 {
				v.Until = boot.Add(time.Duration(stored.LapsesAt) - VerdictGrace)
			}
			if id, ok := roster.idOf(key); ok {
				verdicts[id] = v
			}
		})
	})
}
