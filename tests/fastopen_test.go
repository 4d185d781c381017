package tests

import (
	"errors"
	"net"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func setWithNoCookie(fd, option int) error {
	return errors.Join(unix.SetsockoptInt(fd, unix.IPPROTO_TCP, option, 1),
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_FASTOPEN_NO_COOKIE, 1))
}

// dialFastOpen returns a socket whose first bytes travel in its SYN.
func (s *stage) dialFastOpen() *peer {
	s.t.Helper()
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
		var err error
		failure := raw.Control(func(fd uintptr) { err = setWithNoCookie(int(fd), unix.TCP_FASTOPEN_CONNECT) })
		return errors.Join(failure, err)
	}}
	conn, err := s.Client.DialWith(s.t.Context(), &dialer, "tcp", s.address())
	s.check(err)
	return s.newPeer(conn)
}

// openFast makes a connection whose request is in its SYN.
func (s *stage) openFast() (caller, callee *peer) {
	s.t.Helper()
	const clientAndServer = "3"
	s.check(s.Server.Sysctl("net.ipv4.tcp_fastopen", clientAndServer))
	s.check(s.Client.Sysctl("net.ipv4.tcp_fastopen", clientAndServer))
	listener := s.listen()
	control(s.t, listener, func(fd int) error { return setWithNoCookie(fd, unix.TCP_FASTOPEN) })
	caller = s.dialFastOpen()
	caller.send(get)
	callee = s.accept(listener, caller)
	callee.expect(get)
	return caller, callee
}

func TestFastOpenCompletesTheHandshake(t *testing.T) {
	outlastsTheDeadline := func(s *stage) {
		caller, callee := s.openFast()
		callee.deliver(caller, success)
		time.Sleep(1200 * time.Millisecond)
		exchange(caller, callee, get, success)
		s.expectMetric(0, callsMetric, "outcome=timeout")
	}
	tour(t, routes(outbound, ipv4, loopback6),
		scene{"tcp", "timeouts: {connect: 1s}", outlastsTheDeadline},
		scene{"http", "protocol: http, timeouts: {connect: 1s}", outlastsTheDeadline},
		scene{"shadow", "protocol: http, mode: shadow, timeouts: {connect: 1s}", outlastsTheDeadline},
		scene{"unanswered", "timeouts: {response: 300ms}", func(s *stage) {
			caller, _ := s.openFast()
			caller.expectReset()
			s.awaitMetric(1, callsMetric, "outcome=timeout")
		}},
	)
}

func TestFastOpenIsNoWayRoundALimit(t *testing.T) {
	tour(t, bothWays(ipv4), scene{"http", "protocol: http, " + allowance(1), func(s *stage) {
		caller, callee := s.openFast()
		callee.deliver(caller, success)
		expectLimited(caller, callee, get)
	}})
}
