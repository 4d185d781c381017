package lifecycle

import (
	"encoding/json"
	"net"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/lab/labtest"
)

func TestO8FailedStartLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	tests := []struct {
		name, config string
		prepare      func(*testing.T, *lab.Namespace)
		code         int
		says         string
	}{
		{"bad config", rules("{name: a, inbound: {port: 70000}}"), func(*testing.T, *lab.Namespace) {}, 2, "70000"},
		{"metrics port taken", rules(quota(portA, 1)), func(t *testing.T, n *lab.Namespace) {
			listener, err := n.Listen("tcp", "127.0.0.1:9464")
			labtest.Check(t, err)
			t.Cleanup(func() { _ = listener.Close() })
		}, 1, "metrics.listen"},
		{"last hook refused", "xdp: true\ninterfaces: [lo, eth0, full0]\n" + rules(slowQueue(portA)), func(t *testing.T, n *lab.Namespace) {
			addCrowdedDevice(t, n, "full0")
		}, 1, "full0"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			t.Parallel()
			host := labtest.Pair(t, lab.Veth).Server
			tt.prepare(t, host)
			before := footprint(t, host)
			d := labtest.NewDaemon(t, host, tt.config)
			expectExit(t, d.Start(t.Context()), tt.code, tt.says)
			expectNoTrace(t, d, before)
		})
	}
}

func TestFailedStartLeavesAnEarlierAgentsRulesInForce(t *testing.T) {
	t.Parallel()
	s := newSite(t, lab.Veth)
	d := labtest.Daemon(t, s.Server, rules(quota(portA, 2)))
	labtest.Check(t, d.Stop(syscall.SIGUSR2))

	d.MetricsAddress = at(portB)
	expectExit(t, d.Start(t.Context()), 1, "metrics.listen")
	s.expectAdmitted(at(portA), 2)
}

func TestSecondAgentOnTheSamePinsIsRefused(t *testing.T) {
	t.Parallel()
	s := newSite(t, lab.Veth)
	first := labtest.Daemon(t, s.Server, rules(quota(portA, 2)))
	second := labtest.NewDaemon(t, s.Server, rules(quota(portB, 2)))
	second.PinDir, second.MetricsAddress = first.PinDir, "127.0.0.1:9465"

	expectExit(t, second.Start(t.Context()), 1, first.PinDir)
	s.expectAdmitted(at(portA), 2)
	s.expectUnlimited(at(portB))
	awaitMetric(t, first, 2, "meshd_admitted_total")
}

func TestSystemdHearsOfEachStage(t *testing.T) {
	t.Parallel()
	d := labtest.NewDaemon(t, labtest.Namespace(t), rules(quota(portA, 1)))
	path := filepath.Join(filepath.Dir(d.ControlSocket), "notify")
	systemd, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: path})
	labtest.Check(t, err)
	defer systemd.Close()
	d.Env = []string{"NOTIFY_SOCKET=" + path, "WATCHDOG_USEC=600000"}

	expect := func(want string) {
		t.Helper()
		labtest.Check(t, systemd.SetReadDeadline(time.Now().Add(labtest.Patience)))
		for buffer := make([]byte, 512); ; {
			n, err := systemd.Read(buffer)
			labtest.Check(t, err)
			got := string(buffer[:n])
			if strings.HasPrefix(got, want) {
				return
			}
			if got != "WATCHDOG=1" {
				t.Fatalf("got %q, want %q", got, want)
			}
		}
	}
	labtest.Check(t, d.Start(t.Context()))
	expect("READY=1")
	expect("WATCHDOG=1")

	labtest.Check(t, d.WriteConfig("rules: ["))
	labtest.Check(t, d.Signal(syscall.SIGHUP))
	expect("RELOADING=1\nMONOTONIC_USEC=")
	expect("READY=1")

	labtest.Check(t, d.Signal(syscall.SIGTERM))
	expect("STOPPING=1")
	labtest.Check(t, d.Wait())
}

func TestLogIsJSONOnRequestAndWarnsOfTheConfig(t *testing.T) {
	t.Parallel()
	d := labtest.NewDaemon(t, labtest.Namespace(t), rules(quota(22, 1)))
	expectExit(t, d.Start(t.Context(), "--log-format", "xml"), 2, "text or json")
	earlier := len(d.Log())

	labtest.Check(t, d.Start(t.Context(), "--log-format", "json"))
	labtest.Check(t, d.Stop(syscall.SIGTERM))
	warned := false
	for line := range strings.Lines(d.Log()[earlier:]) {
		var record struct{ Level, Warning string }
		labtest.Check(t, json.Unmarshal([]byte(line), &record))
		warned = warned || record.Level == "WARN" && strings.Contains(record.Warning, "SSH")
	}
	if !warned {
		t.Error("no warning of a rule that covers SSH")
	}
}
