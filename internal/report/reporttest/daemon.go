package reporttest

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/meshd/meshd/internal/cluster"
	"github.com/meshd/meshd/internal/control"
	"github.com/meshd/meshd/internal/report"
)

// Daemon is a control.Daemon that gives set answers. Set its fields before Serve.
type Daemon struct {
	State     report.Snapshot
	ReloadErr error
	Hosts     cluster.Fleet
	FleetErr  error

	Feed   control.Feed
	Orders chan string // receives "open rule endpoint" for each ForceBreaker
}

// Serve answers on a new socket until the test ends or stop is called.
func (d *Daemon) Serve(t *testing.T) (path string, stop func()) {
	t.Helper()
	d.Orders = make(chan string, 16)
	path = filepath.Join(SocketDir(t), "meshd.sock")
	server, err := control.Listen(path)
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- server.Serve(ctx, d, &d.Feed) }()
	t.Cleanup(func() {
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	return path, stop
}

// SocketDir returns a directory that lasts as long as the test. Its path, unlike that of t.TempDir,
// is always short enough for a socket.
func SocketDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "meshd")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

// Snapshot returns State.
func (d *Daemon) Snapshot() (report.Snapshot, error) { return d.State, nil }

// Reload returns ReloadErr.
func (d *Daemon) Reload() (int, error) { return len(d.State.Rules), d.ReloadErr }

// Fleet returns Hosts and FleetErr.
func (d *Daemon) Fleet(context.Context) (cluster.Fleet, error) { return d.Hosts, d.FleetErr }

// ForceBreaker records the order.
func (d *Daemon) ForceBreaker(rule string, endpoint netip.AddrPort, to control.Force) error {
	address, err := endpoint.MarshalText()
	d.Orders <- strings.TrimSpace(fmt.Sprintf("%s %s %s", to, rule, address))
	return err
}
