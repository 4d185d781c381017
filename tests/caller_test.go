package tests

import (
	"errors"
	"net/http"
	"net/netip"
	"testing"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/lab/labtest"
)

func TestB8APoolOlderThanMeshdIsGuardedFromItsNextCall(t *testing.T) {
	t.Parallel()
	for _, d := range []direction{inbound, outbound} {
		for protocol, expectRefused := range map[string]func(caller, callee *peer){
			"http": func(caller, callee *peer) { expectLimited(caller, callee, get) },
			"request-reply": func(caller, callee *peer) {
				caller.send(get)
				caller.expectReset()
				callee.expectNothing()
			},
		} {
			t.Run(string(d)+"-"+protocol, func(t *testing.T) {
				t.Parallel()
				s := newStage(t, ipv4)
				caller, callee := s.connect(s.listen())
				exchange(caller, callee, get, success)
				s.guard(d, "protocol: "+protocol+", "+allowance(2))
				exchange(caller, callee, get, success)
				exchange(caller, callee, get, success)
				expectRefused(caller, callee)
			})
		}
	}
}

func TestB9ADualStackSocketMeetsTheIPv4Rule(t *testing.T) {
	tour(t, routes(outbound, ipv4), scene{"mapped", allowance(1), func(s *stage) {
		s.useConnections(1)
		err := s.Client.Do(func() error {
			fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
			if err != nil {
				return err
			}
			defer unix.Close(fd)
			return unix.Connect(fd, &unix.SockaddrInet6{Addr: netip.MustParseAddr(s.host).As16(), Port: s.port})
		})
		if !errors.Is(err, unix.ECONNREFUSED) {
			s.t.Fatalf("connect: got %v, want it refused", err)
		}
		s.expectCounts(1, 1)
	}})
}

// newContainerStage puts the caller in a container, on a bridge of a host that routes for it.
func newContainerStage(t *testing.T, n network) *stage {
	t.Helper()
	s := newStage(t, n)
	router, container := s.Client, labtest.Namespace(t)
	s.check(lab.Veth(
		lab.End{Namespace: container, Name: lab.Device, Addresses: []string{"172.17.0.2/24", "fd17::2/64"}},
		lab.End{Namespace: router, Name: "port"},
	))
	s.check(lab.Bridge(lab.End{Namespace: router, Name: "bridge", Addresses: []string{"172.17.0.1/24", "fd17::1/64"}}, "port"))
	s.check(router.Forward())
	s.check(container.RouteVia("172.17.0.1", "fd17::1"))
	s.Pair = &lab.Pair{Client: container, Server: s.Server}
	return s
}

func masquerade(t *testing.T, router *lab.Namespace) {
	t.Helper()
	conn, err := nftables.New(nftables.WithNetNSFd(router.FD()))
	labtest.Check(t, err)
	table := conn.AddTable(&nftables.Table{Name: "nat", Family: nftables.TableFamilyINet})
	chain := conn.AddChain(&nftables.Chain{
		Name: "out", Table: table, Type: nftables.ChainTypeNAT,
		Hooknum: nftables.ChainHookPostrouting, Priority: nftables.ChainPriorityNATSource,
	})
	conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{&expr.Masq{}}})
	labtest.Check(t, conn.Flush())
}

var containerScenes = []scene{
	{"connections", allowance(3), func(s *stage) {
		s.useConnections(3)
		s.expectDialRefused()
		s.expectCounts(3, 1)
	}},
	{"datagrams", "protocol: udp, " + allowance(3, "action: reject"), func(s *stage) {
		f := s.newFlow()
		f.pass(3)
		f.send(1)
		if !f.rejected(labtest.Patience) {
			s.t.Fatal("the caller got no port unreachable")
		}
	}},
	{"requests", "protocol: http, " + allowance(3), func(s *stage) {
		caller, callee := s.connect(s.useConnections(3))
		expectLimited(caller, callee, get)
		s.expectCounts(3, 1)
	}},
	{"queue", "protocol: http, limits: [{leaky_bucket: {rate: 10/s, capacity: 4}}]", requestsAreSpaced},
	{"reset", "protocol: request-reply, timeouts: {response: 300ms}", resetAtTheDeadline},
	{"answer", "protocol: http, timeouts: {response: 300ms}", answeredAtTheDeadline},
	{"breaker", patientHTTP + lasting, func(s *stage) {
		s.expectDialRefused()
		s.awaitState("open")
		caller := s.dial()
		caller.send(get)
		caller.expectRefusal(http.StatusServiceUnavailable, "breaker")
	}},
}

func TestB10ACallerInAContainerIsGuardedAndChargedOnce(t *testing.T) {
	t.Parallel()
	for _, n := range []network{ipv4, ipv6} {
		t.Run("nat-"+n.name, func(t *testing.T) {
			t.Parallel()
			s := newContainerStage(t, n)
			masquerade(t, s.callerHost)
			s.perform(outbound, "", containerScenes...)
		})
	}
	t.Run("routed", func(t *testing.T) {
		t.Parallel()
		s := newContainerStage(t, ipv4)
		s.check(s.Server.RouteVia(lab.ClientIPv4))
		s.perform(outbound, `interfaces: ["*"]`, containerScenes...)
	})
}

func TestB10ALoopbackCallMeetsEachDirectionOnce(t *testing.T) {
	t.Parallel()
	out := newStage(t, loopback)
	in := out.at(out.host, out.port)
	out.rule, in.rule = "out", "in"
	out.start(outbound, "rules:\n"+
		out.ruleText(outbound, "protocol: http, "+allowance(3))+
		in.ruleText(inbound, "protocol: http, "+allowance(2)))
	in.daemon = out.daemon
	listener := out.useConnections(2)
	for refusedOutbound := range 2 {
		caller, callee := out.connect(listener)
		expectLimited(caller, callee, get)
		out.expectCounts(3, refusedOutbound)
		in.expectCounts(2, 1)
	}
}
