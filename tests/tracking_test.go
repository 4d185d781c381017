package tests

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sys/unix"

	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/lab/labtest"
)

func TestAShadowRulePassesAPipelineOfAnyDepth(t *testing.T) {
	tour(t, bothWays(ipv4), scene{"shadow", "protocol: http, mode: shadow, " + allowance(1000), func(s *stage) {
		caller, callee := s.connect(s.listen())
		const pairs = 35 // of unlike requests, so short that they share a segment
		exchange(caller, callee, strings.Repeat("GET / HTTP/1.1\r\n\r\nHEAD / HTTP/1.1\r\n\r\n", pairs),
			strings.Repeat("HTTP/1.1 204 No Content\r\n\r\n", 2*pairs))
		admitted := s.metric(admittedMetric)
		exchange(caller, callee, get, success)
		s.awaitMetric(admitted+1, admittedMetric)
	}})
}

func TestADeepPipelineIsDeliveredBeforeAnyResponse(t *testing.T) {
	const depth = 1000
	tour(t, bothWays(ipv4), scene{"deep", "protocol: http, bulkhead: {max_requests: 5000}", func(s *stage) {
		caller, callee := s.connect(s.listen())
		caller.deliver(callee, strings.Repeat(get, depth))
		s.expectMetric(depth, slotsMetric, "unit=requests")
		callee.deliver(caller, strings.Repeat(success, depth/2))
		s.expectMetric(depth/2, callsMetric, "outcome=success")
		s.expectMetric(depth/2, slotsMetric, "unit=requests")
		callee.abort()
		s.awaitMetric(0, slotsMetric, "unit=requests")
	}})
}

func TestAGoodbyeIsNoFailure(t *testing.T) {
	var scenes []scene
	for name, goodbye := range map[string]string{
		"postgresql": "X\x00\x00\x00\x04",
		"mysql":      "\x01\x00\x00\x00\x01",
		"tls-1.2":    "\x15\x03\x03\x00\x1a" + strings.Repeat("?", 0x1a),
		"tls-1.3":    "\x17\x03\x03\x00\x13" + strings.Repeat("?", 0x13),
	} {
		scenes = append(scenes, scene{name, "protocol: request-reply, timeouts: {response: 1m}, " + lasting, func(s *stage) {
			caller, callee := s.connect(s.listen())
			exchange(caller, callee, "ping", "pong")
			caller.deliver(callee, goodbye)
			callee.Close()
			caller.expectEnd()
			s.expectMetric(1, callsMetric)
			s.expectStateHolds("closed")
		}})
	}
	tour(t, routes(outbound, ipv4), scenes...)
}

func TestARequestOnAConnectionClosedWhileIdleIsNoFailure(t *testing.T) {
	play := func(s *stage) {
		caller, callee := s.connect(s.listen())
		exchange(caller, callee, get, success)
		callee.Close()
		caller.expectEnd()
		caller.send(get)
		s.awaitMetric(2, callsMetric)
		s.expectMetric(1, callsMetric, "outcome=cancelled")
		s.expectStateHolds("closed")
	}
	tour(t, routes(outbound, ipv4),
		scene{"http", patientHTTP + lasting, play},
		scene{"request-reply", "protocol: request-reply, timeouts: {response: 1m}, " + lasting, play},
	)
}

func TestAnEndpointThatAcceptsOnlyToCloseFailsOnce(t *testing.T) {
	tour(t, routes(outbound, ipv4), scene{"http", "protocol: http, timeouts: {response: 1m}", func(s *stage) {
		caller, callee := s.connect(s.listen())
		callee.Close()
		caller.expectEnd()
		caller.send(get)
		s.awaitMetric(2, callsMetric)
		s.expectMetric(1, callsMetric, "outcome=reset")
	}})
}

func TestAGreetingThatCrossesTheCallersBytesIsAResponse(t *testing.T) {
	tour(t, routes(outbound, ipv4), scene{"tcp", "timeouts: {response: 1m}", func(s *stage) {
		caller, callee := s.connect(s.listen())
		deafen(s.t, callee)
		caller.send("hello")
		callee.deliver(caller, "welcome")
		s.awaitMetric(1, callsMetric, "outcome=success")
	}})
}

// The first segment that meshd sees of an older connection may be a late copy, behind what both ends have sent.
func TestAConnectionTakenUpAtAnOldSegmentGoesOn(t *testing.T) {
	t.Parallel()
	for _, d := range []direction{inbound, outbound} {
		for _, sender := range []string{"caller", "endpoint"} {
			t.Run(string(d)+"-"+sender, func(t *testing.T) {
				t.Parallel()
				s := newStage(t, ipv4)
				caller, callee := s.connect(s.listen())
				from, to, link := caller, callee, s.Pair
				if sender == "endpoint" {
					from, to, link = callee, caller, &lab.Pair{Client: s.Server, Server: s.Client}
				}
				old := layers.TCP{ACK: true, Seq: from.nextSequence(), Ack: to.nextSequence(), Window: 1000}
				for range 2 {
					exchange(from, to, "ping", "pong")
				}
				from.acknowledge()
				s.guard(d, "protocol: request-reply, "+allowance(100))
				frame := labtest.Frames(t, link).TCP(from.LocalAddr().String(), to.LocalAddr().String(), old, []byte("ping"))
				s.check(labtest.Injector(t, link.Client, lab.Device).Send(frame))
				if d == outbound { // only what the far end says is doubted, so it speaks first
					callee.deliver(caller, "news")
				}
				exchange(caller, callee, "ping", "pong")
			})
		}
	}
}

// acknowledge sends at once the acknowledgement that this end may be putting off.
func (p *peer) acknowledge() {
	control(p.t, p, func(fd int) error { return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_QUICKACK, 1) })
}

func TestPortsThatFitRulesOfBothDirectionsMeetTheirOwn(t *testing.T) {
	t.Parallel()
	for _, d := range []direction{inbound, outbound} {
		t.Run(string(d), func(t *testing.T) {
			t.Parallel()
			const callerPort = 9000
			s := newStage(t, ipv4)
			mirror, opposite := s.at(lab.ClientIPv4, callerPort), inbound
			mirror.rule = "mirror"
			if d == inbound {
				opposite = outbound
			}
			s.start(d, "rules:\n"+s.ruleText(d, "protocol: http, "+allowance(1))+mirror.ruleText(opposite, "timeouts: {idle: 1m}"))
			listener := s.listen()
			caller := s.dialFrom(&net.TCPAddr{Port: callerPort})
			callee := s.accept(listener, caller)
			exchange(caller, callee, get, success)
			expectLimited(caller, callee, get)
		})
	}
}

func (p *peer) info() (info *unix.TCPInfo) {
	control(p.t, p, func(fd int) (err error) {
		info, err = unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		return err
	})
	return info
}

func TestAnAnswerWaitsForAShutWindow(t *testing.T) {
	tour(t, bothWays(ipv4), scene{"shut", "protocol: http, " + allowance(1, "only: {path: /once}"), func(s *stage) {
		caller, callee := s.connect(s.listen())
		exchange(caller, callee, request("GET", "/once"), success)
		room := func() int {
			s.eventually("an acknowledgement", func() bool { return callee.info().Unacked == 0 })
			return int(callee.info().Snd_wnd)
		}
		const head = "HTTP/1.1 200 OK\r\nContent-Length: %08d\r\n\r\n"
		var unread strings.Builder
		for room() > 0 {
			caller.deliver(callee, get)
			size := room() - len(fmt.Sprintf(head, 0))
			if size < 0 {
				break
			}
			response := fmt.Sprintf(head, size) + strings.Repeat(".", size)
			callee.send(response)
			unread.WriteString(response)
		}
		before := caller.info().Segs_in
		caller.send(request("GET", "/once"))
		time.Sleep(quiet)
		if segments := caller.info().Segs_in - before; segments > 20 {
			s.t.Fatalf("%d segments came to a caller with no room for them", segments)
		}
		caller.expect(unread.String())
		caller.expectRefusal(http.StatusTooManyRequests, "token_bucket")
	}})
}

func TestAnOlderConnectionIsJoinedAtARequestLineInPieces(t *testing.T) {
	t.Parallel()
	s := newStage(t, ipv4)
	caller, callee := s.connect(s.listen())
	s.guard(inbound, "protocol: http, "+allowance(1))
	caller.deliver(callee, get[:2])
	exchange(caller, callee, get[2:], success)
	expectLimited(caller, callee, get)
}
