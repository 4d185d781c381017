package tests

import (
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/lab/labtest"
)

// network is a way for a caller to reach an endpoint.
type network struct {
	name       string
	cable      lab.Cable // nil: both are in one namespace
	host       string    // the endpoint's address
	noOffloads bool
}

var (
	ipv4      = network{name: "ipv4", cable: lab.Veth, host: lab.ServerIPv4}
	ipv6      = network{name: "ipv6", cable: lab.Veth, host: lab.ServerIPv6}
	loopback  = network{name: "loopback", host: "127.0.0.1"}
	loopback6 = network{name: "loopback6", host: "::1"}
	tun       = network{name: "tun", cable: lab.Tun, host: lab.ServerIPv4}
	tun6      = network{name: "tun6", cable: lab.Tun, host: lab.ServerIPv6}
	bare      = network{name: "no-offloads", cable: lab.Veth, host: lab.ServerIPv4, noOffloads: true}
	lossy     = network{name: "lossy", cable: lab.Lossy(lab.Impairment{Loss: 0.02, Reorder: 0.02, Seed: 1}), host: lab.ServerIPv4}
)

// direction says on whose host meshd runs: the endpoint's or the caller's.
type direction string

const (
	inbound  direction = "inbound"
	outbound direction = "outbound"
)

const firstPort = 8080

// stage is a caller, an endpoint, and the rule that names the calls between them.
type stage struct {
	*lab.Pair
	t      *testing.T
	host   string
	port   int
	rule   string
	daemon *lab.Daemon

	callerHost *lab.Namespace // the caller's own namespace, unless that is a container
}

func newStage(t *testing.T, n network) *stage {
	t.Helper()
	s := &stage{t: t, host: n.host, port: firstPort, rule: "guard"}
	if n.cable == nil {
		both := labtest.Namespace(t)
		s.Pair = &lab.Pair{Client: both, Server: both}
	} else {
		s.Pair = labtest.Pair(t, n.cable)
	}
	s.callerHost = s.Client
	if n.noOffloads {
		s.check(s.Client.SetOffloads(lab.Device, false))
		s.check(s.Server.SetOffloads(lab.Device, false))
	}
	return s
}

// guarded returns a stage on which one rule, with the given further keys, is in force.
func guarded(t *testing.T, n network, d direction, keys string) *stage {
	t.Helper()
	s := newStage(t, n)
	s.guard(d, keys)
	return s
}

func (s *stage) guard(d direction, keys string) {
	s.t.Helper()
	s.start(d, "rules:\n"+s.ruleText(d, keys))
}

func (s *stage) start(d direction, config string) {
	s.t.Helper()
	home := s.callerHost
	if d == inbound {
		home = s.Server
	}
	s.daemon = labtest.Daemon(s.t, home, config)
}

func (s *stage) ruleText(d direction, keys string) string {
	selector := fmt.Sprintf("to: %q", s.address())
	if d == inbound {
		selector = fmt.Sprintf("port: %d", s.port)
	}
	return fmt.Sprintf("  - {name: %s, %s: {%s}, %s}\n", s.rule, d, selector, keys)
}

func (s *stage) address() string { return net.JoinHostPort(s.host, strconv.Itoa(s.port)) }

// at returns the same stage with another endpoint.
func (s *stage) at(host string, port int) *stage {
	other := *s
	other.host, other.port = host, port
	return &other
}

func (s *stage) check(err error) {
	s.t.Helper()
	labtest.Check(s.t, err)
}

// scene is a subtest with a rule and a port of its own. Its name is the rule's.
type scene struct {
	name string
	keys string
	play func(*stage)
}

// perform plays the scenes side by side under one daemon, whose config begins with the settings.
func (s *stage) perform(d direction, settings string, scenes ...scene) {
	s.t.Helper()
	var config strings.Builder
	config.WriteString(settings + "\nrules:\n")
	stages := make([]*stage, len(scenes))
	for i, scene := range scenes {
		stages[i] = s.at(s.host, firstPort+i)
		stages[i].rule = scene.name
		config.WriteString(stages[i].ruleText(d, scene.keys))
	}
	s.start(d, config.String())
	var playing sync.WaitGroup
	for i, scene := range scenes {
		playing.Go(func() {
			s.t.Run(scene.name, func(t *testing.T) {
				stages[i].t, stages[i].daemon = t, s.daemon
				scene.play(stages[i])
			})
		})
	}
	playing.Wait()
}

// route is a network and the end of it that meshd guards.
type route struct {
	network   network
	direction direction
}

func routes(d direction, networks ...network) []route {
	var all []route
	for _, n := range networks {
		all = append(all, route{n, d})
	}
	return all
}

func bothWays(networks ...network) []route {
	return append(routes(inbound, networks...), routes(outbound, networks...)...)
}

// tour performs the scenes on each route, in parallel with other tests.
func tour(t *testing.T, routes []route, scenes ...scene) {
	t.Parallel()
	for _, r := range routes {
		t.Run(r.network.name+"-"+string(r.direction), func(t *testing.T) {
			t.Parallel()
			newStage(t, r.network).perform(r.direction, "", scenes...)
		})
	}
}

// allowance is a limit that admits n and, for as long as any test runs, no more.
func allowance(n int, keys ...string) string {
	bucket := fmt.Sprintf("token_bucket: {rate: 1/h, capacity: %d}", n)
	return "limits: [{" + strings.Join(append(keys, bucket), ", ") + "}]"
}
