// Package cluster shares token buckets among the hosts of a fleet, through a Redis or Valkey server.
// No packet waits on the server: each host enforces a share of every limit by itself, and a few
// times a second tells the server its demand and learns its next share.
package cluster

import (
	"log/slog"
	"strconv"
)

// LimitID names a shared limit by its place in its rule. Hosts share the limits whose ID and unit agree.
type LimitID struct {
	Rule  string
	Index int
}

// Limit is a token bucket that holds across the fleet.
type Limit struct {
	ID   LimitID
	Unit string
	Rate float64 // units a second, for the whole fleet
}

// key is the limit's name on the server. The rule comes last because it may hold any character.
func (l Limit) key() string {
	return strconv.Itoa(l.ID.Index) + ":" + l.Unit + ":" + l.ID.Rule
}

// Plane enforces this host's shares.
type Plane interface {
	// Demand returns the units offered to each limit so far, admitted or not.
	Demand() (map[LimitID]uint64, error)
	// SetShare makes a limit run at that part, from 0 to 1, of its rate and capacity.
	SetShare(id LimitID, share float64) error
}

// Options configures a Member.
type Options struct {
	URL           string // redis://, rediss:// or unix://; may hold a password
	Name          string // the fleet's
	ExpectedHosts int    // the fleet's size until the server has told it; 0 means 1
	Host          string // this agent's identity: see HostID
	Plane         Plane

	// OpenEndpoints lists the endpoints whose breaker is open here. It is called a few times a
	// second, and may be nil.
	OpenEndpoints func() []Endpoint
	// StateFile, if set, keeps the fleet's last known size for the next agent.
	StateFile string
	// Log may be nil.
	Log *slog.Logger
}
