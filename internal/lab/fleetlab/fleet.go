// Package fleetlab runs real agents, each in a namespace of its own, that share one limit through
// a real redis-server.
package fleetlab

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/lab/redislab"
)

const (
	// Limit is the datagrams a second that the whole fleet admits.
	Limit = 1000
	// Password is the server's. The agents get it from their environment.
	Password = "correct-horse"

	bridge        = "hub"
	serverAddress = "10.0.0.1"
)

// Each host's traffic stays on its loopback device, and so goes on while the host is cut off.
var config = fmt.Sprintf(`
interfaces: [lo]
cluster: {name: lab}
rules:
  - name: quota
    protocol: udp
    inbound: {port: %d}
    limits:
      - {scope: cluster, token_bucket: {rate: %d/s}}
  - name: database
    outbound: {to: "%s"}
    breaker: {consecutive_failures: 5}
`, servicePort, Limit, Database)

// Database is an endpoint that has a breaker on each host, under the rule "database".
const Database = "127.0.0.1:5432"

// Fleet is some hosts and their server, on one bridge.
type Fleet struct {
	Server *redislab.Server
	Hosts  []*Host

	hub       *lab.Namespace
	resources []io.Closer
}

// Start returns a fleet whose agents are running and whose hosts are offered nothing yet.
func Start(ctx context.Context, binary string, hosts int) (*Fleet, error) {
	f := &Fleet{}
	if err := f.start(ctx, binary, hosts); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func (f *Fleet) start(ctx context.Context, binary string, hosts int) (err error) {
	if f.hub, err = lab.NewNamespace(); err != nil {
		return err
	}
	f.resources = append(f.resources, f.hub)
	ports := make([]string, hosts)
	for i := range ports {
		ports[i] = fmt.Sprint("port", i)
		if err := f.addHost(binary, ports[i], fmt.Sprintf("10.0.0.%d/24", 10+i)); err != nil {
			return err
		}
	}
	err = lab.Bridge(lab.End{Namespace: f.hub, Name: bridge, Addresses: []string{serverAddress + "/24"}}, ports...)
	if err != nil {
		return err
	}
	if f.Server, err = redislab.Start(ctx, f.hub, Password); err != nil {
		return err
	}
	for _, h := range f.Hosts {
		if err := h.Start(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (f *Fleet) addHost(binary, port, address string) error {
	n, err := lab.NewNamespace()
	if err != nil {
		return err
	}
	f.resources = append(f.resources, n)
	err = lab.Veth(lab.End{Namespace: f.hub, Name: port}, lab.End{Namespace: n, Name: lab.Device, Addresses: []string{address}})
	if err != nil {
		return err
	}
	daemon, err := lab.NewDaemon(n, binary, config)
	if err != nil {
		return err
	}
	f.resources = append(f.resources, daemon)
	daemon.Env = append(daemon.Env, "MESHD_CLUSTER_URL=redis://:"+Password+"@"+serverAddress)
	traffic, err := startTraffic(n)
	if err != nil {
		return err
	}
	f.resources = append(f.resources, traffic)
	f.Hosts = append(f.Hosts, &Host{Daemon: daemon, hub: f.hub, port: port, traffic: traffic})
	return nil
}

// Offer sets the datagrams a second that each host is offered.
func (f *Fleet) Offer(rates ...int64) {
	for i, rate := range rates {
		f.Hosts[i].traffic.rate.Store(rate)
	}
}

// Admitted returns how many datagrams have reached the hosts' services.
func (f *Fleet) Admitted() (total uint64) {
	for _, h := range f.Hosts {
		total += h.traffic.received.Load()
	}
	return total
}

// Rate waits for the span and returns the datagrams a second that the fleet admitted in it.
func (f *Fleet) Rate(span time.Duration) float64 {
	start, before := time.Now(), f.Admitted()
	time.Sleep(span)
	return float64(f.Admitted()-before) / time.Since(start).Seconds()
}

// Close ends the traffic, the agents and the server.
func (f *Fleet) Close() {
	if f.Server != nil {
		f.Server.Close()
	}
	for _, r := range slices.Backward(f.resources) {
		r.Close()
	}
}
