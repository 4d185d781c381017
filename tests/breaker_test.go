package tests

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/lab/labtest"
)

const (
	// brief opens at the first failure and soon probes; lasting stays open for the rest of a test.
	brief   = "breaker: {consecutive_failures: 1, open_for: 200ms}"
	lasting = "breaker: {consecutive_failures: 1, open_for: 1m}"

	patientHTTP = "protocol: http, timeouts: {response: 1m}, "
)

// failOnce makes one call that the endpoint answers with a 500, and returns its connection.
func (s *stage) failOnce(listener *net.TCPListener) (caller, callee *peer) {
	s.t.Helper()
	caller, callee = s.connect(listener)
	exchange(caller, callee, get, serverError)
	return caller, callee
}

// expectRecovery calls a healthy HTTP endpoint until the breaker has closed.
func (s *stage) expectRecovery(listener *net.TCPListener) {
	s.t.Helper()
	s.check(listener.SetDeadline(time.Time{}))
	go func() { _ = http.Serve(listener, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})) }()
	s.eventually("a call to get through", func() bool {
		caller := s.dial()
		defer caller.Close()
		caller.send(get)
		got, err := caller.tryAnswer()
		return err == nil && got.status == http.StatusOK
	})
	s.awaitState("closed")
}

// race runs 200 callers at once and returns how many succeeded.
func race(call func() bool) int {
	var callers sync.WaitGroup
	var succeeded atomic.Int32
	start := make(chan struct{})
	for range 200 {
		callers.Go(func() {
			<-start
			if call() {
				succeeded.Add(1)
			}
		})
	}
	close(start)
	callers.Wait()
	return int(succeeded.Load())
}

func TestAnOpenBreakerKeepsCallsFromTheEndpoint(t *testing.T) {
	tour(t, routes(outbound, ipv4, ipv6, loopback, tun),
		scene{"tcp", lasting, func(s *stage) {
			listener := s.listen()
			caller, callee := s.connect(listener)
			s.check(listener.Close())
			s.expectDialRefused()
			s.awaitState("open")
			listener = s.listen()
			s.expectDialRefused()
			s.expectNoConnection(listener)
			exchange(caller, callee, "still", "here")
			s.expectMetric(1, callsMetric, "outcome=refused")
			s.expectMetric(1, refusedMetric, "reason=breaker")
		}},
		scene{"drop", "breaker: {consecutive_failures: 1, open_for: 1m, action: drop}", func(s *stage) {
			s.expectDialRefused()
			s.awaitState("open")
			s.expectDialIgnored()
		}},
		scene{"request-reply", "protocol: request-reply, timeouts: {response: 1m}, " + lasting, func(s *stage) {
			listener := s.listen()
			pooled, pooledCallee := s.connect(listener)
			exchange(pooled, pooledCallee, "ping", "pong")
			caller, callee := s.connect(listener)
			caller.deliver(callee, "ping")
			callee.abort()
			s.awaitState("open")
			pooled.send("ping")
			pooled.expectReset()
			pooledCallee.expectEnd()
			s.expectDialRefused()
		}},
		scene{"shadow", "mode: shadow, " + lasting, func(s *stage) {
			s.expectDialRefused()
			s.awaitState("open")
			s.useConnections(2)
			s.awaitMetric(2, refusedMetric, "mode=shadow", "reason=breaker")
		}},
		scene{"recovery", brief, func(s *stage) {
			for failures := 1; failures <= 2; failures++ {
				s.expectDialRefused()
				s.awaitMetric(failures, callsMetric, "outcome=refused")
				s.eventually("the next half-open state", func() bool {
					time.Sleep(2 * quiet)
					return s.metric(stateMetric, "state=half_open") == 1
				})
			}
			s.expectRecovery(s.listen())
		}},
	)
}

func TestB1AProbeThatNeverEndsFreesItsPlace(t *testing.T) {
	halfOpen := func(s *stage) *net.TCPListener {
		listener := s.listen()
		s.failOnce(listener)
		s.awaitState("half_open")
		return listener
	}
	tour(t, routes(outbound, ipv4),
		scene{"idles", "protocol: http, timeouts: {connect: 1s, response: 2s}, " + brief, func(s *stage) {
			listener := halfOpen(s)
			s.connect(listener)
			s.expectRecovery(listener)
		}},
		scene{"killed", patientHTTP + brief, func(s *stage) {
			listener := halfOpen(s)
			probe, callee := s.connect(listener)
			probe.deliver(callee, get)
			s.check(handOver(s.t, s.Client, "hold", probe).Kill())
			s.expectRecovery(listener)
		}},
		scene{"limited", patientHTTP + brief + ", " + allowance(1, "only: {path: /scarce}"), func(s *stage) {
			listener := s.listen()
			caller, callee := s.connect(listener)
			exchange(caller, callee, request("GET", "/scarce"), serverError)
			s.awaitState("half_open")
			expectLimited(caller, callee, request("GET", "/scarce"))
			s.expectRecovery(listener)
		}},
		scene{"crowded", patientHTTP + brief + ", bulkhead: {max_connections: 1}", func(s *stage) {
			pooled, callee := s.failOnce(s.listen())
			s.awaitState("half_open")
			probe := s.dial()
			probe.send(get)
			probe.expectRefusal(http.StatusServiceUnavailable, "bulkhead")
			exchange(pooled, callee, get, success)
			s.awaitState("closed")
		}},
	)
}

func TestB2ACallFromBeforeTheTripIsIgnored(t *testing.T) {
	endsLate := func(response string) func(*stage) {
		return func(s *stage) {
			listener := s.listen()
			old, oldCallee := s.connect(listener)
			old.deliver(oldCallee, get)
			s.failOnce(listener)
			s.awaitState("half_open")
			oldCallee.deliver(old, response)
			s.expectStateHolds("half_open")
			exchange(old, oldCallee, get, success)
			s.awaitState("closed")
		}
	}
	const keys = patientHTTP + "breaker: {consecutive_failures: 1, open_for: 1s}"
	tour(t, routes(outbound, ipv4),
		scene{"success", keys, endsLate(success)},
		scene{"failure", keys, endsLate(serverError)},
	)
}

func TestB3HalfOpenAdmitsExactlyItsProbes(t *testing.T) {
	const keys = "timeouts: {response: 1m}, breaker: {consecutive_failures: 1, open_for: 200ms, success_threshold: 3}"
	play := func(s *stage) {
		s.expectDialRefused()
		s.awaitState("half_open")
		listener := s.listen()
		admitted := race(func() bool {
			caller, err := s.tryDial(labtest.Patience)
			return err == nil && caller.trySend("?") == nil
		})
		if admitted != 3 {
			s.t.Fatalf("%d probes were admitted, want 3", admitted)
		}
		go serveEcho(listener)
		s.awaitState("closed")
	}
	tour(t, routes(outbound, ipv4), scene{"tcp", keys, play}, scene{"request-reply", "protocol: request-reply, " + keys, play})
}

func TestB4EarlyCancelsAndIdleClosesAreNotFailures(t *testing.T) {
	play := func(s *stage) {
		listener := s.listen()
		for _, end := range []func(*peer){func(p *peer) { p.Close() }, (*peer).abort} {
			caller, callee := s.connect(listener)
			caller.deliver(callee, get)
			end(caller)
			callee.expectEnd()
			callee.Close()

			caller, callee = s.connect(listener)
			exchange(caller, callee, get, success)
			end(callee)
			caller.expectEnd()
			caller.Close()
		}
		s.awaitMetric(2, callsMetric, "outcome=cancelled")
		s.expectMetric(2, callsMetric, "outcome=success")
		s.expectMetric(4, callsMetric)
		s.expectStateHolds("closed")
	}
	tour(t, routes(outbound, ipv4),
		scene{"http", patientHTTP + lasting, play},
		scene{"request-reply", "protocol: request-reply, timeouts: {response: 1m}, " + lasting, play},
		scene{"tcp", "timeouts: {response: 1m}, " + lasting, play},
	)
}

func TestB5AStoppedServerOpensTheBreaker(t *testing.T) {
	t.Parallel()
	s := newStage(t, ipv4)
	server := handOver(t, s.Server, "echo", s.listen())
	if !s.dial().echoes() {
		t.Fatal("the server does not answer")
	}
	s.guard(outbound, "protocol: request-reply, timeouts: {response: 500ms}, breaker: {consecutive_failures: 2, open_for: 1s}")
	s.check(server.Signal(syscall.SIGSTOP))
	_, err := syscall.Wait4(server.Pid, nil, syscall.WUNTRACED, nil)
	s.check(err)
	for range 2 {
		caller := s.dial()
		caller.send("ping")
		caller.expectReset()
	}
	s.awaitMetric(2, callsMetric, "outcome=timeout")
	s.awaitMetric(0, stateMetric, "state=closed")

	s.check(server.Signal(syscall.SIGCONT))
	s.eventually("a call to get through", func() bool {
		caller, err := s.tryDial(labtest.Patience)
		return err == nil && caller.echoes()
	})
	s.awaitState("closed")
}

func TestB6AVanishedNeighbourFailsFastAndRecovers(t *testing.T) {
	const keys = "timeouts: {connect: 1s}, breaker: {consecutive_failures: 2, open_for: 1s}"
	tour(t, routes(outbound, ipv4, ipv6), scene{"neighbour", keys, func(s *stage) {
		for _, family := range []string{"ipv4", "ipv6"} {
			s.check(s.Client.Sysctl("net."+family+".neigh."+lab.Device+".retrans_time_ms", "100"))
		}
		listener := s.listen()
		s.connect(listener)

		own := s.host + map[string]string{lab.ServerIPv4: "/24", lab.ServerIPv6: "/64"}[s.host]
		address, err := netlink.ParseAddr(own)
		s.check(err)
		serverLink, err := s.Server.Link(lab.Device)
		s.check(err)
		s.check(s.Server.Netlink.AddrDel(serverLink, address))
		clientLink, err := s.Client.Link(lab.Device)
		s.check(err)
		s.check(s.Client.Netlink.NeighDel(&netlink.Neigh{LinkIndex: clientLink.Attrs().Index, IP: address.IP}))

		s.eventually("the breaker to refuse a call", func() bool {
			_, err := s.tryDial(2 * time.Second)
			return errors.Is(err, syscall.ECONNREFUSED) && s.metric(refusedMetric, "reason=breaker") > 0
		})
		s.eventually("a call that no rule names to fail too", func() bool {
			_, err := s.at(s.host, s.port+1).tryDial(quiet)
			return errors.Is(err, syscall.ECONNREFUSED)
		})
		s.check(s.Server.AddAddresses(lab.Device, own))
		s.eventually("a call to get through", func() bool {
			_, err := s.tryDial(2 * time.Second)
			return err == nil
		})
		s.awaitState("closed")
	}})
}

func TestB11OnlyTheFailingEndpointsBreakerOpens(t *testing.T) {
	t.Parallel()
	s := newStage(t, ipv4)
	s.check(s.Server.AddAddresses(lab.Device, "10.0.0.3/24"))
	s.start(outbound, fmt.Sprintf(`rules: [{name: guard, outbound: {to: ["10.0.0.0/29:8080", "10.0.0.2:8081"]}, %s}]`, lasting))
	s.expectDialRefused()
	s.awaitState("open")
	for _, healthy := range []*stage{s.at("10.0.0.3", 8080), s.at(s.host, 8081)} {
		healthy.useConnections(2)
		healthy.awaitState("closed")
	}
	s.listen()
	s.expectDialRefused()
}

func TestB13ADefaultBreakerOpensOnAHungEndpoint(t *testing.T) {
	tour(t, routes(outbound, ipv4),
		scene{"lone-caller", "protocol: http, timeouts: {response: 100ms}, breaker: {}", func(s *stage) {
			s.listen()
			for range 5 {
				caller := s.dial()
				caller.send(get)
				caller.expectRefusal(http.StatusGatewayTimeout, "timeout")
			}
			s.awaitState("open")
		}},
		scene{"impatient-callers", "protocol: http, timeouts: {response: 6s}, breaker: {}", func(s *stage) {
			listener := s.listen()
			var callers []*peer
			for range 5 {
				caller, callee := s.connect(listener)
				caller.deliver(callee, get)
				callers = append(callers, caller)
			}
			time.Sleep(1600 * time.Millisecond)
			for _, caller := range callers {
				caller.Close()
			}
			s.awaitState("open")
			s.expectMetric(5, callsMetric, "outcome=abandoned")
		}},
	)
}

func TestBreakerTriggers(t *testing.T) {
	opensAtTheLast := func(responses ...string) func(*stage) {
		return func(s *stage) {
			caller, callee := s.connect(s.listen())
			for i, response := range responses {
				if i == len(responses)-1 {
					s.expectStateHolds("closed")
				}
				exchange(caller, callee, get, response)
			}
			s.awaitState("open")
		}
	}
	const notFound = "HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n"
	breaker := func(keys string) string { return patientHTTP + "breaker: {window: 1m, open_for: 1m, " + keys + "}" }
	tour(t, routes(outbound, ipv4),
		scene{"consecutive", breaker("consecutive_failures: 2"), opensAtTheLast(serverError, success, serverError, serverError)},
		scene{"count", breaker("failure_count: 2"), opensAtTheLast(serverError, success, success, serverError)},
		scene{"rate", breaker("failure_rate: 50%, minimum_calls: 4"), opensAtTheLast(serverError, serverError, success, success)},
		scene{"statuses", breaker(`failure_count: 1, failure_statuses: ["404"]`), opensAtTheLast(serverError, notFound)},
		scene{"fast", breaker("slow_call: 30s, minimum_calls: 2"), func(s *stage) {
			s.useConnections(3)
			s.expectStateHolds("closed")
		}},
		scene{"slow", breaker("slow_call: 50ms, slow_rate: 100%, minimum_calls: 2"), func(s *stage) {
			caller, callee := s.connect(s.listen())
			for range 2 {
				caller.deliver(callee, get)
				time.Sleep(100 * time.Millisecond)
				callee.deliver(caller, success)
			}
			s.awaitState("open")
			s.expectMetric(2, "meshd_call_duration_seconds_count")
		}},
	)
}

func TestABreakerCanBeForcedAndHandedBack(t *testing.T) {
	tour(t, routes(outbound, ipv4),
		scene{"open", brief, func(s *stage) {
			listener := s.useConnections(1)
			s.command("breaker", "open", s.rule, s.address())
			time.Sleep(2 * quiet)
			s.expectDialRefused()
			s.command("breaker", "auto", s.rule, s.address())
			s.expectRecovery(listener)
		}},
		scene{"open-unseen", brief, func(s *stage) {
			listener := s.listen()
			s.command("breaker", "open", s.rule)
			s.expectDialRefused()
			s.command("breaker", "auto", s.rule)
			s.expectRecovery(listener)
		}},
		scene{"close", lasting, func(s *stage) {
			s.expectDialRefused()
			s.awaitState("open")
			s.command("breaker", "close", s.rule)
			s.expectDialRefused()
			s.awaitMetric(2, callsMetric, "outcome=refused")
			s.expectStateHolds("closed")
			s.useConnections(1)
		}},
	)
}
