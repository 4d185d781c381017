// Package report holds what the agent knows at one moment. The control socket and the metrics
// endpoint each present it in their own way.
package report

import (
	"time"

	"github.com/meshd/meshd/internal/cluster"
	"github.com/meshd/meshd/internal/dataplane"
	"github.com/meshd/meshd/pkg/policy"
)

// Snapshot is one reading of a running daemon. Its readers never change it, so it may share
// slices that the agent no longer changes either.
type Snapshot struct {
	Version    string
	Started    time.Time
	ConfigFile string
	Reloads    Reloads
	Interfaces []Interface
	Cluster    *cluster.Status // nil on a host that is in no fleet

	Rules       []policy.Rule          // in force
	Stats       dataplane.Stats        // Stats.Rules is matched to Rules by name
	Endpoints   []Endpoint             // in any order
	Transitions map[string]Transitions // by rule
	Forced      map[string]State       // rules whose breakers are all forced, present and future
	Unresolved  []string               // DNS names in rules that have no address yet
}

// Reloads tells how the config has fared since the daemon started.
type Reloads struct {
	Succeeded, Failed uint64
	LoadedAt          time.Time // when the rules in force were read
	LastError         string    // empty unless the latest reload failed
}

// Interface is a network interface and the hooks on it. It converts from loader.Attachment.
type Interface struct {
	Name    string `json:"name"`
	Index   int    `json:"index"`
	TC      string `json:"tc"` // tcx or clsact
	XDP     bool   `json:"xdp"`
	XDPNote string `json:"xdp_note,omitempty"` // why XDP was asked for and is not in use
}

// Endpoint is an endpoint's counts and, if its rule has one, its breaker.
type Endpoint struct {
	dataplane.Endpoint
	Breaker Breaker
}

// Breaker is the state of one endpoint's breaker. The zero value is closed.
type Breaker struct {
	State  State
	Forced bool
	Cause  string    // a breaker.Cause: why it last changed
	Since  time.Time // when it last changed; zero if it never has
	Until  time.Time // when an open breaker will probe
}

// State is a breaker's position.
type State string

// The states. The empty State means Closed.
const (
	Closed   State = "closed"
	Open     State = "open"
	HalfOpen State = "half_open"
)

// Transitions counts how often a rule's breakers have entered each state.
type Transitions struct {
	Closed, Open, HalfOpen uint64
}
