package fleetlab

import (
	"context"
	"errors"
	"fmt"

	"github.com/meshd/meshd/internal/cluster"
	"github.com/meshd/meshd/internal/control"
	"github.com/meshd/meshd/internal/lab"
)

// Host is one agent and the service that it guards.
type Host struct {
	*lab.Daemon

	hub     *lab.Namespace
	port    string
	traffic *traffic
}

// Status asks the agent about its part in the fleet.
func (h *Host) Status(ctx context.Context) (cluster.Status, error) {
	status, err := control.NewClient(h.ControlSocket).Status(ctx)
	if err != nil {
		return cluster.Status{}, err
	}
	if status.Cluster == nil {
		return cluster.Status{}, errors.New("the agent is in no fleet")
	}
	return *status.Cluster, nil
}

// Share returns the agent's share of the limit, which is 0 before its first exchange.
func (h *Host) Share(ctx context.Context) (float64, error) {
	status, err := h.Status(ctx)
	if err != nil || len(status.Limits) == 0 {
		return 0, err
	}
	return status.Limits[0].Share, nil
}

// SetReachable plugs the host into the bridge, or makes all that passes between them vanish.
func (h *Host) SetReachable(reachable bool) error {
	port, err := h.hub.Link(h.port)
	if err != nil {
		return err
	}
	master := 0
	if reachable {
		link, err := h.hub.Link(bridge)
		if err != nil {
			return err
		}
		master = link.Attrs().Index
	}
	if err := h.hub.Netlink.LinkSetMasterByIndex(port, master); err != nil {
		return fmt.Errorf("set the bridge of %s: %w", h.port, err)
	}
	return nil
}
