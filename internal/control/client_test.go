package control_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/control"
	"github.com/meshd/meshd/internal/dataplane"
	"github.com/meshd/meshd/internal/report/reporttest"
)

func TestFrozenDaemonTimesOutAndIsLeftNoOrder(t *testing.T) {
	path := filepath.Join(reporttest.SocketDir(t), "meshd.sock")
	frozen, err := net.Listen("unix", path)
	check(t, err)
	defer frozen.Close()
	client := control.NewClient(path)
	client.SetPatience(100 * time.Millisecond)

	wantError(t, client.ForceBreaker(t.Context(), "db", netip.AddrPort{}, control.ForceOpen), "may be frozen")
	conn, err := frozen.Accept()
	check(t, err)
	defer conn.Close()
	waiting, err := io.ReadAll(conn)
	check(t, err)
	if strings.Contains(string(waiting), "POST") {
		t.Errorf("a thawed daemon would obey %q", waiting)
	}

	_, err = client.Status(t.Context())
	wantError(t, err, "did not answer within 100ms")
	wantError(t, client.Events(t.Context(), nil), "may be frozen")
}

func TestStreamThatFreezesTimesOut(t *testing.T) {
	daemon := &reporttest.Daemon{}
	path, _ := daemon.Serve(t)
	client := control.NewClient(path)
	client.SetPatience(200 * time.Millisecond) // less than the time between heartbeats
	wantError(t, client.Events(t.Context(), nil), "may be frozen")
}

// follow publishes a refusal again and again until the stream ends, since a client cannot tell when it is heard.
func follow(ctx context.Context, daemon *reporttest.Daemon, path string, each func(control.Event) error) error {
	done := make(chan error)
	go func() { done <- control.NewClient(path).Events(ctx, each) }()
	for {
		select {
		case err := <-done:
			return err
		case <-time.After(5 * time.Millisecond):
			daemon.Feed.Observe(dataplane.Event{
				Kind: dataplane.EventRefusal, Rule: "dns", Reason: "token_bucket", Weight: 7,
				Caller: netip.MustParseAddrPort("[2001:db8::1]:4000"), Endpoint: netip.MustParseAddrPort("[2001:db8::2]:53"),
			})
		}
	}
}

func TestRefusalsReachListenersAndStatus(t *testing.T) {
	daemon := &reporttest.Daemon{State: reporttest.Busy()}
	path, _ := daemon.Serve(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	check(t, follow(ctx, daemon, path, func(e control.Event) error {
		if e.Rule != "dns" || e.Count == 0 || e.Count%7 != 0 || e.Caller.String() != "[2001:db8::1]:4000" || e.Time.IsZero() {
			t.Errorf("got %+v", e)
		}
		cancel()
		return nil
	}))

	status, err := control.NewClient(path).Status(t.Context())
	check(t, err)
	if got := status.MostRefused; len(got) != 1 || got[0].Caller.String() != "2001:db8::1" || got[0].Count < 7 {
		t.Errorf("most refused: %+v", got)
	}
}

func TestStreamEndsWithTheDaemon(t *testing.T) {
	daemon := &reporttest.Daemon{}
	path, stop := daemon.Serve(t)
	wantError(t, follow(t.Context(), daemon, path, func(control.Event) error { stop(); return nil }), "has stopped")
}

func TestStreamEndsWhenItCannotBePrinted(t *testing.T) {
	daemon := &reporttest.Daemon{}
	path, _ := daemon.Serve(t)
	full := errors.New("disk full")
	if err := follow(t.Context(), daemon, path, func(control.Event) error { return full }); !errors.Is(err, full) {
		t.Errorf("got %v", err)
	}
}
