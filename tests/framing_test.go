package tests

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/lab/labtest"
)

// httpRoutes are the conditions under which every HTTP case must hold.
var httpRoutes = []route{
	{ipv4, inbound}, {ipv6, outbound}, {loopback, inbound}, {bare, outbound}, {lossy, inbound}, {lossy, outbound},
}

func requestAllowance(n int, keys ...string) string {
	return "protocol: http, " + allowance(n, keys...)
}

func post(body string) string {
	return fmt.Sprintf("POST /form HTTP/1.1\r\nHost: h\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
}

func okWith(body string) string {
	return fmt.Sprintf("HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
}

// chunked returns the end of a head, and a chunked body with a trailer.
func chunked(chunks ...string) string {
	var message strings.Builder
	message.WriteString("Transfer-Encoding: chunked\r\n\r\n")
	for _, chunk := range chunks {
		fmt.Fprintf(&message, "%x;note=1\r\n%s\r\n", len(chunk), chunk)
	}
	return message.String() + "0\r\nChecksum: 1\r\n\r\n"
}

func TestH1EachRequestIsChargedOnceHoweverItIsCut(t *testing.T) {
	whole := post("abc")
	cuts := len(whole) - 1
	tour(t, httpRoutes,
		scene{"split", requestAllowance(cuts), func(s *stage) {
			caller, callee := s.connect(s.listen())
			for cut := 1; cut <= cuts; cut++ {
				caller.deliver(callee, whole[:cut])
				exchange(caller, callee, whole[cut:], success)
			}
			s.expectCounts(cuts, 0)
			expectLimited(caller, callee, get)
		}},
		scene{"byte-by-byte", requestAllowance(1, "only: {path: /form}"), func(s *stage) {
			caller, callee := s.connect(s.listen())
			for i := range whole {
				caller.deliver(callee, whole[i:i+1])
			}
			callee.deliver(caller, success)
			for i := range whole {
				if caller.trySend(whole[i:i+1]) != nil {
					break
				}
				time.Sleep(time.Millisecond)
			}
			caller.expectRefusal(http.StatusTooManyRequests, "token_bucket")
			if seen := callee.leftovers(); strings.Contains(seen, "\r\n\r\n") {
				s.t.Fatalf("the endpoint saw %q", seen)
			}
		}},
		scene{"fifty-admitted", requestAllowance(50), func(s *stage) {
			caller, callee := s.connect(s.listen())
			exchange(caller, callee, strings.Repeat(get, 50), strings.Repeat(success, 50))
			s.expectCounts(50, 0)
			expectLimited(caller, callee, get)
		}},
		scene{"fifty-cut-short", requestAllowance(20), func(s *stage) {
			caller, callee := s.connect(s.listen())
			caller.send(strings.Repeat(get, 50))
			callee.expect(strings.Repeat(get, 20))
			callee.deliver(caller, strings.Repeat(success, 20))
			caller.expectRefusal(http.StatusTooManyRequests, "token_bucket")
			callee.expectNothing()
			s.expectMetric(20, admittedMetric)
		}},
		scene{"many-segments", requestAllowance(200), func(s *stage) {
			caller, callee := s.connect(s.listen())
			for range 10 {
				exchange(caller, callee, strings.Repeat(post(noise(900)), 20), strings.Repeat(okWith(noise(900)), 20))
			}
			s.expectCounts(200, 0)
			s.awaitMetric(0, unframedMetric)
			expectLimited(caller, callee, get)
		}},
	)
}

func TestH2ABodyIsNeverReadAsAMessage(t *testing.T) {
	// Each part travels in segments of its own, so that the look-alikes begin segments.
	inParts := func(from, to *peer, message, lookAlike string) {
		for _, part := range strings.SplitAfter(message, lookAlike) {
			from.deliver(to, strings.TrimSuffix(part, lookAlike))
			if strings.HasSuffix(part, lookAlike) {
				from.deliver(to, lookAlike)
			}
		}
	}
	tour(t, httpRoutes, scene{"look-alikes", requestAllowance(3), func(s *stage) {
		caller, callee := s.connect(s.listen())
		inParts(caller, callee, post(get+get), get)
		inParts(callee, caller, okWith(serverError+serverError), serverError)
		inParts(caller, callee, "POST / HTTP/1.1\r\nHost: h\r\n"+chunked(get, get), get)
		inParts(callee, caller, "HTTP/1.1 200 OK\r\n"+chunked(serverError, serverError), serverError)
		exchange(caller, callee, post(strings.Repeat(get, 5000)), okWith(strings.Repeat(serverError, 5000)))
		s.expectCounts(3, 0)
		s.expectMetric(0, callsMetric, "outcome=status")
		expectLimited(caller, callee, get)
	}})
}

func TestH3ARefusedUploadIsAnsweredAndUnseen(t *testing.T) {
	upload := noise(8 << 20)
	tour(t, httpRoutes,
		scene{"write-then-read", requestAllowance(1), func(s *stage) {
			caller, callee := s.connect(s.useConnections(1))
			expectLimited(caller, callee, post(upload))
		}},
		scene{"go-client", requestAllowance(1), func(s *stage) {
			listener := s.useConnections(1)
			client := http.Client{Transport: &http.Transport{DialContext: s.Client.Dial}, Timeout: labtest.Patience}
			response, err := client.Post("http://"+s.address(), "application/octet-stream", strings.NewReader(upload))
			s.check(err)
			defer response.Body.Close()
			if _, err := io.ReadAll(response.Body); err != nil || response.StatusCode != http.StatusTooManyRequests {
				s.t.Fatalf("got %s (%v), want 429", response.Status, err)
			}
			s.check(listener.SetDeadline(time.Now().Add(quiet)))
			if conn, err := listener.Accept(); err == nil {
				s.newPeer(conn).expectNothing()
			}
		}},
	)
}

func TestH4AnAnswerNeverLandsInsideAnother(t *testing.T) {
	body := noise(200 << 10)
	refusedAfter := func(response string, sent int) func(*stage) {
		return func(s *stage) {
			caller, callee := s.connect(s.listen())
			exchange(caller, callee, get, response[:sent])
			caller.send(get)
			s.eventually("the refusal", func() bool { return s.metric(refusedMetric) > 0 })
			callee.deliver(caller, response[sent:])
			caller.expectRefusal(http.StatusTooManyRequests, "token_bucket")
			callee.expectNothing()
			s.expectCounts(1, 1)
		}
	}
	tour(t, httpRoutes,
		scene{"before-the-head", requestAllowance(1), refusedAfter(okWith(body), 0)},
		scene{"in-the-head", requestAllowance(1), refusedAfter(okWith(body), 20)},
		scene{"in-the-body", requestAllowance(1), refusedAfter(okWith(body), 5000)},
		scene{"in-a-chunk", requestAllowance(1), refusedAfter("HTTP/1.1 200 OK\r\n"+chunked(body, "end"), 5000)},
	)
}

func TestH5EveryShapeOfMessagePassesUnchanged(t *testing.T) {
	// The turns alternate between caller and endpoint, and make one call.
	converse := func(s *stage, turns []string) (caller, callee *peer) {
		caller, callee = s.connect(s.listen())
		for i := 0; i < len(turns); i += 2 {
			exchange(caller, callee, turns[i], turns[i+1])
		}
		s.awaitMetric(1, callsMetric, "outcome=success")
		s.expectCounts(1, 0)
		s.expectMetric(0, unframedMetric)
		return caller, callee
	}
	// The next request and its answer show that both directions have kept their place.
	keptAlive := func(name string, turns ...string) scene {
		return scene{name, requestAllowance(2), func(s *stage) {
			caller, callee := converse(s, turns)
			exchange(caller, callee, get, serverError)
			s.awaitMetric(1, callsMetric, "outcome=status")
			expectLimited(caller, callee, get)
		}}
	}
	final := func(name string, turns ...string) scene {
		return scene{name, requestAllowance(1), func(s *stage) {
			caller, callee := converse(s, turns)
			callee.Close()
			if rest, err := io.ReadAll(caller.within(labtest.Patience)); len(rest) > 0 || err != nil {
				s.t.Fatalf("read %q (%v), want an orderly close", rest, err)
			}
			s.expectMetric(1, callsMetric)
		}}
	}
	tour(t, httpRoutes,
		keptAlive("chunks", "PUT / HTTP/1.1\r\nHost: h\r\n"+chunked("a", noise(9000)), "HTTP/1.1 200 OK\r\n"+chunked(noise(9000), "b")),
		keptAlive("head", request("HEAD", "/"), "HTTP/1.1 200 OK\r\nContent-Length: 500\r\n\r\n"),
		keptAlive("no-content", get, "HTTP/1.1 204 No Content\r\n\r\n"),
		keptAlive("not-modified", get, "HTTP/1.1 304 Not Modified\r\nContent-Length: 500\r\n\r\n"),
		keptAlive("continue",
			"PUT / HTTP/1.1\r\nHost: h\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n", "HTTP/1.1 100 Continue\r\n\r\n",
			"body", success),
		keptAlive("long-head", "GET / HTTP/1.1\r\nHost: h\r\nCookie: "+strings.Repeat("c", 20_000)+"\r\n\r\n", success),
		keptAlive("event-stream",
			get, "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n",
			"", "9\r\ndata: 1\n\n\r\n", "", "9\r\ndata: 2\n\n\r\n", "", "0\r\n\r\n"),
		final("http10", "GET / HTTP/1.0\r\n\r\n", "HTTP/1.0 200 OK\r\n\r\nuntil the close", "", serverError),
		final("websocket",
			"GET /chat HTTP/1.1\r\nHost: h\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
			"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
			"\x81\x82\x00\x00\x00\x00hi", "\x81\x02hi", get, serverError),
	)
}

// foreignOpenings are the first bytes of callers that do not speak HTTP/1.x.
var foreignOpenings = map[string]string{
	"tls":    "\x16\x03\x01\x00\x2f\x01\x00\x00\x2b\x03\x03" + noise(41),
	"http2":  "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\x00\x00\x00\x04\x00\x00\x00\x00\x00",
	"broken": "POST / HTTP/1.1\r\nHost: h\r\nContent-Length: 1x\r\n\r\n" + get,
}

func TestH6ForeignTrafficIsNoWayRoundAnInboundLimit(t *testing.T) {
	var scenes []scene
	for name, opening := range foreignOpenings {
		scenes = append(scenes, scene{name, requestAllowance(100), func(s *stage) {
			caller, callee := s.connect(s.listen())
			caller.send(opening)
			caller.expectReset()
			callee.expectNothing()
			s.awaitMetric(1, unframedMetric)
		}})
	}
	tour(t, routes(inbound, ipv4, ipv6, loopback, bare, lossy), scenes...)
}

func TestH6ForeignTrafficOtherwisePassesAsTCP(t *testing.T) {
	var scenes []scene
	for name, opening := range foreignOpenings {
		scenes = append(scenes, scene{name, requestAllowance(5, "unit: connections"), func(s *stage) {
			caller, callee := s.connect(s.listen())
			exchange(caller, callee, opening, noise(3000))
			exchange(caller, callee, noise(3000), noise(3000))
			s.awaitMetric(1, unframedMetric)
			s.expectMetric(0, refusedMetric)
		}})
	}
	tour(t, httpRoutes, scenes...)
}

func TestH8NoSpellingOfAPathAvoidsItsLimit(t *testing.T) {
	var scenes []scene
	for name, target := range map[string]string{
		"plain": "/login?next=1", "slashes": "//login", "dots": "/a/../login", "dot": "/./login",
		"escape": "/%6cogin", "absolute": "http://h/login", "capitals": "/LOGIN",
	} {
		scenes = append(scenes, scene{name, requestAllowance(1, "only: {method: POST, path: /login}"), func(s *stage) {
			caller, callee := s.connect(s.listen())
			exchange(caller, callee, request("POST", target), success)
			for _, free := range []string{request("POST", "/home"), request("POST", "/log"), request("GET", "/login")} {
				exchange(caller, callee, free, success)
			}
			expectLimited(caller, callee, request("POST", target))
		}})
	}
	tour(t, httpRoutes, scenes...)
}
