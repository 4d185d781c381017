package metrics

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/meshd/meshd/internal/report"
	"github.com/meshd/meshd/internal/report/reporttest"
)

type source struct {
	snapshot report.Snapshot
	err      error
	starting bool
}

func (s source) Snapshot() (report.Snapshot, error) { return s.snapshot, s.err }
func (s source) Ready() bool                        { return !s.starting }

func get(from source, path string) (int, string) {
	response := httptest.NewRecorder()
	handler(from).ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
	return response.Code, response.Body.String()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantSamples(t *testing.T, snapshot report.Snapshot, samples ...string) {
	t.Helper()
	_, text := get(source{snapshot: snapshot}, "/metrics")
	for _, sample := range samples {
		if !strings.Contains(text, "\n"+sample+"\n") {
			t.Errorf("missing: %s", sample)
		}
	}
}

func TestReadingsBecomeSamples(t *testing.T) {
	wantSamples(t, reporttest.Busy(),
		`meshd_build_info{version="1.2.3"} 1`,
		`meshd_interface_attached{interface="eth0",hook="xdp"} 1`,
		`meshd_interface_attached{interface="lo",hook="xdp"} 0`,
		`meshd_reload_failures_total 1`,
		`meshd_rule_info{rule="dns",direction="inbound",protocol="udp",mode="enforce",unit="packets"} 1`,
		`meshd_admitted_total{rule="shop"} 5400`,
		`meshd_refused_total{rule="shop",mode="enforce",reason="sliding_window"} 31`,
		`meshd_refused_total{rule="shop",mode="shadow",reason="token_bucket"} 7`,
		`meshd_refused_total{rule="orders-db",mode="enforce",reason="bulkhead"} 0`,
		`meshd_queue_wait_seconds_total{rule="orders-db"} 5`,
		`meshd_bulkhead_slots{rule="orders-db",unit="connections"} 18`,
		`meshd_calls_total{rule="suggestions",endpoint="10.0.1.2:8080",outcome="timeout"} 30`,
		`meshd_calls_total{rule="suggestions",endpoint="10.0.1.1:8080",outcome="timeout"} 0`,
		`meshd_call_duration_seconds_bucket{rule="suggestions",le="0.008388608"} 0`,
		`meshd_call_duration_seconds_bucket{rule="suggestions",le="0.016777216"} 970`,
		`meshd_call_duration_seconds_bucket{rule="suggestions",le="1.073741824"} 970`,
		`meshd_call_duration_seconds_bucket{rule="suggestions",le="2.147483648"} 1000`,
		`meshd_call_duration_seconds_count{rule="suggestions"} 1000`,
		`meshd_breaker_state{rule="suggestions",endpoint="10.0.1.1:8080",state="closed"} 1`,
		`meshd_breaker_state{rule="suggestions",endpoint="10.0.1.2:8080",state="closed"} 0`,
		`meshd_breaker_state{rule="suggestions",endpoint="10.0.1.2:8080",state="open"} 1`,
		`meshd_breaker_transitions_total{rule="suggestions",state="open"} 3`,
		`meshd_cluster_state{state="sharing"} 1`,
		`meshd_cluster_share{rule="suggestions",limit="0"} 0.4`,
	)
}

func TestForcingARuleShowsOnEachOfItsEndpoints(t *testing.T) {
	snapshot := reporttest.Busy()
	snapshot.Forced = map[string]report.State{"suggestions": report.Open}
	wantSamples(t, snapshot,
		`meshd_breaker_state{rule="suggestions",endpoint="10.0.1.1:8080",state="open"} 1`,
		`meshd_breaker_forced{rule="suggestions"} 1`,
	)
}

func TestOddTextStaysInsideItsLabel(t *testing.T) {
	snapshot := reporttest.Busy()
	snapshot.Interfaces[0].Name = "a\"}\n\\\xff"
	wantSamples(t, snapshot, `meshd_interface_attached{interface="a\"}\n\\`+"\uFFFD"+`",hook="tcx"} 1`)
}

func TestRuleHasOnlyTheSeriesThatCanMove(t *testing.T) {
	_, text := get(source{snapshot: reporttest.Busy()}, "/metrics")
	got := regexp.MustCompile(`meshd_\w+{rule="dns"`).FindAllString(text, -1)
	want := strings.Fields("rule_info admitted_total refused_total tracked_keys evictions_total")
	for i := range want {
		want[i] = "meshd_" + want[i] + `{rule="dns"`
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	for _, impossible := range []string{`5432",outcome="status"`, `meshd_breaker_state{rule="orders-db"`} {
		if strings.Contains(text, impossible) {
			t.Errorf("has %s", impossible)
		}
	}
}

func TestFamiliesPassTheChecksThatARegistryWouldMake(t *testing.T) {
	problems, err := testutil.GatherAndLint(prometheus.Gatherers{gatherer(source{snapshot: reporttest.Large(40, 100)})})
	check(t, err)
	for _, problem := range problems {
		t.Errorf("%s: %s", problem.Metric, problem.Text)
	}
}

func TestManualListsEverySeriesAndNoOther(t *testing.T) {
	page, err := os.ReadFile("../../docs/metrics.md")
	check(t, err)
	var documented, served []string
	for _, row := range regexp.MustCompile("(?m)^\\| `(meshd_.*?)` \\| (\\w+) \\|").FindAllStringSubmatch(string(page), -1) {
		documented = append(documented, row[1]+" "+row[2])
	}
	families, err := gatherer(source{snapshot: reporttest.Busy()}).Gather()
	check(t, err)
	for _, family := range families {
		var labels []string
		for _, pair := range family.Metric[0].Label {
			labels = append(labels, pair.GetName())
		}
		if name := family.GetName(); strings.HasPrefix(name, "meshd_") {
			name = strings.TrimSuffix(name+"{"+strings.Join(labels, ",")+"}", "{}")
			served = append(served, name+" "+strings.ToLower(family.GetType().String()))
		}
	}
	for _, series := range slices.Concat(documented, served) {
		if inPage, inScrape := slices.Contains(documented, series), slices.Contains(served, series); inPage != inScrape {
			t.Errorf("%s: documented %v, served %v", series, inPage, inScrape)
		}
	}
}

func TestProbesAndFailures(t *testing.T) {
	starting := source{starting: true}
	for _, test := range []struct {
		from       source
		path, text string
		status     int
	}{
		{starting, "/healthz", "ok", 200},
		{starting, "/readyz", "not every rule", 503},
		{starting, "/metrics", "meshd_ready 0", 200},
		{source{}, "/readyz", "ready", 200},
		{source{err: errors.New("unreadable map")}, "/metrics", "unreadable map", 500},
		{source{}, "/debug/pprof/", "not found", 404},
	} {
		if status, text := get(test.from, test.path); status != test.status || !strings.Contains(text, test.text) {
			t.Errorf("%s: got %d %.80q, want %d %q", test.path, status, text, test.status, test.text)
		}
	}
}

func TestServerHoldsItsAddressUntilItsContextEnds(t *testing.T) {
	server, err := Listen("127.0.0.1:0")
	check(t, err)
	address := server.Addr().String()
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- server.Serve(ctx, source{}) }()

	if _, err := Listen(address); err == nil || !strings.Contains(err.Error(), "metrics.listen") {
		t.Errorf("a second server got %v", err)
	}
	response, err := http.Get("http://" + address + "/healthz")
	check(t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		t.Errorf("got %s", response.Status)
	}
	cancel()
	check(t, <-done)
	check(t, server.Close())
}

// BenchmarkScrape asks for gzip, as Prometheus does.
func BenchmarkScrape(b *testing.B) {
	for _, size := range [][2]int{{10, 10}, {1000, 250}, {4096, 1024}, {4096, 10000}} {
		b.Run(fmt.Sprintf("rules=%d/endpoints=%d", size[0], size[1]), func(b *testing.B) {
			serve := handler(source{snapshot: reporttest.Large(size[0], size[1])})
			request := httptest.NewRequest(http.MethodGet, "/metrics", nil)
			request.Header.Set("Accept-Encoding", "gzip")
			b.ReportAllocs()
			for b.Loop() {
				serve.ServeHTTP(&httptest.ResponseRecorder{}, request)
			}
		})
	}
}
