package main

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/meshd/meshd/internal/cluster"
	"github.com/meshd/meshd/internal/control"
	"github.com/meshd/meshd/internal/report/reporttest"
	"github.com/meshd/meshd/pkg/policy"
)

// expect runs a command line and wants that exit status, and each text on stdout or, after a
// failure, on stderr. It returns stdout.
func expect(t *testing.T, line string, status int, texts ...string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	got := execute(strings.Fields(line), &stdout, &stderr)
	said := stdout.String()
	if status != exitOK {
		said = stderr.String()
	}
	if got != status {
		t.Errorf("meshd %s: exit status %d, want %d\n%s%s", line, got, status, &stdout, &stderr)
	}
	for _, text := range texts {
		if !strings.Contains(said, text) {
			t.Errorf("meshd %s: %q is not in\n%s", line, text, said)
		}
	}
	return stdout.String()
}

// serve starts the daemon and makes it the one that commands find.
func serve(t *testing.T, daemon *reporttest.Daemon) string {
	t.Helper()
	path, _ := daemon.Serve(t)
	t.Setenv("MESHD_CONTROL_SOCKET", path)
	return path
}

func configFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "meshd.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestVersionComesFromTheLinker(t *testing.T) {
	version = "9.8.7"
	defer func() { version = "" }()
	expect(t, "--version", exitOK, "meshd 9.8.7\n")
}

func TestBadUsageExitsWithTwo(t *testing.T) {
	serve(t, &reporttest.Daemon{})
	for line, text := range map[string]string{
		"stauts":                         "status",
		"status --jsno":                  "See 'meshd status --help'",
		"status now":                     "usage: meshd status",
		"status -c":                      "needs an argument",
		"breaker open":                   "usage: meshd breaker open|close|auto RULE [ENDPOINT]",
		"breaker ajar db":                `"ajar" is not open, close or auto`,
		"breaker open db 10.0.0.5":       "an address and a port",
		"breaker open db db.example:543": "an address and a port",
		"completion csh":                 "not bash, zsh or fish",
		"status --\x1b[2J":               `--\x1b[2J`,
	} {
		expect(t, line, exitUsage, text)
	}
}

func TestMisspeltConfigDoesNotFallBackToTheDefaultDaemon(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "mehsd.yaml")
	expect(t, "status -c "+missing, exitUsage, missing, "--control-socket")
	expect(t, "doctor -c "+missing, exitUsage, missing, "--pin-dir")
}

func TestDaemonIsFoundByFlagOrByConfigEvenABadOne(t *testing.T) {
	path, _ := (&reporttest.Daemon{State: reporttest.Busy()}).Serve(t)
	expect(t, "status --control-socket "+path, exitOK, "4 rules")
	expect(t, "status -c "+configFile(t, "control_socket: "+path+"\nrules: [{brust: 5}]"), exitOK, "4 rules")
	for _, command := range []string{"status", "events", "reload", "breaker auto db"} {
		expect(t, command+" --control-socket "+path+".gone", exitFailure, "meshd: no daemon is listening on "+path+".gone")
	}
}

func TestStatusAsJSONIsWhole(t *testing.T) {
	serve(t, &reporttest.Daemon{State: reporttest.Large(100, 300)})
	var status control.Status
	if err := json.Unmarshal([]byte(expect(t, "status --json", exitOK, `"most_refused": []`)), &status); err != nil {
		t.Fatal(err)
	}
	endpoints := 0
	for _, rule := range status.Rules {
		endpoints += len(rule.Endpoints)
	}
	if len(status.Rules) != 100 || endpoints != 300 {
		t.Errorf("%d rules and %d endpoints", len(status.Rules), endpoints)
	}
}

func TestStatusOfTheFleet(t *testing.T) {
	serve(t, &reporttest.Daemon{State: reporttest.Busy(), Hosts: cluster.Fleet{Hosts: []cluster.Host{{ID: "web-2"}}}})
	expect(t, "status --cluster", exitOK, "web-2")

	serve(t, &reporttest.Daemon{State: reporttest.Busy(), FleetErr: errors.New("the server is away")})
	if out := expect(t, "status --cluster", exitFailure, "the server is away"); !strings.Contains(out, "Shared limits") {
		t.Errorf("this host's own view is missing from\n%s", out)
	}

	serve(t, &reporttest.Daemon{})
	expect(t, "status --cluster", exitFailure, "no cluster section")
}

func TestReloadReportsItsResult(t *testing.T) {
	serve(t, &reporttest.Daemon{State: reporttest.Busy()})
	expect(t, "reload", exitOK, "4 rules in force")

	_, bad := policy.Parse("meshd.yaml", []byte("rules:\n- name: a\n  inbound: {port: 70000}\n  brust: 5\n"))
	serve(t, &reporttest.Daemon{ReloadErr: bad})
	expect(t, "reload", exitUsage, "still in force", "\nmeshd.yaml:3: ", "\nmeshd.yaml:4: ")

	serve(t, &reporttest.Daemon{ReloadErr: errors.New("out of memory")})
	expect(t, "reload", exitFailure, "out of memory")
}

func TestBreakerOrdersReachTheDaemon(t *testing.T) {
	daemon := &reporttest.Daemon{State: reporttest.Busy()}
	serve(t, daemon)
	expect(t, "breaker open nope", exitUsage, `no rule in force is named "nope"`)
	expect(t, "breaker open dns", exitUsage, "has no breaker")
	expect(t, "breaker open suggestions 10.0.2.1:8080", exitUsage, "does not cover 10.0.2.1:8080")
	expect(t, "breaker open suggestions 10.0.1.1:80", exitUsage, "does not cover")

	expect(t, "breaker open suggestions", exitOK, "all endpoints: forced open")
	expect(t, "breaker close suggestions [::ffff:10.0.1.1]:8080", exitOK, "10.0.1.1:8080: forced closed")
	expect(t, "breaker auto suggestions [2001:db8::7]:8080", exitOK, "automatic")
	close(daemon.Orders)
	for _, want := range []string{"open suggestions", "close suggestions 10.0.1.1:8080", "auto suggestions [2001:db8::7]:8080", ""} {
		if got := <-daemon.Orders; got != want {
			t.Errorf("the daemon got %q, want %q", got, want)
		}
	}
}

func TestCompletionOffersRulesAndEndpoints(t *testing.T) {
	for _, shell := range []string{"bash", "zsh", "fish"} {
		expect(t, "completion "+shell, exitOK, "__complete")
	}
	path := serve(t, &reporttest.Daemon{State: reporttest.Busy()})
	expect(t, "__complete breaker o", exitOK, "open\t")
	if got := expect(t, "__complete breaker open s", exitOK); got != "suggestions\n:4\n" {
		t.Errorf("got %q, want only the rule that has a breaker", got)
	}
	expect(t, "__complete breaker open suggestions 1", exitOK, "10.0.1.1:8080\n10.0.1.2:8080\n")

	config := configFile(t, "rules: [{name: db, outbound: {to: '10.0.0.5:5432'}, breaker: {open_for: 1s}}]")
	expect(t, "__complete breaker --control-socket "+path+".gone -c "+config+" open d", exitOK, "db\n")
}

func TestManualNamesEveryCommandAndFlag(t *testing.T) {
	page, err := os.ReadFile("../../docs/commands.md")
	if err != nil {
		t.Fatal(err)
	}
	want := func(text string) {
		if !strings.Contains(string(page), text) {
			t.Errorf("docs/commands.md lacks %q", text)
		}
	}
	for _, cmd := range newRootCommand().Commands() {
		if cmd.Hidden {
			continue
		}
		want("`meshd " + cmd.Name())
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if !flag.Hidden {
				want("--" + flag.Name)
			}
		})
	}
}
