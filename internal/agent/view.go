package agent

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	"github.com/meshd/meshd/internal/cluster"
	"github.com/meshd/meshd/internal/control"
	"github.com/meshd/meshd/internal/report"
)

var errStopping = errors.New("the daemon is stopping")

// view is what the main loop last published, so that readers never wait for it.
type view struct {
	snapshot report.Snapshot // without what is read from the kernel
	ready    bool
}

func (a *agent) publish() {
	v := &view{snapshot: report.Snapshot{
		Version: a.Version, Started: a.started, ConfigFile: a.ConfigFile,
		Reloads: a.reloads, Interfaces: a.interfaces, Rules: a.policy.Rules,
	}}
	for name, addrs := range a.host.Names {
		if len(addrs) == 0 {
			v.snapshot.Unresolved = append(v.snapshot.Unresolved, name)
		}
	}
	slices.Sort(v.snapshot.Unresolved)
	v.ready = a.behind == nil && len(v.snapshot.Unresolved) == 0

	if before := a.view.Swap(v); v.ready && (before == nil || !before.ready) {
		a.Log.Info("ready")
	}
}

// Ready implements metrics.Source.
func (a *agent) Ready() bool { return a.view.Load().ready }

// Snapshot implements control.Daemon and metrics.Source.
func (a *agent) Snapshot() (report.Snapshot, error) {
	s := a.view.Load().snapshot
	if f := a.fleet.Load(); f != nil {
		s.Cluster = new(f.member.Status())
	}
	var err error
	if s.Stats, err = a.plane.Stats(); err != nil {
		return s, err
	}
	err = a.breakers.describe(&s)
	return s, err
}

// Reload implements control.Daemon.
func (a *agent) Reload() (int, error) {
	reply := make(chan reloadResult, 1)
	select {
	case a.reloadRequests <- reply:
		result := <-reply
		return result.rules, result.err
	case <-a.stopping:
		return 0, errStopping
	}
}

// ForceBreaker implements control.Daemon.
func (a *agent) ForceBreaker(rule string, endpoint netip.AddrPort, to control.Force) error {
	return a.breakers.force(rule, endpoint, to)
}

// Fleet implements control.Daemon.
func (a *agent) Fleet(ctx context.Context) (cluster.Fleet, error) {
	f := a.fleet.Load()
	if f == nil {
		return cluster.Fleet{}, errors.New("this host has left its fleet")
	}
	return f.member.Fleet(ctx)
}
