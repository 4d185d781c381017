package cluster

import "time"

// account is what a host knows of one limit.
type account struct {
	Limit
	demand meter

	hosts     int     // how many were last known to share it
	fleetRate float64 // the lowest rate that any of them had
	share     float64 // of fleetRate

	enforced time.Time // when the Plane was told of the present share; zero if it has not been
}

func newAccount(l Limit, hosts int) *account {
	a := &account{Limit: l, hosts: hosts, fleetRate: l.Rate}
	a.fallBack()
	return a
}

// reconfigure follows a reload, which may have reset the limit in the Plane.
func (a *account) reconfigure(l Limit) {
	if l.Rate != a.Rate {
		a.Rate, a.fleetRate = l.Rate, l.Rate
	}
	a.enforced = time.Time{}
}

func (a *account) observe(now time.Time, offered uint64) {
	enough := float64(evidence)
	if a.Unit == "bytes" {
		enough *= packetSize
	}
	a.demand.observe(now, offered, enough, a.fleetRate/float64(a.hosts))
}

func (a *account) ask() ask {
	r := ask{Limit: a.key(), Rate: a.Rate, Held: a.share, Hosts: a.hosts}
	if a.demand.measured {
		r.Demand = new(a.demand.rate())
	}
	return r
}

func (a *account) accept(g grant, relearning bool) {
	if relearning {
		// The host with the lowest rate may be among those that are missing.
		g.FleetRate = min(g.FleetRate, a.fleetRate)
	}
	a.hosts = g.Hosts
	a.set(g.Share, g.FleetRate)
}

// fallBack takes an even share.
func (a *account) fallBack() { a.set(1/float64(a.hosts), a.fleetRate) }

func (a *account) set(share, fleetRate float64) {
	if share != a.share || fleetRate != a.fleetRate {
		a.share, a.fleetRate, a.enforced = share, fleetRate, time.Time{}
	}
}

// localShare is the share as a part of this host's own rate, which is what the Plane scales.
func (a *account) localShare() float64 { return a.share * (a.fleetRate / a.Rate) }

func (a *account) status() Share {
	return Share{
		Rule: a.ID.Rule, Index: a.ID.Index, Unit: a.Unit,
		Rate: a.Rate, FleetRate: a.fleetRate, Demand: a.demand.rate(), Share: a.share,
	}
}
