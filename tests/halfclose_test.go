package tests

import (
	"strings"
	"testing"
)

func TestEachEndMayTalkOnAfterTheOtherHasFinished(t *testing.T) {
	const keys = "bulkhead: {max_connections: 5}, timeouts: {idle: 1m}"
	body := strings.Repeat(".", 1<<20)
	const length = "Content-Length: 1048576\r\n\r\n"
	play := func(s *stage) {
		listener := s.listen()
		caller, callee := s.connect(listener)
		caller.deliver(callee, get)
		s.check(caller.CloseWrite())
		callee.expectEnd()
		callee.deliver(caller, "HTTP/1.1 200 OK\r\n"+length+body)
		callee.Close()
		caller.expectEnd()

		caller, callee = s.connect(listener)
		exchange(caller, callee, "POST / HTTP/1.1\r\nHost: h\r\n"+length, success)
		s.check(callee.CloseWrite())
		caller.expectEnd()
		caller.deliver(callee, body)
		caller.Close()
		callee.expectEnd()
		s.awaitMetric(0, slotsMetric)
	}
	tour(t, bothWays(ipv4),
		scene{"tcp", keys, play},
		scene{"request-reply", "protocol: request-reply, " + keys, play},
		scene{"http", "protocol: http, " + allowance(2) + ", " + keys, play},
	)
}
