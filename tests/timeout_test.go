package tests

import (
	"io"
	"net/http"
	"net/http/httptest"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// deadline is the timeout in tests where it has to fire.
const deadline = 300 * time.Millisecond

func resetAtTheDeadline(s *stage) {
	caller, callee := s.connect(s.listen())
	start := time.Now()
	caller.deliver(callee, "ping")
	caller.expectReset()
	s.expectNotBefore(start, deadline)
	callee.expectReset()
	s.awaitMetric(1, callsMetric, "outcome=timeout")
}

func answeredAtTheDeadline(s *stage) {
	caller, callee := s.connect(s.listen())
	start := time.Now()
	caller.deliver(callee, get)
	caller.expectRefusal(http.StatusGatewayTimeout, "timeout")
	s.expectNotBefore(start, deadline)
	callee.expectReset()
	s.awaitMetric(1, callsMetric, "outcome=timeout")
}

// listenDeaf listens with a filter that discards every SYN.
func (s *stage) listenDeaf() {
	s.t.Helper()
	deafen(s.t, s.listen())
}

// deafen makes a socket discard all that arrives.
func deafen(t *testing.T, socket syscall.Conn) {
	t.Helper()
	control(t, socket, func(fd int) error {
		discard := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
		return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &discard)
	})
}

func TestADeadlineReleasesBothEnds(t *testing.T) {
	tour(t, routes(outbound, ipv4, ipv6, loopback, loopback6, tun, bare),
		scene{"connect", "timeouts: {connect: 300ms}", func(s *stage) {
			s.listenDeaf()
			start := time.Now()
			s.expectDialRefused()
			s.expectNotBefore(start, deadline)
			s.awaitMetric(1, callsMetric, "outcome=timeout")
		}},
		scene{"connect-http", "protocol: http, timeouts: {connect: 300ms}", func(s *stage) {
			s.listenDeaf()
			caller := s.dial()
			caller.send(get)
			caller.expectRefusal(http.StatusGatewayTimeout, "timeout")
		}},
		scene{"tcp", "timeouts: {response: 300ms}", resetAtTheDeadline},
		scene{"request-reply", "protocol: request-reply, timeouts: {response: 300ms}", resetAtTheDeadline},
		scene{"http", "protocol: http, timeouts: {response: 300ms}", answeredAtTheDeadline},
		scene{"pooled", "protocol: request-reply, timeouts: {response: 1s}", func(s *stage) {
			caller, callee := s.connect(s.listen())
			exchange(caller, callee, "ping", "pong")
			time.Sleep(1200 * time.Millisecond)
			exchange(caller, callee, "ping", "pong")
			caller.deliver(callee, "ping")
			caller.expectReset()
			callee.expectReset()
		}},
		scene{"stalled-response", "protocol: http, timeouts: {idle: 1s}", func(s *stage) {
			caller, callee := s.connect(s.listen())
			exchange(caller, callee, get, success[:len(success)-1])
			caller.expectReset()
			callee.expectReset()
			s.awaitMetric(1, callsMetric, "outcome=timeout")
		}},
	)
}

func TestOnlySilenceCountsAsIdle(t *testing.T) {
	tour(t, bothWays(ipv4, loopback6), scene{"idle", "timeouts: {idle: 1s}", func(s *stage) {
		caller, callee := s.connect(s.listen())
		var last time.Time
		for _, ends := range [][2]*peer{{caller, callee}, {callee, caller}} {
			for range 12 {
				time.Sleep(100 * time.Millisecond)
				last = time.Now()
				ends[0].deliver(ends[1], ".")
			}
		}
		caller.expectReset()
		s.expectNotBefore(last, time.Second)
		callee.expectReset()
	}})
}

func TestTheResponseDeadlineRunsFromTheCallersLastByte(t *testing.T) {
	tour(t, routes(outbound, ipv4), scene{"upload", "protocol: http, timeouts: {response: 1s}", func(s *stage) {
		caller, callee := s.connect(s.listen())
		caller.deliver(callee, "POST / HTTP/1.1\r\nHost: h\r\nContent-Length: 15\r\n\r\n")
		for range 15 {
			time.Sleep(100 * time.Millisecond)
			caller.deliver(callee, ".")
		}
		callee.deliver(caller, success)
		s.awaitMetric(1, callsMetric, "outcome=success")
	}})
}

func TestWithNoAgentATimedOutCallIsResetAtItsNextPacket(t *testing.T) {
	t.Parallel()
	s := guarded(t, ipv4, outbound, "protocol: request-reply, timeouts: {response: 300ms}")
	s.check(s.daemon.Stop(syscall.SIGKILL))
	caller, callee := s.connect(s.listen())
	caller.deliver(callee, "ping")
	time.Sleep(3 * deadline)
	caller.send("hello?")
	caller.expectReset()
}

func TestB14IdleTLSAndHTTP2PoolsAreNeverReset(t *testing.T) {
	pool := func(major int) func(*stage) {
		return func(s *stage) {
			server := &httptest.Server{Listener: s.listen(), EnableHTTP2: major == 2, Config: &http.Server{
				Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.RemoteAddr) }),
			}}
			server.StartTLS()
			defer server.Close()
			transport := server.Client().Transport.(*http.Transport)
			transport.DialContext, transport.TLSClientConfig.ServerName = s.Client.Dial, "example.com"
			connection := func() string {
				response, err := server.Client().Get(server.URL)
				s.check(err)
				defer response.Body.Close()
				body, err := io.ReadAll(response.Body)
				if err != nil || response.ProtoMajor != major {
					s.t.Fatalf("got a response in %s: %v", response.Proto, err)
				}
				return string(body)
			}
			before := connection()
			time.Sleep(3 * time.Second)
			if after := connection(); after != before {
				s.t.Fatalf("the connection from %s was replaced by one from %s", before, after)
			}
			s.expectMetric(1, callsMetric)
			s.expectStateHolds("closed")
		}
	}
	const keys = "timeouts: {response: 2s}, " + lasting
	tour(t, routes(outbound, ipv4), scene{"tls", keys, pool(1)}, scene{"http2", keys, pool(2)})
}
