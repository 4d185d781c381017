//go:build interop

package interop

import (
	"strings"
	"testing"

	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/lab/labtest"
)

func TestB5FrozenRedisTimesOutOpensTheBreakerAndRecovers(t *testing.T) {
	p := labtest.Pair(t, lab.Veth)
	server := serve(t, p, "6379", command(t, "redis-server",
		"--bind", lab.ServerIPv4, "--protected-mode", "no", "--save", "", "--dir", scratchDir(t)))
	d := labtest.Daemon(t, p.Client, `
rules:
  - name: cache
    protocol: request-reply
    outbound: {to: "10.0.0.2:6379"}
    timeouts: {response: 700ms}
    breaker: {consecutive_failures: 2, open_for: 1s}
`)
	cli := func(args ...string) string {
		output, _ := p.Client.Run(command(t, "redis-cli", append([]string{"-h", lab.ServerIPv4}, args...)...))
		return strings.TrimSpace(output)
	}
	if got := cli("SET", "colour", "teal"); got != "OK" {
		t.Fatalf("SET: %s", got)
	}

	pooled := make(chan string, 1)
	go func() { pooled <- cli("-r", "3000", "-i", "0.01", "GET", "colour") }()
	labtest.Eventually(t, "calls on one connection to be counted one by one", func() bool {
		return labtest.Metric(t, d, "meshd_calls_total", "outcome=success") > 10
	})

	thaw := freeze(t, server)
	if got := <-pooled; !strings.Contains(got, "reset by peer") {
		t.Fatalf("the pooled client was not released by a reset: %s", got)
	}
	labtest.Eventually(t, "redis-cli to be refused", func() bool {
		return strings.Contains(cli("GET", "colour"), "Connection refused")
	})
	if got := labtest.Metric(t, d, "meshd_calls_total", "outcome=timeout"); got < 2 {
		t.Errorf("the breaker opened after %v timeouts, want at least 2", got)
	}

	thaw()
	labtest.Eventually(t, "redis-cli to get through", func() bool { return cli("GET", "colour") == "teal" })
	awaitBreaker(t, d, "closed")
}
