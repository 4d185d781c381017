package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/meshd/meshd/internal/lab"
)

const (
	loss       = 0.02
	reordering = 0.02
	mtu        = 1500
)

// agent is a daemon and the services that it guards.
type agent struct {
	*lab.Daemon
	name     string
	services []*service
	version  int // of its config
	usage    []usage
}

// site is a client and a server on a lossy link, each with an agent, and a third host that floods the
// server over a link of its own. All of it ends with the process.
type site struct {
	*lab.Pair
	agents   [2]*agent
	services []*service
	flood    *flood
}

func newSite(ctx context.Context, binary string, seed uint64) (*site, error) {
	pair, err := lab.NewPair(lab.Lossy(lab.Impairment{Loss: loss, Reorder: reordering, Seed: seed}))
	if err != nil {
		return nil, err
	}
	client, server := &agent{name: "client"}, &agent{name: "server"}
	s := &site{Pair: pair, agents: [2]*agent{client, server}}
	for _, b := range blueprints {
		svc, guard := &service{blueprint: b, from: s.Client, at: s.Server}, client
		svc.books.meter.allowance = b.limit.allowance
		switch b.placement {
		case inbound:
			guard = server
		case loopback:
			svc.at = s.Client
		}
		if err := svc.listen(); err != nil {
			return nil, fmt.Errorf("start %s: %w", b.name, err)
		}
		s.services, guard.services = append(s.services, svc), append(guard.services, svc)
	}
	if s.flood, err = newFlood(s.Server); err != nil {
		return nil, err
	}
	return s, errors.Join(client.start(ctx, s.Client, binary), server.start(ctx, s.Server, binary))
}

func (a *agent) start(ctx context.Context, n *lab.Namespace, binary string) (err error) {
	if err := n.Sysctl("net.ipv6.conf.all.keep_addr_on_down", "1"); err != nil {
		return err
	}
	if a.Daemon, err = lab.NewDaemon(n, binary, configOf(a.services, a.version)); err != nil {
		return err
	}
	return a.Start(ctx)
}
