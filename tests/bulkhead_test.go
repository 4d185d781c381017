package tests

import (
	"errors"
	"net"
	"net/http"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sys/unix"

	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/lab/labtest"
)

// getsIn reports whether a new connection reaches an echo server. The connection stays open.
func (s *stage) getsIn() bool {
	caller, err := s.tryDial(labtest.Patience)
	return err == nil && caller.echoes()
}

func TestB3ABulkheadAdmitsExactlyItsSize(t *testing.T) {
	tour(t, bothWays(ipv4, loopback6),
		scene{"connections", "bulkhead: {max_connections: 20}", func(s *stage) {
			go serveEcho(s.listen())
			if admitted := race(s.getsIn); admitted != 20 {
				s.t.Fatalf("%d connections were admitted, want 20", admitted)
			}
			s.expectMetric(20, slotsMetric)
		}},
		scene{"requests", "protocol: http, bulkhead: {max_requests: 20}", func(s *stage) {
			// The endpoint holds each request until all 200 have been either let in or turned away.
			var served, refused atomic.Int32
			listener := s.listen()
			go func() {
				_ = http.Serve(listener, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
					served.Add(1)
					_ = lab.Await(r.Context(), func() bool { return served.Load()+refused.Load() >= 200 })
				}))
			}()
			answered := race(func() bool {
				caller, err := s.tryDial(labtest.Patience)
				if err != nil || caller.trySend(get) != nil {
					return false
				}
				got, err := caller.tryAnswer()
				if got.status == http.StatusServiceUnavailable {
					refused.Add(1)
				}
				return err == nil && got.status == http.StatusOK
			})
			if answered != 20 || served.Load() != 20 || refused.Load() != 180 {
				s.t.Fatalf("%d served, %d answered, %d refused; want 20, 20, 180", served.Load(), answered, refused.Load())
			}
			s.awaitMetric(0, slotsMetric)
		}},
	)
}

// dialFrom connects from a chosen address.
func (s *stage) dialFrom(local *net.TCPAddr) *peer {
	s.t.Helper()
	var conn net.Conn
	var err error
	// A process that another test is starting keeps closed sockets open until its exec.
	s.eventually("the port to be free", func() bool {
		conn, err = s.Client.DialWith(s.t.Context(), &net.Dialer{LocalAddr: local, Timeout: labtest.Patience}, "tcp", s.address())
		return !errors.Is(err, syscall.EADDRINUSE)
	})
	s.check(err)
	return s.newPeer(conn)
}

func TestABulkheadKeepsSourcesApart(t *testing.T) {
	tour(t, bothWays(ipv4), scene{"source", "bulkhead: {max_connections: 1, per: source}", func(s *stage) {
		go serveEcho(s.listen())
		s.check(s.Client.AddAddresses(lab.Device, "10.0.0.9/24"))
		first, second := s.getsIn(), s.getsIn()
		if other := s.dialFrom(&net.TCPAddr{IP: net.ParseIP("10.0.0.9")}).echoes(); !first || second || !other {
			s.t.Fatalf("admitted: first %t, second %t, another source %t", first, second, other)
		}
	}})
}

func TestB7SlotsComeBackHoweverACallEnds(t *testing.T) {
	const keys = "protocol: request-reply, bulkhead: {max_connections: 2, max_requests: 2}"
	endsBy := func(end func(s *stage, caller, callee *peer)) func(*stage) {
		return func(s *stage) {
			listener := s.listen()
			for range 3 {
				caller, callee := s.connect(listener)
				caller.deliver(callee, "ping")
				s.awaitMetric(2, slotsMetric) // the connection and its request
				end(s, caller, callee)
				s.awaitMetric(0, slotsMetric)
			}
		}
	}
	tour(t, bothWays(ipv4),
		scene{"close", keys, endsBy(func(_ *stage, caller, callee *peer) {
			callee.deliver(caller, "pong")
			caller.Close()
			callee.Close()
		})},
		scene{"caller-reset", keys, endsBy(func(_ *stage, caller, _ *peer) { caller.abort() })},
		scene{"endpoint-reset", keys, endsBy(func(_ *stage, _, callee *peer) { callee.abort() })},
		scene{"killed-caller", keys, endsBy(func(s *stage, caller, callee *peer) {
			s.check(handOver(s.t, s.Client, "hold", caller).Kill())
			callee.expectEnd()
			callee.Close()
		})},
		scene{"failed-connect", keys, func(s *stage) {
			for range 5 {
				s.expectDialRefused()
			}
			s.awaitMetric(0, slotsMetric)
			s.useConnections(2)
		}},
		scene{"reused-port", keys, func(s *stage) {
			listener := s.listen()
			for range 3 {
				caller := s.dialFrom(&net.TCPAddr{Port: 20000})
				exchange(caller, s.accept(listener, caller), "ping", "pong")
				s.awaitMetric(1, slotsMetric)
				// A socket under repair closes without a word, as if its host had crashed.
				control(s.t, caller, func(fd int) error { return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_REPAIR, 1) })
				caller.Close()
			}
			s.dialFrom(&net.TCPAddr{Port: 20000}).abort()
			s.awaitMetric(0, slotsMetric)
		}},
	)
}

func TestB7SlotsComeBackAcrossReloads(t *testing.T) {
	t.Parallel()
	s := guarded(t, ipv4, outbound, "bulkhead: {max_connections: 2}")
	listener := s.listen()
	reload := func(rules string) {
		s.check(s.daemon.WriteConfig("rules:\n  - {name: other, inbound: {port: 1}, " + allowance(1) + "}\n" + rules))
		s.command("reload")
	}
	first, _ := s.connect(listener)
	second, _ := s.connect(listener)
	reload(s.ruleText(outbound, "bulkhead: {max_connections: 2}"))
	s.expectDialRefused()
	reload(s.ruleText(outbound, "bulkhead: {max_connections: 3}"))
	first.abort()
	reload("")
	reload(s.ruleText(outbound, "bulkhead: {max_connections: 2}"))
	second.abort()
	s.awaitMetric(0, slotsMetric)
	s.dial()
	s.dial()
	s.expectDialRefused()
}

func TestB7ADeletedNamespaceGivesItsSlotBack(t *testing.T) {
	t.Parallel()
	s := newContainerStage(t, ipv4)
	s.check(s.Server.RouteVia(lab.ClientIPv4))
	s.guard(outbound, "bulkhead: {max_connections: 2}")
	listener := s.listen()
	caller, _ := s.connect(listener)
	onRouter := s.at(s.host, s.port)
	onRouter.Pair = &lab.Pair{Client: s.callerHost, Server: s.Server}
	living, livingCallee := onRouter.connect(listener)
	s.awaitMetric(2, slotsMetric)

	serverLink, err := s.Server.Link(lab.Device)
	s.check(err)
	s.check(s.Server.Sysctl("net.ipv4.conf."+lab.Device+".arp_notify", "1"))
	s.check(s.Server.Netlink.LinkSetHardwareAddr(serverLink, net.HardwareAddr{2, 0, 0, 0, 0, 1}))

	link, err := s.Client.Link(lab.Device)
	s.check(err)
	s.check(s.Client.Netlink.LinkDel(link))
	caller.abort()
	s.check(s.Client.Close())
	s.awaitMetric(1, slotsMetric)

	// The other connection was as silent, but answers its probes, though its next hop has changed.
	time.Sleep(time.Second)
	exchange(living, livingCallee, "still", "here")
	s.expectMetric(1, slotsMetric)
}

func TestB12ForgedSegmentsNeitherTakeNorFreeASlot(t *testing.T) {
	tour(t, routes(inbound, ipv4, ipv6), scene{"forged", "bulkhead: {max_connections: 1}", func(s *stage) {
		go serveEcho(s.listen())
		s.floodSYNs(2000)
		s.expectMetric(0, slotsMetric)
		caller := s.dial()
		if !caller.echoes() {
			s.t.Fatal("the flood kept a real caller out")
		}

		frames, injector := labtest.Frames(s.t, s.Pair), labtest.Injector(s.t, s.Client, lab.Device)
		wrong := caller.nextSequence() + 1<<30
		for _, header := range []layers.TCP{{RST: true, Seq: wrong}, {FIN: true, ACK: true, Seq: wrong}, {SYN: true, Seq: wrong}} {
			s.check(injector.Send(frames.TCP(caller.LocalAddr().String(), s.address(), header, nil)))
			if s.getsIn() || !caller.echoes() {
				s.t.Fatalf("a forged segment (RST %t, FIN %t, SYN %t) freed the slot", header.RST, header.FIN, header.SYN)
			}
			s.expectMetric(1, slotsMetric)
		}
	}})
}

// nextSequence returns the number of the next byte that this end will send.
func (p *peer) nextSequence() uint32 {
	const sendQueue = 2 // TCP_SEND_QUEUE
	var sequence int
	control(p.t, p, func(fd int) (err error) {
		set := func(option, value int) {
			labtest.Check(p.t, unix.SetsockoptInt(fd, syscall.IPPROTO_TCP, option, value))
		}
		set(unix.TCP_REPAIR, unix.TCP_REPAIR_ON)
		defer set(unix.TCP_REPAIR, unix.TCP_REPAIR_OFF_NO_WP)
		set(unix.TCP_REPAIR_QUEUE, sendQueue)
		sequence, err = unix.GetsockoptInt(fd, syscall.IPPROTO_TCP, unix.TCP_QUEUE_SEQ)
		return err
	})
	return uint32(sequence)
}
