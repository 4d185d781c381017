// Package control is how commands talk to a running daemon: JSON over HTTP on a unix socket that
// only the daemon's user can open.
package control

import (
	"context"
	"net/netip"

	"github.com/meshd/meshd/internal/cluster"
	"github.com/meshd/meshd/internal/report"
)

// Daemon is what a Server needs of the agent. Its methods are called concurrently.
type Daemon interface {
	// Snapshot reads the daemon's state.
	Snapshot() (report.Snapshot, error)
	// Reload reads the config again and returns how many rules are then in force. A bad config is
	// reported as policy.Errors.
	Reload() (rules int, err error)
	// ForceBreaker sets the breaker of one endpoint of a rule or, given the zero endpoint, of all.
	// The Server has already checked that the rule exists and has a breaker.
	ForceBreaker(rule string, endpoint netip.AddrPort, to Force) error
	// Fleet asks the cluster's server about all hosts. It is called only if the Snapshot has a Cluster.
	Fleet(ctx context.Context) (cluster.Fleet, error)
}

// Force is an operator's order to a breaker.
type Force string

// The orders.
const (
	ForceOpen   Force = "open"
	ForceClosed Force = "close"
	ForceAuto   Force = "auto" // back to the state machine
)
