package dataplane

import (
	"fmt"
	"sync/atomic"

	"github.com/cilium/ebpf"

	"github.com/meshd/meshd/gen"
)

// totalTag is the key of a limit that has only one. It lives in the first way of the limit's set.
const totalTag = 1

// Demand returns, for each limit of cluster scope, the units that have been offered to it so far.
// It is called several times a second, so it reads the counters of no other rule.
func (p *Plane) Demand() (map[SharedLimit]uint64, error) {
	roster, demand := p.roster.Load(), map[SharedLimit]uint64{}
	cpus := make([]gen.MeshdCounters, ebpf.MustPossibleCPU())
	return demand, p.use(func(t *tables) error {
		for _, e := range roster.rules {
			for i := range e.limits {
				if !e.limits[i].Shared {
					continue
				}
				if err := t.MeshdCounters.Lookup(uint32(e.rule.Slot), cpus); err != nil {
					return err
				}
				var offered uint64
				for cpu := range cpus {
					offered += cpus[cpu].Offered[i]
				}
				demand[SharedLimit{e.name, i}] = offered
			}
		}
		return nil
	})
}

// costAt returns the cost at a share of the full rate. 0 admits nothing.
func costAt(full *gen.MeshdLimit, share float64) uint64 {
	if share <= 0 {
		return 0
	}
	most := uint64(longestSpan / mostPacketsCharged)
	if full.Unit == gen.MeshdUnitUNIT_BYTES {
		most = 2 * mostByteCost
	}
	if cost := float64(full.Cost) / share; cost <= float64(max(most, full.Cost)) {
		return uint64(cost)
	}
	return 0 // too small a share to express
}

// SetShare scales a cluster limit's rate and capacity to this host's share. The bucket keeps the units
// that it has or owes, so moving shares about mints none.
func (p *Plane) SetShare(id SharedLimit, share float64) error {
	p.changing.Lock()
	defer p.changing.Unlock()
	e := p.roster.Load().byName[id.Rule]
	if e == nil || id.Index >= len(e.limits) || !e.limits[id.Index].Shared {
		return fmt.Errorf("rule %q has no cluster limit in place %d", id.Rule, id.Index+1)
	}
	return p.use(func(t *tables) error {
		now, err := p.readClocks(t)
		if err != nil {
			return err
		}
		l := &t.limits[e.rule.Limits[id.Index]]
		cost := costAt(&e.limits[id.Index], share)
		before := atomic.SwapUint64(&l.Cost, cost)
		// Also at an unchanged share, since a word that lay idle for months would pass for a debt.
		key, moment := &t.keys[l.FirstSet].Keys[0], now.moment(l)
		for {
			word, balance := atomic.LoadUint64(&key.Word), 0.0
			if before != 0 {
				balance = float64(l.Burst) / float64(before)
				if word != 0 {
					balance -= float64(debtOf(l, word, moment)) / float64(before)
				}
			}
			debt := min(max(float64(l.Burst)-balance*float64(cost), 0), longestSpan/2)
			if atomic.CompareAndSwapUint64(&key.Word, word, moment+uint64(debt)) {
				atomic.StoreUint64(&key.Tag, totalTag)
				return nil
			}
		}
	})
}
