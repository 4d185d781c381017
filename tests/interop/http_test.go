//go:build interop

package interop

import (
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/lab/labtest"
)

const largeUpload = 8 << 20

var (
	hello    = answer{Status: http.StatusOK, Body: "hello"}
	fallback = answer{Status: http.StatusOK, Refused: "breaker", Body: `{"items":[]}`}
)

func TestClientsReadMeshdsAnswersAndRecover(t *testing.T) {
	for name, start := range clients {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startNginx(t)
			call := start(t, s.Client)
			meetLimits(t, s, call)
			meetBreaker(t, s, call)
		})
	}
}

func expect(t *testing.T, what string, got, want answer) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

// refusal checks that an answer is a limit's 429, and returns how long it says to wait.
func refusal(t *testing.T, what string, got answer) time.Duration {
	t.Helper()
	seconds, err := strconv.Atoi(got.RetryAfter)
	if got.Status != http.StatusTooManyRequests || got.Refused != "token_bucket" || err != nil || seconds < 1 {
		t.Fatalf("%s: got %+v, want a 429 with Retry-After", what, got)
	}
	return time.Duration(seconds) * time.Second
}

func meetLimits(t *testing.T, s nginx, call client) {
	labtest.Daemon(t, s.Server, `
rules:
  - name: web
    protocol: http
    inbound: {port: 8080}
    limits:
      - {only: {path: /hourly}, token_bucket: {rate: 1/h, capacity: 2}}
      - {only: {path: /brief}, token_bucket: {rate: 1/s}}
`)
	for range 2 {
		expect(t, "a request within the limit", call(plainURL+"/hourly", 0), hello)
	}
	wait := refusal(t, "a request over the limit", call(plainURL+"/hourly", 0))
	if wait > time.Hour+time.Second || wait < time.Hour-lifetime {
		t.Errorf("told to wait %v for a token that comes once an hour", wait)
	}
	refusal(t, "an upload on a new connection", call(plainURL+"/hourly", largeUpload))
	expect(t, "a request after a refused upload", call(plainURL+"/", 0), hello)
	refusal(t, "an upload on a pooled connection", call(plainURL+"/hourly", largeUpload))

	var got answer
	labtest.Eventually(t, "a refusal", func() bool {
		got = call(plainURL+"/brief", 0)
		return got != hello
	})
	time.Sleep(refusal(t, "a second request in one second", got))
	expect(t, "a request after Retry-After", call(plainURL+"/brief", 0), hello)
	s.awaitRequests(t, "/hourly", 2)
}

// meetBreaker starts meshd under a pool that is already open.
func meetBreaker(t *testing.T, s nginx, call client) {
	d := labtest.Daemon(t, s.Client, `
rules:
  - name: web
    protocol: http
    outbound: {to: "10.0.0.2:8080"}
    timeouts: {response: 10s}
    breaker: {consecutive_failures: 3, open_for: 500ms}
    fallback: {status: 200, headers: {Content-Type: application/json}, body: '{"items":[]}'}
`)
	var got answer
	labtest.Eventually(t, "the breaker to open", func() bool {
		got = call(plainURL+"/broken", 0)
		return got.Status != http.StatusInternalServerError
	})
	got.RetryAfter = ""
	expect(t, "a request at an open breaker", got, fallback)
	labtest.Eventually(t, "a probe to get through", func() bool { return call(plainURL+"/", 0) == hello })
	awaitBreaker(t, d, "closed")

	_, err := d.Run("breaker", "open", "web")
	labtest.Check(t, err)
	freeze(t, s.process)
	for _, upload := range []int{0, largeUpload, 0} {
		expect(t, "a request that the endpoint cannot answer", call(plainURL+"/", upload), fallback)
	}
}

func TestWrkCountsRefusalsAndNoSocketErrors(t *testing.T) {
	s := startNginx(t)
	labtest.Daemon(t, s.Server, `
rules:
  - name: web
    protocol: http
    inbound: {port: 8080}
    limits: [{only: {path: /hourly}, token_bucket: {rate: 1/h, capacity: 100}}]
`)
	wrk := func(path string) (answered, refused int) {
		report := mustRun(t, s.Client, command(t, "wrk", "-t1", "-c4", "-d1s", "--timeout", "20s", plainURL+path))
		if strings.Contains(report, "Socket errors") {
			t.Errorf("wrk %s:\n%s", path, report)
		}
		return figure(report, `(\d+) requests in`), figure(report, `Non-2xx or 3xx responses: (\d+)`)
	}

	if answered, refused := wrk("/hourly"); answered-refused != 100 || refused == 0 {
		t.Errorf("%d answers, of which %d were refusals; want all but 100", answered, refused)
	}
	if answered, refused := wrk("/"); answered == 0 || refused > 0 {
		t.Errorf("a path with no limit got %d answers, of which %d were refusals", answered, refused)
	}
	s.awaitRequests(t, "/hourly", 100)
}

// figure returns the number that the pattern captures, or 0.
func figure(report, pattern string) (n int) {
	if match := regexp.MustCompile(pattern).FindStringSubmatch(report); match != nil {
		n, _ = strconv.Atoi(match[1])
	}
	return n
}
