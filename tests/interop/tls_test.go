//go:build interop

package interop

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/meshd/meshd/internal/lab/labtest"
)

// curlTLS fetches paths on one connection, and returns the bodies or curl's complaint.
func (s nginx) curlTLS(t *testing.T, paths ...string) string {
	args := []string{"--disable", "--silent", "--show-error", "--max-time", "20", "--cacert", filepath.Join(s.dir, "tls.pem")}
	for _, path := range paths {
		args = append(args, secureURL+path)
	}
	output, _ := s.Client.Run(command(t, "curl", args...))
	return output
}

// couldNotConnect starts curl's complaint about a refused connection.
const couldNotConnect = "curl: (7)"

func TestCurlOverTLSMeetsAConnectionLimit(t *testing.T) {
	s := startNginx(t)
	labtest.Daemon(t, s.Server, `
rules:
  - name: web
    inbound: {port: 8443}
    limits: [{token_bucket: {rate: 1/h, capacity: 2}}]
`)
	for range 2 {
		if got := s.curlTLS(t, "/", "/large", "/"); got != "hello"+s.large+"hello" {
			t.Fatalf("three requests on an admitted connection: %.200s", got)
		}
	}
	if got := s.curlTLS(t, "/"); !strings.HasPrefix(got, couldNotConnect) {
		t.Errorf("the third connection was not refused: %s", got)
	}
}

// The alert that ends a session looks like a request, and nginx often closes before curl does.
func TestTheEndOfATLSSessionIsNoFailure(t *testing.T) {
	s := startNginx(t)
	d := labtest.Daemon(t, s.Client, `
rules:
  - name: web
    protocol: request-reply
    outbound: {to: "10.0.0.2:8443"}
    timeouts: {response: 20s}
`)
	for range 30 {
		if got := s.curlTLS(t, "/"); got != "hello" {
			t.Fatal(got)
		}
	}
	succeeded := labtest.Metric(t, d, "meshd_calls_total", "outcome=success")
	if reset := labtest.Metric(t, d, "meshd_calls_total", "outcome=reset"); succeeded < 30 || reset > 0 {
		t.Errorf("30 sessions made %v successes and %v resets", succeeded, reset)
	}
}

func TestCurlOverTLSIsReleasedFromAFrozenServerAndRecovers(t *testing.T) {
	for _, protocol := range []string{"tcp", "request-reply"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			s := startNginx(t)
			d := labtest.Daemon(t, s.Client, `
rules:
  - name: web
    protocol: `+protocol+`
    outbound: {to: "10.0.0.2:8443"}
    timeouts: {response: 1s}
    breaker: {consecutive_failures: 1, open_for: 1s}
`)
			thaw := freeze(t, s.process)
			if got := s.curlTLS(t, "/"); !strings.Contains(got, "reset by peer") {
				t.Fatalf("curl was not released by a reset: %s", got)
			}
			labtest.Eventually(t, "curl to be refused", func() bool {
				return strings.HasPrefix(s.curlTLS(t, "/"), couldNotConnect)
			})

			thaw()
			labtest.Eventually(t, "curl to get through", func() bool { return s.curlTLS(t, "/large") == s.large })
			awaitBreaker(t, d, "closed")
		})
	}
}
