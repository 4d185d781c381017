//go:build interop

package monitoring

import (
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/lab/labtest"
)

// Nothing listens on port 81, nor where the fleet's server should be.
const config = `
cluster: {url: "redis://127.0.0.1:6379/0", name: test}
rules:
  - name: web
    protocol: http
    outbound: {to: "10.0.0.2:80"}
    limits:
      - leaky_bucket: {rate: 20/s, capacity: 20}
      - {mode: shadow, per: destination, sliding_window: {window: 1m, threshold: 1}}
      - {scope: cluster, token_bucket: {rate: 1000/s}}
    bulkhead: {max_requests: 10}
    timeouts: {response: 10s}
  - name: gone
    outbound: {to: "10.0.0.2:81"}
    breaker: {consecutive_failures: 2, open_for: 200ms}
`

func TestAlertRulesPassTheirUnitTests(t *testing.T) {
	promtool(t, "", "test", "rules", strings.Replace(alertsFile, ".yaml", "_test.yaml", 1))
}

func TestPrometheusAnswersEveryDashboardQuery(t *testing.T) {
	pair := labtest.Pair(t, lab.Veth)
	listener, err := pair.Server.Listen("tcp", "10.0.0.2:80")
	labtest.Check(t, err)
	defer listener.Close()
	go func() { _ = http.Serve(listener, http.NotFoundHandler()) }()
	daemon := labtest.Daemon(t, pair.Client, config)
	server := startPrometheus(t, daemon)

	// Every series that an alert reads must exist too, and the two faults in the config must show.
	alerts, err := os.ReadFile(alertsFile)
	labtest.Check(t, err)
	unanswered := slices.Concat(dashboardQueries(t), regexp.MustCompile(`meshd_\w+`).FindAllString(string(alerts), -1),
		[]string{`ALERTS{alertname="MeshdBreakerOpen",rule="gone"}`, `ALERTS{alertname="MeshdFleetServerAway"}`})
	defer func() {
		for _, query := range unanswered {
			t.Errorf("no data: %s", query)
		}
	}()

	caller := client(pair.Client)
	labtest.Eventually(t, "every query to have data", func() bool {
		for range 4 {
			response, err := caller.Get("http://10.0.0.2/")
			labtest.Check(t, err)
			response.Body.Close()
			if conn, err := pair.Client.Dial(t.Context(), "tcp", "10.0.0.2:81"); err == nil {
				conn.Close()
				t.Fatal("something listens on port 81")
			}
		}
		unanswered = slices.DeleteFunc(unanswered, func(query string) bool {
			series, err := server.query(query)
			labtest.Check(t, err)
			return series > 0
		})
		return len(unanswered) == 0
	})

	_, exposition, err := daemon.Get("/metrics")
	labtest.Check(t, err)
	promtool(t, exposition, "check", "metrics")
	if strings.Contains(exposition, "10.0.0.1") {
		t.Errorf("the caller's address is in\n%s", exposition)
	}
}

// dashboardQueries returns the expression of each panel and variable, as Grafana sends it with All chosen.
func dashboardQueries(t *testing.T) []string {
	t.Helper()
	text, err := os.ReadFile("../../deploy/grafana/meshd.json")
	labtest.Check(t, err)
	var dashboard struct {
		Panels []struct {
			Type, Title string
			Targets     []struct{ Expr string }
		}
		Templating struct{ List []struct{ Query string } }
	}
	labtest.Check(t, json.Unmarshal(text, &dashboard))

	var queries []string
	fill := strings.NewReplacer("$instance", ".+", "$rule", ".+", "$__rate_interval", "1m").Replace
	for _, panel := range dashboard.Panels {
		if len(panel.Targets) == 0 && panel.Type != "row" {
			t.Errorf("panel %q has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			queries = append(queries, fill(target.Expr))
		}
	}
	for _, variable := range dashboard.Templating.List {
		if m := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`).FindStringSubmatch(variable.Query); m != nil {
			queries = append(queries, fill(m[1])+" and on ("+m[2]+`) {`+m[2]+`!=""}`)
		}
	}
	return queries
}

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "promtool", args...)
	cmd.Stdin = strings.NewReader(input)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %s: %v\n%s", strings.Join(args, " "), err, output)
	}
}
