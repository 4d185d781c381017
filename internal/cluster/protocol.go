package cluster

import (
	"errors"
	"time"
)

// These mirror exchange.lua.
const (
	whole       = 1e9 // the parts in which the server keeps shares
	minInterval = 200 * time.Millisecond
	maxInterval = 30 * time.Second
)

// maxHosts bounds any size of fleet that is read from outside.
const maxHosts = 1_000_000

var errBadAnswer = errors.New("the server's answer makes no sense")

// request is what a host tells the server in one exchange.
type request struct {
	Host   string `json:"host"`
	Leave  bool   `json:"leave,omitempty"`
	Hosts  int    `json:"hosts"`  // the fleet's last known size
	Report string `json:"report"` // an encoded report, which the server only stores
	Asks   []ask  `json:"asks"`
}

// ask is a request's part for one limit.
type ask struct {
	Limit  string   `json:"limit"`
	Rate   float64  `json:"rate,string"`
	Demand *float64 `json:"demand,omitempty"` // nil until it has been measured
	Held   float64  `json:"held"`             // the share in force
	Hosts  int      `json:"hosts"`            // how many were last known to share the limit
}

// answer is what the server tells a host.
type answer struct {
	Hosts      int              `json:"hosts"`
	Relearning bool             `json:"relearning"`
	IntervalMS int32            `json:"interval"`
	Grants     map[string]grant `json:"grants"`
}

// grant is an answer's part for one limit.
type grant struct {
	Share     float64 `json:"share"`
	Hosts     int     `json:"hosts"`
	FleetRate float64 `json:"fleet_rate,string"`
}

// interval is the time to the host's next exchange.
func (a answer) interval() time.Duration {
	return time.Duration(a.IntervalMS) * time.Millisecond
}

// check makes sure that nothing in the answer could lift a limit or stall the host.
func (a answer) check(asks []ask) error {
	if !plausibleSize(a.Hosts) || a.interval() < minInterval || a.interval() > maxInterval {
		return errBadAnswer
	}
	for _, ask := range asks {
		g := a.Grants[ask.Limit]
		sound := plausibleSize(g.Hosts) && g.Share >= 0 && g.Share <= 1 && g.FleetRate > 0 && g.FleetRate <= ask.Rate
		if !sound {
			return errBadAnswer
		}
	}
	return nil
}

func plausibleSize(hosts int) bool { return hosts >= 1 && hosts <= maxHosts }
