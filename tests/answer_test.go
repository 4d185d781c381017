package tests

import (
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/meshd/meshd/internal/lab/labtest"
)

const (
	fallback     = `fallback: {status: 200, headers: {Content-Type: application/json}, body: '{"items":[]}'}`
	fallbackBody = `{"items":[]}`
)

func (p *peer) expectFallback(reason string) {
	p.t.Helper()
	got := p.expectRefusal(http.StatusOK, reason)
	if got.body != fallbackBody || got.header.Get("Content-Type") != "application/json" {
		p.t.Fatalf("got %+v, want the fallback", got)
	}
}

func TestALimitAnswers429WithTheTimeToWait(t *testing.T) {
	tour(t, bothWays(ipv4, loopback6, tun),
		scene{"retry-after", requestAllowance(1) + ", bulkhead: {max_requests: 9}, " + fallback, func(s *stage) {
			listener := s.listen()
			pooled, callee := s.connect(listener)
			exchange(pooled, callee, get, success)
			for _, caller := range []*peer{pooled, s.dial()} {
				caller.send(get)
				got := caller.expectRefusal(http.StatusTooManyRequests, "token_bucket")
				if wait, err := strconv.Atoi(got.header.Get("Retry-After")); err != nil || wait < 3500 || wait > 3601 {
					s.t.Fatalf("Retry-After is %q, want about an hour", got.header.Get("Retry-After"))
				}
			}
			callee.expectEnd()
		}},
		scene{"window", "protocol: http, limits: [{sliding_window: {window: 1h, threshold: 2}}]", func(s *stage) {
			s.useConnections(2)
			caller := s.dial()
			caller.send(get)
			caller.expectRefusal(http.StatusTooManyRequests, "sliding_window")
		}},
		scene{"head", requestAllowance(1) + ", bulkhead: {max_requests: 9}", func(s *stage) {
			s.useConnections(1)
			caller := s.dial()
			caller.send(request("HEAD", "/"))
			got, err := io.ReadAll(caller.within(labtest.Patience))
			if err != nil || !strings.HasPrefix(string(got), "HTTP/1.1 429") || !strings.HasSuffix(string(got), "\r\n\r\n") {
				s.t.Fatalf("got %q (%v), want a 429 with no body", got, err)
			}
		}},
		scene{"shadow", "mode: shadow, " + requestAllowance(1), func(s *stage) {
			s.useConnections(3)
			s.awaitMetric(2, refusedMetric, "mode=shadow")
		}},
	)
}

func TestAFullBulkheadAnswers503OrTheFallback(t *testing.T) {
	crowdOut := func(s *stage) *peer {
		busy, callee := s.connect(s.listen())
		busy.deliver(callee, get)
		caller := s.dial()
		caller.send(get)
		return caller
	}
	unavailable := func(s *stage) { crowdOut(s).expectRefusal(http.StatusServiceUnavailable, "bulkhead") }
	tour(t, bothWays(ipv4, loopback6),
		scene{"requests", "protocol: http, bulkhead: {max_requests: 1}", unavailable},
		scene{"connections", "protocol: http, bulkhead: {max_connections: 1}", unavailable},
		scene{"fallback", "protocol: http, bulkhead: {max_requests: 1}, " + fallback, func(s *stage) {
			crowdOut(s).expectFallback("bulkhead")
		}},
	)
}

func TestAnOpenBreakerAnswersInTheEndpointsPlace(t *testing.T) {
	largest := strings.Repeat("x", 900)
	tour(t, routes(outbound, ipv4, ipv6, loopback, loopback6, tun, bare, lossy),
		scene{"default", patientHTTP + lasting, func(s *stage) {
			listener := s.listen()
			pooled, callee := s.failOnce(listener)
			s.awaitState("open")
			for _, caller := range []*peer{pooled, s.dial()} {
				caller.send(get)
				caller.expectRefusal(http.StatusServiceUnavailable, "breaker")
			}
			callee.expectNothing()
			s.expectNoConnection(listener)
			s.expectMetric(1, callsMetric)
		}},
		scene{"fallback", patientHTTP + lasting + ", " + fallback, func(s *stage) {
			pooled, _ := s.failOnce(s.listen())
			s.awaitState("open")
			for _, caller := range []*peer{pooled, s.dial()} {
				caller.send(post(noise(100 << 10)))
				caller.expectFallback("breaker")
			}
		}},
		scene{"endpoint-gone", patientHTTP + lasting + ", fallback: {status: 200, body: " + largest + "}", func(s *stage) {
			s.expectDialRefused()
			s.awaitState("open")
			client := http.Client{Transport: &http.Transport{DialContext: s.Client.Dial}, Timeout: labtest.Patience}
			for range 20 {
				response, err := client.Get("http://" + s.address())
				s.check(err)
				body, err := io.ReadAll(response.Body)
				response.Body.Close()
				if err != nil || string(body) != largest {
					s.t.Fatalf("got %s, %q (%v); want the fallback", response.Status, body, err)
				}
			}
		}},
	)
}

func TestATimeoutAnswersWithTheFallback(t *testing.T) {
	tour(t, routes(outbound, ipv4), scene{"pooled", "protocol: http, timeouts: {response: 1s}, " + fallback, func(s *stage) {
		caller, callee := s.connect(s.listen())
		exchange(caller, callee, get, success)
		caller.deliver(callee, get)
		caller.expectFallback("timeout")
		callee.expectReset()
	}})
}
