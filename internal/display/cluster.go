package display

import (
	"fmt"

	"github.com/meshd/meshd/internal/cluster"
)

const maxHosts = 50

func clusterSummary(c *cluster.Status) string {
	return fmt.Sprintf("Fleet %s on %s: %s, %s", c.Name, c.Server, c.State, Count(c.Hosts, "hosts"))
}

// limitName names a limit as the config does.
func limitName(s cluster.Share) string { return fmt.Sprintf("%s[%d]", s.Rule, s.Index) }

func shares(c *cluster.Status) *table {
	t := newTable("Shared limits", "LIMIT", "UNIT", ">FLEET RATE", ">DEMAND HERE", ">SHARE", ">RATE HERE", "NOTE")
	for _, s := range c.Limits {
		var note string
		if s.FleetRate < s.Rate {
			note = "this host's config says " + rate(s.Rate) + "; the lowest holds"
		}
		t.addWeighted(weigh(note != ""), uint64(s.Demand),
			limitName(s), s.Unit, rate(s.FleetRate), rate(s.Demand), percent(s.Share), rate(s.Share*s.FleetRate), note)
	}
	return t
}

func fleet(f *cluster.Fleet, self *cluster.Status) *table {
	t := newTable("Hosts", "HOST", ">HEARD", "SHARES", "SEES AS OPEN")
	for _, host := range f.Hosts {
		var shares, open []string
		var demand float64
		for _, s := range host.Limits {
			shares = append(shares, limitName(s)+" "+percent(s.Share))
			demand += s.Demand
		}
		for _, e := range host.Open {
			open = append(open, e.Rule+" "+e.Address)
		}
		name, trouble := host.ID, uint64(len(open))
		if self != nil && host.ID == self.Host {
			name, trouble = name+" (this one)", ^uint64(0)
		}
		t.addWeighted(trouble, uint64(demand), name, span(host.Age)+" ago", Some(shares, 3), someOf(open, 3, len(open)+host.MoreOpen))
	}
	return t
}
