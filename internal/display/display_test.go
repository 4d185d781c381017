package display_test

import (
	"encoding/json"
	"flag"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/meshd/meshd/internal/cluster"
	"github.com/meshd/meshd/internal/control"
	"github.com/meshd/meshd/internal/dataplane"
	"github.com/meshd/meshd/internal/display"
	"github.com/meshd/meshd/internal/report"
	"github.com/meshd/meshd/internal/report/reporttest"
)

var update = flag.Bool("update", false, "rewrite the files in testdata")

var now = reporttest.Now

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func status(snapshot report.Snapshot) *control.Status {
	s := control.NewStatus(now, &snapshot, []control.RefusedCaller{
		{Caller: netip.MustParseAddr("203.0.113.9"), Rule: "dns", Reason: "token_bucket", Count: 88000, Last: now},
		{Caller: netip.MustParseAddr("2001:db8::5"), Rule: "shop", Reason: "token_bucket", Shadow: true, Count: 7, Last: now.Add(-75 * time.Second)},
	})
	return &s
}

func render(t *testing.T, s *control.Status) string {
	t.Helper()
	var out strings.Builder
	check(t, display.Status(&out, s))
	return out.String()
}

func wantFile(t *testing.T, name, got string) {
	t.Helper()
	if *update {
		check(t, os.WriteFile("testdata/"+name, []byte(got), 0o644))
	}
	want, err := os.ReadFile("testdata/" + name)
	check(t, err)
	if got != string(want) {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestStatusOfABusyHost(t *testing.T) {
	wantFile(t, "busy.txt", render(t, status(reporttest.Busy())))
}

func troubled() *control.Status {
	s := reporttest.Busy()
	s.Interfaces, s.Unresolved = nil, []string{"db.internal"}
	s.Reloads.LastError = strings.Repeat("meshd.yaml:3: rule \"dns\": unknown key brust\n", 7)
	s.Stats.Untracked, s.Stats.QueueOverflow, s.Stats.Rules[1].Unframed = 1, 1200, 4
	s.Forced = map[string]report.State{"suggestions": report.Open}
	s.Cluster.State, s.Cluster.Error, s.Cluster.Limits[0].FleetRate = cluster.StateAway, "connection refused", 500
	troubled := status(s)
	troubled.Fleet = &cluster.Fleet{Hosts: []cluster.Host{
		{ID: "web-1", Age: 120 * time.Millisecond, Limits: s.Cluster.Limits},
		{ID: "web-2", Age: 2 * time.Second, Open: []cluster.Endpoint{{Rule: "suggestions", Address: "10.0.1.2:8080"}}, MoreOpen: 3},
	}}
	return troubled
}

func TestStatusOfAHostInTrouble(t *testing.T) {
	wantFile(t, "troubled.txt", render(t, troubled()))
}

func TestLongListsKeepWhatIsInTrouble(t *testing.T) {
	snapshot := reporttest.Large(1000, 2000)
	snapshot.Stats.Rules[998].Refused[0] = 1e9
	snapshot.Endpoints[1999].Breaker.State = report.HalfOpen
	text := render(t, status(snapshot))
	for _, want := range []string{"orders-db-998 ", "and 980 more; --json", "1 half-open, 1,999 closed", "10.1.7.207:8080"} {
		if !strings.Contains(text, want) {
			t.Errorf("%q is not in\n%s", want, text)
		}
	}
	if lines := strings.Count(text, "\n"); lines > 100 {
		t.Errorf("%d lines", lines)
	}
}

const escapes = "\x1b[2J\x07\r\t\x7f\u009b\u202e\U000e0001\x9b"

func TestNoTextCanActOnTheTerminal(t *testing.T) {
	// Put the escapes at the end of every string but the times and addresses.
	plain, err := json.Marshal(troubled())
	check(t, err)
	quoted, err := json.Marshal(escapes)
	check(t, err)
	spoilt := regexp.MustCompile(`(":\[?"(?:[a-zA-Z/]|1\.2|10\.0\.0\.9)(?:[^"\\]|\\.)*)"`).ReplaceAll(plain, append([]byte("${1}"), quoted[1:]...))
	s := new(control.Status)
	check(t, json.Unmarshal(spoilt, s))
	s.Interfaces = []report.Interface{{Name: escapes, XDPNote: escapes}}

	var out strings.Builder
	check(t, display.Status(&out, s))
	check(t, display.JSON(&out, s, "  "))
	check(t, display.Event(&out, control.Event{Kind: escapes, Rule: escapes, Reason: escapes}))
	text := out.String()
	if at := strings.IndexFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }); at >= 0 || !utf8.ValidString(text) {
		t.Errorf("not plain at byte %d of %q", at, text)
	}
	if !strings.Contains(text, `dns\x1b[2J\a\r\t\x7f\u009b\u202e`) {
		t.Errorf("the escapes are not spelt out in %s", text)
	}
}

func TestEscapedJSONKeepsItsMeaning(t *testing.T) {
	want := strings.ToValidUTF8(escapes, "") + "é 漢 <&>"
	var out strings.Builder
	check(t, display.JSON(&out, want, ""))
	var got string
	check(t, json.Unmarshal([]byte(out.String()), &got))
	if got != want || strings.Count(out.String(), "\n") != 1 {
		t.Errorf("%q became %s", want, &out)
	}
}

func TestEventLines(t *testing.T) {
	caller, endpoint := netip.MustParseAddrPort("10.0.0.1:40000"), netip.MustParseAddrPort("[2001:db8::7]:8080")
	var out strings.Builder
	for _, e := range []control.Event{
		{Kind: dataplane.EventRefusal, Rule: "shop", Reason: "token_bucket", Shadow: true, Caller: caller, Endpoint: endpoint, Count: 1200},
		{Kind: dataplane.EventTimeout, Rule: "suggestions", Reason: "response", Caller: caller, Endpoint: endpoint, Count: 1},
		{Kind: control.EventTransition, Rule: "suggestions", Endpoint: endpoint, From: report.Open, To: report.HalfOpen},
		{Kind: control.EventTransition, Rule: "suggestions", Reason: "forced", From: report.Closed, To: report.Open},
		{Kind: control.EventMissed, Count: 12},
	} {
		e.Time = now
		check(t, display.Event(&out, e))
	}
	wantFile(t, "events.txt", out.String())
}
