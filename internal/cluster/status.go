package cluster

import "time"

// State says where a host's shares come from.
type State string

// The states.
const (
	// StateConnecting lasts until the first exchange ends.
	StateConnecting State = "connecting"
	// StateSharing means that shares follow demand.
	StateSharing State = "sharing"
	// StateRelearning means that the server answers but has yet to hear from the whole fleet, so no
	// host gets more than an even share.
	StateRelearning State = "relearning"
	// StateAway means that the server does not answer, so the host keeps to an even share.
	StateAway State = "away"
)

// States lists every State.
var States = [...]State{StateConnecting, StateSharing, StateRelearning, StateAway}

// Status is what a host knows without asking the server. It holds no secret.
type Status struct {
	Name      string        `json:"name"`
	Server    string        `json:"server"` // the address alone
	Host      string        `json:"host"`
	State     State         `json:"state"`
	Error     string        `json:"error,omitempty"` // why the last exchange failed
	Hosts     int           `json:"hosts"`           // last known, or expected
	LastSync  time.Time     `json:"last_sync,omitzero"`
	RoundTrip time.Duration `json:"round_trip_ns"` // of the last exchange that succeeded
	Exchanges uint64        `json:"exchanges"`     // that succeeded
	Failures  uint64        `json:"failures"`
	Limits    []Share       `json:"limits"`
}

// Share is one host's part in one limit. Rates are in units a second.
type Share struct {
	Rule      string  `json:"rule"`
	Index     int     `json:"index"`
	Unit      string  `json:"unit"`
	Rate      float64 `json:"rate"`       // the limit as this host has it configured
	FleetRate float64 `json:"fleet_rate"` // the lowest that any host has, which is the one in force
	Demand    float64 `json:"demand"`
	Share     float64 `json:"share"` // of FleetRate, from 0 to 1
}

// Fleet is the server's view of all hosts. Its text is bounded and printable.
type Fleet struct {
	Name  string `json:"name"`
	Hosts []Host `json:"hosts"` // sorted by ID
}

// Host is one agent as the server last heard from it.
type Host struct {
	ID       string        `json:"id"`
	Age      time.Duration `json:"age_ns"` // since its last exchange
	Limits   []Share       `json:"limits"`
	Open     []Endpoint    `json:"open"`
	MoreOpen int           `json:"more_open,omitempty"` // open endpoints that Open had no room for
}

// Endpoint names one endpoint of one rule.
type Endpoint struct {
	Rule    string `json:"rule"`
	Address string `json:"address"`
}
