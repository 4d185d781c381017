package cluster

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"math"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

const secret = "hunter2"

var quota = Limit{ID: LimitID{Rule: "vendor:api"}, Unit: "requests", Rate: 1000}

// ledger is a Plane that keeps what it is told.
type ledger struct {
	offered map[LimitID]uint64
	shares  map[LimitID]float64
	err     error
}

func (l *ledger) Demand() (map[LimitID]uint64, error) { return l.offered, nil }

func (l *ledger) SetShare(id LimitID, share float64) error {
	if l.err == nil {
		l.shares[id] = share
	}
	return l.err
}

// subject is a Member whose rounds the test runs by hand.
type subject struct {
	*Member
	plane  *ledger
	output bytes.Buffer
}

func newSubject(t *testing.T, o Options, limits ...Limit) *subject {
	t.Helper()
	s := &subject{plane: &ledger{offered: map[LimitID]uint64{}, shares: map[LimitID]float64{}}}
	o.Plane, o.Log = s.plane, slog.New(slog.NewTextHandler(&s.output, nil))
	var err error
	if s.Member, err = New(o); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	s.reload(limits...)
	return s
}

func (s *subject) reload(limits ...Limit) {
	s.SetLimits(limits)
	s.adoptLimits()
}

func (s *subject) share() float64 { return s.plane.shares[quota.ID] }

func absentServer(t *testing.T) string {
	return "unix://:" + secret + "@" + filepath.Join(t.TempDir(), "absent")
}

func TestServerAbsentAtStartMeansAnEvenShareOfTheExpectedHosts(t *testing.T) {
	s := newSubject(t, Options{URL: absentServer(t), ExpectedHosts: 4}, quota)
	if s.FirstShare() != 0.25 || s.Status().State != StateConnecting {
		t.Errorf("before any exchange: first share %v, status %+v", s.FirstShare(), s.Status())
	}
	for range 5 {
		s.exchange(t.Context(), time.Now())
	}
	status, output := s.Status(), s.output.String()
	if s.share() != 0.25 || status.State != StateAway || status.Failures != 5 || status.Error == "" {
		t.Errorf("share %v, status %+v", s.share(), status)
	}
	if strings.Count(output, "\n") != 1 || !strings.Contains(output, "away") {
		t.Errorf("want one line about the outage, got:\n%s", output)
	}
	if strings.Contains(output+status.Error+status.Server, secret) {
		t.Errorf("the password is in the log or in %+v:\n%s", status, output)
	}
}

func TestNextAgentKnowsTheFleetsSize(t *testing.T) {
	file := filepath.Join(t.TempDir(), "state")
	firstShare := func(name string) float64 {
		return newSubject(t, Options{URL: absentServer(t), Name: name, StateFile: file, ExpectedHosts: 2}).FirstShare()
	}
	if err := saveSize(file, "my fleet", 10); err != nil {
		t.Fatal(err)
	}
	if same, other := firstShare("my fleet"), firstShare("other"); same != 0.1 || other != 0.5 {
		t.Errorf("first shares are %v in the same fleet and %v in another", same, other)
	}
	for _, broken := range []string{"", `"my fleet" 1`, "\"my fleet\" 0\n"} {
		if err := os.WriteFile(file, []byte(broken), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := firstShare("my fleet"); got != 0.5 {
			t.Errorf("state %q gave a first share of %v", broken, got)
		}
	}
}

func TestShareThatCouldNotBeSetIsTriedAgainAndLoggedOnce(t *testing.T) {
	s := newSubject(t, Options{URL: absentServer(t), ExpectedHosts: 2}, quota)
	s.plane.err = errors.New("no such limit")
	s.exchange(t.Context(), time.Now())
	s.exchange(t.Context(), time.Now())
	s.plane.err = nil
	s.exchange(t.Context(), time.Now())
	if s.share() != 0.5 || strings.Count(s.output.String(), "no such limit") != 1 {
		t.Errorf("share %v, log:\n%s", s.share(), &s.output)
	}
}

func TestUnchangedShareIsSetAgainEachHour(t *testing.T) {
	s := newSubject(t, Options{URL: absentServer(t), ExpectedHosts: 2}, quota)
	start := time.Now()
	for _, round := range []struct {
		at  time.Duration
		set float64
	}{{0, 0.5}, {time.Minute, 0}, {time.Hour, 0.5}, {time.Hour + time.Minute, 0}} {
		clear(s.plane.shares)
		if s.exchange(t.Context(), start.Add(round.at)); s.share() != round.set {
			t.Errorf("the round at %v set %v, want %v", round.at, s.share(), round.set)
		}
	}
}

func TestNewAsksNoNameServer(t *testing.T) {
	usual := net.DefaultResolver
	defer func() { net.DefaultResolver = usual }()
	var asked atomic.Bool
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		asked.Store(true)
		return nil, errors.ErrUnsupported
	}}
	if newSubject(t, Options{URL: "redis://fleet.test"}); asked.Load() {
		t.Error("New waited for a look-up")
	}
}

func TestBadURLIsRefusedWithoutQuotingIt(t *testing.T) {
	for _, url := range []string{
		"", "http://:hunter2@host", "redis://:hunter2@host/x", "redis://:hunter2%zz@host", "redis://host?hunter2=1",
		"redis://:hunter2/x@host", ":hunter2@host",
	} {
		if _, err := New(Options{URL: url}); !errors.Is(err, errBadURL) {
			t.Errorf("New(%q) = %v", url, err)
		}
	}
}

func TestServersErrorsAreMadeSafeToShow(t *testing.T) {
	s := newSubject(t, Options{URL: absentServer(t)})
	for text, want := range map[string]string{
		"ERR unknown command 'auth', with args beginning with: 'hunt": "ERR unknown command 'auth'",
		"ERR hunter2 is wrong":    "ERR xxxxx is wrong",
		"ERR \x1b[2J":             "ERR \uFFFD[2J",
		strings.Repeat("é", 1000): strings.Repeat("é", maxText),
	} {
		if got := s.server.explain(errors.New(text)).Error(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAnswerThatCouldLiftALimitIsRefused(t *testing.T) {
	asks := []ask{{Limit: "l", Rate: 10}}
	with := func(g grant) answer { return answer{Hosts: 1, IntervalMS: 200, Grants: map[string]grant{"l": g}} }
	good := with(grant{Share: 1, Hosts: 1, FleetRate: 10})
	if err := good.check(asks); err != nil {
		t.Fatal(err)
	}
	for name, a := range map[string]answer{
		"share above 1": with(grant{Share: 1.1, Hosts: 1, FleetRate: 10}),
		"share below 0": with(grant{Share: -1, Hosts: 1, FleetRate: 10}),
		"higher rate":   with(grant{Share: 1, Hosts: 1, FleetRate: 11}),
		"NaN rate":      with(grant{Share: 1, Hosts: 1, FleetRate: math.NaN()}),
		"no sharers":    with(grant{Share: 1, FleetRate: 10}),
		"no grant":      {Hosts: 1, IntervalMS: 200},
		"no hosts":      {IntervalMS: 200, Grants: good.Grants},
		"no interval":   {Hosts: 1, Grants: good.Grants},
		"long interval": {Hosts: 1, IntervalMS: 3_600_000, Grants: good.Grants},
	} {
		if a.check(asks) == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}

func TestHostIDIsStableAndDiffersByPinDir(t *testing.T) {
	id := func(pinDir string) string {
		id, err := HostID(pinDir)
		if err != nil {
			t.Fatal(err)
		}
		return id
	}
	if a, again, b := id("/sys/fs/bpf/a"), id("/sys/fs/bpf/a/"), id("/sys/fs/bpf/b"); a != again || a == b {
		t.Errorf("got %q, %q and %q", a, again, b)
	}
}
