package lifecycle

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/lab/labtest"
)

// portClosed has no listener until a test gives it one.
const portClosed = 9000

// trip calls a port with no listener until the rule's breaker has opened.
func trip(s *site, d *lab.Daemon, rule string, port int) {
	s.t.Helper()
	s.expectAdmitted(at(port), 0)
	labtest.Eventually(s.t, "the breaker to open", func() bool {
		return labtest.Metric(s.t, d, "meshd_breaker_transitions_total", "rule="+rule, "state=open") > 0
	})
}

func TestOpenBreakerOutlivesReloadsAndAgents(t *testing.T) {
	t.Parallel()
	s := newSite(t, lab.Veth)
	d := labtest.Daemon(t, s.Client, rules(fuse("db", at(portClosed), "10m")))
	trip(s, d, "db", portClosed)
	s.serve(portClosed)

	reload(t, d, rules(fuse("other", at(portA), "1s"), fuse("db", at(portClosed), "10m")))
	s.expectAdmitted(at(portClosed), 0)
	restart(t, d, syscall.SIGUSR2)
	s.expectAdmitted(at(portClosed), 0)
	awaitMetric(t, d, 1, "meshd_breaker_state", "rule=db", "state=open")

	reload(t, d, rules(fuse("db", at(portClosed), "100ms")))
	awaitMetric(t, d, 1, "meshd_breaker_state", "rule=db", "state=half_open")
	restart(t, d, syscall.SIGKILL)
	labtest.Eventually(t, "a probe to pass", func() bool { return s.connects(at(portClosed)) })
	awaitMetric(t, d, 1, "meshd_breaker_state", "rule=db", "state=closed")
	s.expectUnlimited(at(portClosed))
}

func TestOldFailuresAreNotHeldAgainstAnEndpoint(t *testing.T) {
	t.Parallel()
	guard := func(breaker string) string {
		return rules(fmt.Sprintf(`{name: db, outbound: {to: "%s"}, timeouts: {connect: 10s}%s}`, at(portClosed), breaker))
	}
	const strict = ", breaker: {consecutive_failures: 3, failure_count: 3, open_for: 10m}"
	s := newSite(t, lab.Veth)
	d := labtest.Daemon(t, s.Client, guard(""))
	s.expectAdmitted(at(portClosed), 0)

	// Each change is followed by two failures, which must stand alone.
	staysClosed := func() {
		t.Helper()
		s.admitted(at(portClosed), 2)
		reload(t, d, guard(strict))
		if got := labtest.Metric(t, d, "meshd_breaker_state", "state=closed"); got != 1 {
			t.Fatalf("the breaker is not closed:\n%s", run(t, d, "status"))
		}
	}
	reload(t, d, guard(strict))
	staysClosed()

	labtest.Check(t, d.Stop(syscall.SIGUSR2))
	s.expectAdmitted(at(portClosed), 0)
	labtest.Check(t, d.Start(t.Context()))
	staysClosed()

	s.admitted(at(portClosed), 1)
	awaitMetric(t, d, 1, "meshd_breaker_state", "state=open")
}

func TestRuleThatLosesItsBreakerAdmitsAgain(t *testing.T) {
	t.Parallel()
	s := newSite(t, lab.Veth)
	guarded := rules(fuse("db", at(portClosed), "10m"))
	d := labtest.Daemon(t, s.Client, guarded)
	trip(s, d, "db", portClosed)
	s.serve(portClosed)

	reload(t, d, rules(fmt.Sprintf(`{name: db, outbound: {to: "%s"}, timeouts: {connect: 10s}}`, at(portClosed))))
	s.expectUnlimited(at(portClosed))
	reload(t, d, guarded)
	s.expectUnlimited(at(portClosed))
}

func TestForcedBreakersOutliveTheirAgent(t *testing.T) {
	t.Parallel()
	s := newSite(t, lab.Veth)
	d := labtest.Daemon(t, s.Client, rules(
		fuse("whole", fmt.Sprintf("10.0.0.0/24:%d", portA), "100ms"),
		fuse("one", at(portB), "100ms"),
		fuse("failing", at(portClosed), "10m"),
	))
	run(t, d, "breaker", "open", "whole")
	run(t, d, "breaker", "open", "one", at(portB))
	run(t, d, "breaker", "close", "failing")
	restart(t, d, syscall.SIGKILL)

	s.expectAdmitted(at(portA), 0)
	s.expectAdmitted(at(portB), 0)
	s.admitted(at(portClosed), 10)
	awaitMetric(t, d, 10, "meshd_calls_total", "rule=failing", "outcome=refused")
	awaitMetric(t, d, 3, "meshd_breaker_forced")
	_, err := d.Run("breaker", "close", "whole", at(portA))
	expectExit(t, err, 1, "forced open")

	for _, rule := range []string{"whole", "one", "failing"} {
		run(t, d, "breaker", "auto", rule)
	}
	s.admitted(at(portClosed), 1)
	s.serve(portClosed)
	for _, port := range []int{portA, portB, portClosed} {
		s.expectUnlimited(at(port))
	}
	awaitMetric(t, d, 0, "meshd_breaker_forced")
}
