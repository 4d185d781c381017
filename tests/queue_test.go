package tests

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/lab/labtest"
)

// interval is the spacing of a queue at 10/s.
const interval = 100 * time.Millisecond

// burstIsQueued checks a limit that lets direct datagrams through and makes four more wait.
func burstIsQueued(direct int) func(*stage) {
	return func(s *stage) {
		const burst = 20
		f := s.newFlow()
		start := time.Now()
		f.send(burst)
		s.eventually("a verdict on each datagram", func() bool {
			return s.metric(admittedMetric)+s.metric(refusedMetric) == burst
		})
		most := direct + 4 + int(time.Since(start)/interval)
		admitted := s.metric(admittedMetric)
		if admitted > most {
			s.t.Fatalf("%d were admitted, want at most %d", admitted, most)
		}
		f.expect(1, direct)
		for place := 1; place <= 4; place++ {
			f.expect(direct+place, direct+place)
			s.expectNotBefore(start, time.Duration(place)*interval)
		}
		s.awaitMetric(0, depthMetric)
	}
}

func requestsAreSpaced(s *stage) {
	caller, callee := s.connect(s.listen())
	start := time.Now()
	for place := range 4 {
		exchange(caller, callee, get, success)
		s.expectNotBefore(start, time.Duration(place)*interval)
	}
	s.expectCounts(4, 0)
}

func TestQueuesReleaseInOrderAndOnTime(t *testing.T) {
	const leaky = "limits: [{leaky_bucket: {rate: 10/s, capacity: 4}}]"
	tour(t, bothWays(ipv4, ipv6, loopback, tun),
		scene{"packets", "protocol: udp, " + leaky, burstIsQueued(1)},
		scene{"tokens", "protocol: udp, limits: [{token_bucket: {rate: 10/s, capacity: 3, queue: 4}}]", burstIsQueued(3)},
		scene{"bytes", "protocol: udp, limits: [{unit: bytes, leaky_bucket: {rate: 5000B/s, capacity: 5000B}}]", func(s *stage) {
			f := s.newFlow()
			start := time.Now()
			f.send(5)
			f.expect(1, 5)
			s.expectNotBefore(start, 4*interval)
		}},
		scene{"keys", "protocol: udp, limits: [{per: connection, leaky_bucket: {rate: 1/25s, capacity: 1}}]", func(s *stage) {
			f := s.newFlow()
			f.pass(1)
			f.send(1)
			f.sibling().pass(1)
			s.awaitMetric(1, depthMetric)
		}},
		scene{"connections", leaky, func(s *stage) {
			start := time.Now()
			s.useConnections(4)
			s.expectNotBefore(start, 3*interval)
			s.expectCounts(4, 0)
		}},
		scene{"turns", "protocol: request-reply, " + leaky, requestsAreSpaced},
		scene{"requests", "protocol: http, " + leaky, requestsAreSpaced},
		scene{"pipelined", "protocol: http, " + leaky, func(s *stage) {
			caller, callee := s.connect(s.listen())
			requests := []string{request("GET", "/a"), request("GET", "/b"), request("GET", "/c"), request("GET", "/d")}
			start := time.Now()
			caller.send(strings.Join(requests, ""))
			for place, request := range requests {
				callee.expect(request)
				s.expectNotBefore(start, time.Duration(place)*interval)
				callee.deliver(caller, success)
			}
			s.expectCounts(4, 0)
		}},
		scene{"full", "protocol: http, limits: [{leaky_bucket: {rate: 1/25s, capacity: 1}}]", func(s *stage) {
			listener := s.useConnections(1)
			s.dial().send(get)
			s.awaitMetric(1, depthMetric)
			caller, callee := s.connect(listener)
			caller.send(get)
			caller.expectRefusal(http.StatusTooManyRequests, "leaky_bucket")
			callee.expectNothing()
		}},
	)
}

func TestL9WhatIsSentAgainKeepsItsOnePlace(t *testing.T) {
	// The wait outlasts TCP's timers, and a copy that asked for a place would be refused.
	const slow = "limits: [{leaky_bucket: {rate: 1/2s, capacity: 1}}]"
	play := func(s *stage) {
		start := time.Now()
		listener := s.useConnections(2)
		s.expectNotBefore(start, 2*time.Second)
		s.expectNoConnection(listener)
		s.expectCounts(2, 0)
		s.awaitMetric(0, depthMetric)
		if queued := s.metric(queuedMetric); queued > 1 {
			s.t.Fatalf("%d packets were queued for one call", queued)
		}
	}
	tour(t, bothWays(ipv4, loopback6),
		scene{"syn", slow, play},
		scene{"request", "protocol: http, " + slow, play},
		scene{"turn", "protocol: request-reply, " + slow, play},
	)
}

func TestL6AStreamFlowsAtItsByteRate(t *testing.T) {
	const bytesPerSecond = 10e6 / 8
	tour(t, bothWays(ipv4),
		scene{"rate", "limits: [{unit: bytes, leaky_bucket: {rate: 10Mbit/s, capacity: 256KB}}]", func(s *stage) {
			caller, callee := s.connect(s.listen())
			const size = 32 << 20
			start := time.Now()
			go func() { _ = caller.trySend(strings.Repeat("x", size)) }()
			// A busy machine may spoil a stretch, so the stream has several to show its rate in.
			var total, rate float64
			for rate < 0.9*bytesPerSecond {
				if time.Since(start) > labtest.Patience-2*time.Second {
					s.t.Fatalf("the stream flows at %.0f B/s, want within 10%% of %.0f", rate, bytesPerSecond)
				}
				from := time.Now()
				n, _ := io.Copy(io.Discard, callee.within(2*time.Second))
				total, rate = total+float64(n), float64(n)/time.Since(from).Seconds()
			}
			if overall := total / time.Since(start).Seconds(); overall > 1.1*bytesPerSecond {
				s.t.Fatalf("the stream flows at %.0f B/s, want within 10%% of %.0f", overall, bytesPerSecond)
			}
		}},
		scene{"small-capacity", "limits: [{unit: bytes, leaky_bucket: {rate: 10Mbit/s, capacity: 8KB}}]", func(s *stage) {
			caller, callee := s.connect(s.listen())
			caller.deliver(callee, noise(256<<10))
		}},
	)
}

// pairIsRejected sends two datagrams, of which a leaky bucket must hold or refuse at least one.
func (f *flow) pairIsRejected(patience time.Duration) bool {
	f.send(1)
	return errors.Is(f.trySend(), syscall.ECONNREFUSED) || f.rejected(patience)
}

func TestAPacketThatNeedNotWaitStaysBehindALateRelease(t *testing.T) {
	t.Parallel()
	s := guarded(t, ipv4, inbound, "protocol: udp, limits: [{leaky_bucket: {rate: 100/s, capacity: 10}}]")
	f := s.newFlow()
	s.eventually("datagrams to arrive in order after a short freeze", func() bool {
		f = f.sibling()
		start := time.Now()
		s.check(s.daemon.Signal(syscall.SIGSTOP))
		f.send(3)
		time.Sleep(50 * time.Millisecond)
		f.send(1)
		s.check(s.daemon.Signal(syscall.SIGCONT))
		if time.Since(start) > 2*interval { // long enough, perhaps, for the kernel to give up on the agent
			for f.receive(3*interval) != "" {
				continue
			}
			return false
		}
		f.expect(f.sent-3, f.sent)
		return true
	})
}

func TestQueuesRefuseWhileTheAgentIsAway(t *testing.T) {
	t.Parallel()
	for name, signal := range map[string]syscall.Signal{"dead": syscall.SIGKILL, "frozen": syscall.SIGSTOP} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The queue is too long to fill here, so a rejection can have only one cause.
			s := guarded(t, ipv4, inbound, "protocol: udp, limits: [{action: reject, leaky_bucket: {rate: 10/s, capacity: 250}}]")
			f := s.newFlow()
			s.check(s.daemon.Signal(signal))
			s.eventually("a rejection", func() bool {
				f = f.sibling()
				return f.pairIsRejected(3 * interval)
			})
			for f.receive(3*interval) != "" {
				continue
			}

			// Nothing is black-holed: a datagram with no need to wait passes, and any other is rejected.
			f = f.sibling()
			f.pass(1)
			for range 3 {
				f.send(1)
				if !f.rejected(quiet) {
					f.expect(f.sent, f.sent)
				}
			}

			if signal == syscall.SIGSTOP {
				s.check(s.daemon.Signal(syscall.SIGCONT))
			} else {
				s.check(s.daemon.Start(t.Context()))
			}
			s.eventually("queueing to resume", func() bool {
				f = f.sibling()
				return !f.pairIsRejected(quiet)
			})
			s.awaitMetric(0, depthMetric)
		})
	}
}

func TestACleanStopReleasesWhatIsQueued(t *testing.T) {
	t.Parallel()
	for d, signal := range map[direction]syscall.Signal{inbound: syscall.SIGTERM, outbound: syscall.SIGUSR2} {
		t.Run(string(d), func(t *testing.T) {
			t.Parallel()
			s := guarded(t, ipv4, d, "protocol: udp, limits: [{leaky_bucket: {rate: 1/6s, capacity: 4}}]")
			f := s.newFlow()
			f.send(5)
			s.eventually("a queue", func() bool { return s.metric(depthMetric) >= 3 })
			s.check(s.daemon.Stop(signal))
			f.expect(1, 5)
		})
	}
}

func TestAQueuedCallMeetsItsGuardsWhenItLeaves(t *testing.T) {
	const queue = "protocol: http, limits: [{leaky_bucket: {rate: 1/3s, capacity: 1}}], "
	tour(t, routes(outbound, ipv4),
		scene{"breaker", queue + "timeouts: {response: 1m}, breaker: {consecutive_failures: 1, open_for: 1m}", func(s *stage) {
			listener := s.listen()
			first, firstCallee := s.connect(listener)
			second, secondCallee := s.connect(listener)
			first.deliver(firstCallee, get)
			second.send(get)
			firstCallee.deliver(first, serverError)
			second.expectRefusal(http.StatusServiceUnavailable, "breaker")
			secondCallee.expectNothing()
		}},
		scene{"bulkhead", queue + "bulkhead: {max_requests: 1}", func(s *stage) {
			listener := s.listen()
			first, firstCallee := s.connect(listener)
			second, secondCallee := s.connect(listener)
			first.deliver(firstCallee, get)
			second.send(get)
			firstCallee.deliver(first, success)
			secondCallee.expect(get)
		}},
		scene{"deadline", queue + "timeouts: {response: 2s}", func(s *stage) {
			s.useConnections(2)
			s.expectMetric(0, callsMetric, "outcome=timeout")
		}},
	)
}
