package control

import (
	"net/netip"
	"time"
)

// The requests that a Server answers.
const (
	pathPing    = "/v1/ping"
	pathStatus  = "/v1/status"
	pathFleet   = "/v1/fleet"
	pathEvents  = "/v1/events"
	pathReload  = "/v1/reload"
	pathBreaker = "/v1/breaker"
)

// heartbeat is how often an event stream carries an empty line, so that a quiet daemon can be told
// from a frozen one.
const heartbeat = time.Second

// Error is the daemon's reason for not doing what was asked.
type Error struct {
	Message string `json:"error"`   // one line for each problem
	Invalid bool   `json:"invalid"` // the request or the config is at fault, not the daemon
}

// Error returns the message.
func (e *Error) Error() string { return e.Message }

type reloadReply struct {
	Rules int `json:"rules"`
}

type breakerRequest struct {
	Rule     string         `json:"rule"`
	Endpoint netip.AddrPort `json:"endpoint,omitzero"`
	To       Force          `json:"to"`
}
