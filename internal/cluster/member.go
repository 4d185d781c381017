package cluster

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

const (
	// exchangeTimeout is how long a host goes on using its grant while it waits for the next one.
	exchangeTimeout = time.Second
	// reconnectTimeout leaves time for a handshake. The host is at an even share meanwhile.
	reconnectTimeout = 2 * time.Second
)

// Member is one host's part in a fleet. Its methods are goroutine safe, and it holds no lock
// while it calls the Plane or OpenEndpoints.
type Member struct {
	options Options
	server  *server
	log     *slog.Logger
	changed chan struct{} // SetLimits was called

	// These belong to Run.
	accounts []*account
	interval time.Duration
	saved    int    // the size in StateFile
	trouble  string // the last error from the Plane

	mu     sync.Mutex
	limits []Limit
	status Status
}

// New returns a Member that has not yet reached for the server.
func New(o Options) (*Member, error) {
	server, err := newServer(o.URL, o.Name)
	if err != nil {
		return nil, err
	}
	if o.Log == nil {
		o.Log = slog.New(slog.DiscardHandler)
	}
	hosts, ok := loadSize(o.StateFile, o.Name)
	if !ok {
		hosts = min(max(o.ExpectedHosts, 1), maxHosts)
	}
	return &Member{
		options:  o,
		server:   server,
		log:      o.Log.With("cluster", o.Name, "server", server.address()),
		changed:  make(chan struct{}, 1),
		interval: minInterval,
		status: Status{
			Name: o.Name, Server: server.address(), Host: o.Host,
			State: StateConnecting, Hosts: hosts, Limits: []Share{},
		},
	}, nil
}

// FirstShare is the share at which a new limit should run until the Member sets one.
func (m *Member) FirstShare() float64 { return 1 / float64(m.Status().Hosts) }

// SetLimits replaces the limits that this host shares. They must already be in the Plane.
func (m *Member) SetLimits(limits []Limit) {
	m.mu.Lock()
	m.limits = slices.Clone(limits)
	m.mu.Unlock()
	select {
	case m.changed <- struct{}{}:
	default:
	}
}

// Status returns the state after the last exchange.
func (m *Member) Status() Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	status := m.status
	status.Limits = slices.Clone(status.Limits)
	return status
}

// Run exchanges demand for shares until ctx ends. It sets no share before its first exchange has
// ended, and leaves the last ones in force, so that a handover does not disturb them.
func (m *Member) Run(ctx context.Context) {
	m.adoptLimits() // a first exchange without them would give up an earlier agent's shares
	timer := time.NewTimer(0)
	defer timer.Stop()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-m.changed:
			m.adoptLimits()
			timer.Reset(0)
		case <-timer.C:
			m.exchange(ctx, time.Now())
			// The jitter spreads out hosts that started together.
			timer.Reset(m.interval - rand.N(m.interval/10))
		}
	}
}

// Leave hands this host's shares back to the fleet. Call it after Run has returned.
func (m *Member) Leave(ctx context.Context) error {
	removeSize(m.options.StateFile)
	ctx, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	if _, err := m.server.exchange(ctx, request{Host: m.options.Host, Leave: true}); err != nil {
		return fmt.Errorf("leave the fleet at %s: %w", m.server.address(), err)
	}
	return nil
}

// Close ends the connections to the server.
func (m *Member) Close() error {
	if err := m.server.client.Close(); err != nil {
		return fmt.Errorf("close the connections to %s: %w", m.server.address(), err)
	}
	return nil
}

// adoptLimits makes the accounts match the last SetLimits.
func (m *Member) adoptLimits() {
	m.mu.Lock()
	limits, hosts := m.limits, m.status.Hosts
	m.mu.Unlock()

	known := make(map[string]*account, len(m.accounts))
	for _, a := range m.accounts {
		known[a.key()] = a
	}
	m.accounts = make([]*account, len(limits))
	for i, l := range limits {
		a := known[l.key()]
		if a == nil {
			a = newAccount(l, hosts)
		}
		a.reconfigure(l)
		m.accounts[i] = a
	}
}
