package agent

import (
	"context"
	"errors"
	"log/slog"

	"github.com/meshd/meshd/internal/cluster"
	"github.com/meshd/meshd/internal/dataplane"
	"github.com/meshd/meshd/pkg/policy"
)

// fleet is this host's membership under one cluster section. A nil fleet is a host on its own.
type fleet struct {
	config  policy.Cluster
	member  *cluster.Member
	log     *slog.Logger
	sharing *task
}

// fleetFor returns the present fleet if it suits the policy, or else one that is not yet joined.
func (a *agent) fleetFor(p *policy.Policy) (*fleet, error) {
	if p.Cluster == nil {
		return nil, nil
	}
	if f := a.fleet.Load(); f != nil && f.config == *p.Cluster {
		return f, nil
	}
	id, err := cluster.HostID(p.PinDir)
	if err != nil {
		return nil, err
	}
	member, err := cluster.New(cluster.Options{
		URL: p.Cluster.URL, Name: p.Cluster.Name, ExpectedHosts: p.Cluster.ExpectedHosts, Host: id,
		Plane: shares{a.plane}, OpenEndpoints: a.breakers.openEndpoints,
		StateFile: p.ControlSocket + ".fleet", Log: a.Log,
	})
	if err != nil {
		return nil, err
	}
	return &fleet{config: *p.Cluster, member: member, log: a.Log}, nil
}

// joinFleet shares the limits of the policy in force with f, and leaves any other fleet.
func (a *agent) joinFleet(f *fleet) {
	if old := a.fleet.Swap(f); old != f {
		old.stop(true)
	}
	if f == nil {
		return
	}
	f.member.SetLimits(sharedLimits(a.policy.Rules))
	if f.sharing == nil {
		f.sharing = startTask(f.member.Run)
	}
}

func (f *fleet) firstShare() float64 {
	if f == nil {
		return 1
	}
	return f.member.FirstShare()
}

// stop hands this host's shares back if it is leaving. If not, the data plane goes on using them.
func (f *fleet) stop(leaving bool) {
	if f == nil {
		return
	}
	f.sharing.stop()
	var err error
	if leaving {
		err = f.member.Leave(context.Background())
	}
	if err := errors.Join(err, f.member.Close()); err != nil {
		f.log.Warn("cannot take leave of the fleet; this host's shares will expire", "error", err)
	}
}

func sharedLimits(rules []policy.Rule) []cluster.Limit {
	var limits []cluster.Limit
	for i := range rules {
		for index, l := range rules[i].Limits {
			if l.Scope == policy.ScopeCluster {
				id := cluster.LimitID{Rule: rules[i].Name, Index: index}
				limits = append(limits, cluster.Limit{ID: id, Unit: string(l.Unit), Rate: l.TokenBucket.Rate.PerSecond()})
			}
		}
	}
	return limits
}

// shares is the data plane as a cluster.Plane.
type shares struct {
	plane *dataplane.Plane
}

func (s shares) Demand() (map[cluster.LimitID]uint64, error) {
	offered, err := s.plane.Demand()
	demand := make(map[cluster.LimitID]uint64, len(offered))
	for id, units := range offered {
		demand[cluster.LimitID(id)] = units
	}
	return demand, err
}

func (s shares) SetShare(id cluster.LimitID, share float64) error {
	return s.plane.SetShare(dataplane.SharedLimit(id), share)
}
