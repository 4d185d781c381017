package tests

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"github.com/gopacket/gopacket/layers"
	"github.com/vishvananda/netlink/nl"

	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/lab/labtest"
)

// actionScenes use up an allowance of three, and watch what becomes of the fourth.
var actionScenes = []scene{
	{"udp-reject", "protocol: udp, " + allowance(3, "action: reject"), func(s *stage) {
		f := s.newFlow()
		f.pass(3)
		f.send(1)
		if !f.rejected(labtest.Patience) {
			s.t.Fatal("the caller got no port unreachable")
		}
		f.expectNothing()
		s.expectCounts(3, 1)
	}},
	{"udp-drop", "protocol: udp, " + allowance(3), func(s *stage) {
		f := s.newFlow()
		f.pass(3)
		f.send(1)
		if f.rejected(quiet) {
			s.t.Fatal("the caller was told of a drop")
		}
		f.expectNothing()
		s.expectCounts(3, 1)
		s.expectMetric(1, refusedMetric, "mode=enforce", "reason=token_bucket")
	}},
	{"udp-window", "protocol: udp, limits: [{per: connection, sliding_window: {window: 1h, threshold: 3}}]", func(s *stage) {
		f := s.newFlow()
		f.pass(3)
		f.send(1)
		f.sibling().pass(3)
		s.awaitMetric(1, refusedMetric, "reason=sliding_window")
	}},
	{"udp-shadow", "protocol: udp, mode: shadow, " + allowance(3), func(s *stage) {
		s.newFlow().pass(5)
		s.awaitMetric(2, refusedMetric, "mode=shadow")
		s.expectMetric(0, refusedMetric, "mode=enforce")
	}},
	{"tcp-reject", allowance(3), func(s *stage) {
		listener := s.useConnections(3)
		s.expectDialRefused()
		s.expectNoConnection(listener)
		s.expectCounts(3, 1)
	}},
	{"tcp-drop", allowance(3, "action: drop"), func(s *stage) {
		listener := s.useConnections(3)
		s.expectDialIgnored()
		s.expectNoConnection(listener)
		s.expectMetric(3, admittedMetric)
	}},
	{"tcp-shadow", allowance(3, "mode: shadow"), func(s *stage) {
		s.useConnections(5)
		s.awaitMetric(2, refusedMetric, "mode=shadow")
		s.expectMetric(0, refusedMetric, "mode=enforce")
	}},
	{"unnamed-traffic", allowance(1), func(s *stage) {
		s.newFlow().pass(3)
		s.at(s.host, s.port+1000).useConnections(3)
		s.expectCounts(0, 0)
	}},
}

func TestLimitsRejectDropAndShadow(t *testing.T) {
	tour(t, bothWays(ipv4, ipv6, loopback, loopback6, bare), actionScenes...)
}

func TestO2ATunDeviceGetsTheSameVerdicts(t *testing.T) {
	tour(t, bothWays(tun, tun6), actionScenes...)
}

func TestXDPGivesTheSameVerdicts(t *testing.T) {
	t.Parallel()
	for _, n := range []network{ipv4, ipv6} {
		t.Run(n.name, func(t *testing.T) {
			s := newStage(t, n)
			s.perform(inbound, "xdp: true", actionScenes...)
			link, err := s.Server.Link(lab.Device)
			s.check(err)
			if xdp := link.Attrs().Xdp; xdp == nil || xdp.AttachMode != nl.XDP_ATTACHED_DRV {
				t.Fatalf("XDP is %+v, want it attached in the driver", xdp)
			}
		})
	}
}

// noise returns n bytes in which any loss, repeat or swap shows.
func noise(n int) string {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return string(data)
}

// floodSYNs sends the endpoint n SYNs from made-up sources, to which it has no route.
func (s *stage) floodSYNs(n int) {
	s.t.Helper()
	builder := labtest.Frames(s.t, s.Pair)
	frames := make([][]byte, n)
	source := netip.MustParseAddr("198.18.0.0")
	if strings.Contains(s.host, ":") {
		source = netip.MustParseAddr("2001:db8::")
	}
	for i := range frames {
		source = source.Next()
		from := netip.AddrPortFrom(source, 40000).String()
		frames[i] = builder.TCP(from, s.address(), layers.TCP{SYN: true, Seq: uint32(i), Window: 1024}, nil)
	}
	s.check(labtest.Injector(s.t, s.Client, lab.Device).Send(frames...))
}

func TestL7ADownloadIsUnaffectedByAFloodOfConnections(t *testing.T) {
	const rounds, flood = 8, 500
	tour(t, routes(inbound, ipv4, ipv6), scene{"download", allowance(10), func(s *stage) {
		caller, callee := s.connect(s.listen())
		part := noise(1 << 20)
		for round := range rounds {
			caller.deliver(callee, fmt.Sprint("part ", round))
			go func() { _ = callee.trySend(part) }()
			s.floodSYNs(flood)
			caller.expect(part)
		}
		s.expectDialRefused()
		if refused := s.metric(refusedMetric); refused < flood {
			s.t.Fatalf("only %d SYNs were refused", refused)
		}
	}})
}
