package lifecycle

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/lab/labtest"
)

// stopWithAQueue stops a daemon that holds datagrams, and checks that they all arrive.
func stopWithAQueue(s *site, d *lab.Daemon, signal syscall.Signal) {
	s.t.Helper()
	queue := s.inbox()
	burst := queue.fill(d)
	labtest.Check(s.t, d.Stop(signal))
	queue.expect(burst)
}

func TestStopReleasesQueuesAndLeavesTheHostAsItWas(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
		t.Run(unix.SignalName(signal), func(t *testing.T) {
			t.Parallel()
			s := newSite(t, lab.Veth)
			before := footprint(t, s.Server)
			d := labtest.Daemon(t, s.Server, "xdp: true\n"+rules(quota(portA, 2), slowQueue(portC)))
			s.expectAdmitted(at(portA), 2)

			stopWithAQueue(s, d, signal)
			expectNoTrace(t, d, before)
			s.expectUnlimited(at(portA))
		})
	}
}

func TestStopLeavesNoTraceWhenNobodyReadsTheLog(t *testing.T) {
	t.Parallel()
	s := newSite(t, lab.Veth)
	before := footprint(t, s.Server)
	d := labtest.NewDaemon(t, s.Server, rules(quota(portA, 2)))
	cmd := d.Command(t.Context(), "run", "-c", d.ConfigPath)
	log, err := cmd.StderrPipe()
	labtest.Check(t, err)
	labtest.Check(t, s.Server.Start(cmd))
	for lines := bufio.NewScanner(log); !strings.Contains(lines.Text(), "msg=ready"); {
		if !lines.Scan() {
			t.Fatal("meshd ended before it was ready")
		}
	}

	labtest.Check(t, log.Close())
	labtest.Check(t, cmd.Process.Signal(syscall.SIGINT))
	labtest.Check(t, cmd.Wait())
	expectNoTrace(t, d, before)
}

func TestHandoverReleasesQueuesAndLeavesTheRulesUntilDetach(t *testing.T) {
	t.Parallel()
	s := newSite(t, lab.Veth)
	before := footprint(t, s.Server)
	d := labtest.Daemon(t, s.Server, rules(quota(portA, 2), slowQueue(portC)))

	stopWithAQueue(s, d, syscall.SIGUSR2)
	s.expectAdmitted(at(portA), 2)

	run(t, d, "detach")
	expectNoTrace(t, d, before)
	s.expectUnlimited(at(portA))
}

func TestKernelCarriesOnWithoutItsAgent(t *testing.T) {
	t.Parallel()
	const portDead, portForced, portQueued, portTimed = 9001, 9002, 9003, 9004
	config := rules(
		fmt.Sprintf(`{name: quota, outbound: {to: "%s"}, limits: [{token_bucket: {rate: 1/h, capacity: 2}}]}`, at(portA)),
		fmt.Sprintf(`{name: pool, outbound: {to: "%s"}, bulkhead: {max_connections: 1}}`, at(portB)),
		fmt.Sprintf(`{name: queue, outbound: {to: "%s"}, limits: [{leaky_bucket: {rate: 6/min, capacity: 2}}]}`, at(portQueued)),
		fmt.Sprintf(`{name: timed, protocol: request-reply, outbound: {to: "%s"}, timeouts: {response: 500ms}}`, at(portTimed)),
		fuse("tripped", at(portDead), "2s"),
		fuse("forced", at(portForced), "1s"),
	)
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		t.Run(unix.SignalName(signal), func(t *testing.T) {
			t.Parallel()
			s := newSite(t, lab.Veth)
			for _, port := range []int{portForced, portQueued, portTimed} {
				s.serve(port)
			}
			d := labtest.Daemon(t, s.Client, config)
			run(t, d, "breaker", "open", "forced")
			trip(s, d, "tripped", portDead)
			labtest.Check(t, d.Signal(signal))
			s.serve(portDead)

			hung := s.open(at(portTimed))
			_, err := io.WriteString(hung, "GET /hang HTTP/1.1\r\nHost: a\r\n\r\n")
			labtest.Check(t, err)
			s.expectAdmitted(at(portA), 2)
			s.open(at(portB))
			s.expectAdmitted(at(portB), 0)

			// Two in a row, since the signal may have found the breaker half-open.
			labtest.Eventually(t, "the breaker to lapse", func() bool { return s.admitted(at(portDead), 2) == 2 })
			s.expectUnlimited(at(portDead))
			s.expectAdmitted(at(portForced), 0)
			s.expectAdmitted(at(portQueued), 1)

			_, _ = io.WriteString(hung, "anyone there?")
			if _, err := hung.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
				t.Errorf("the timed-out call ended with %v, want a reset", err)
			}

			if signal == syscall.SIGKILL {
				_ = d.Wait()
				labtest.Check(t, d.Start(t.Context()))
			} else {
				labtest.Check(t, d.Signal(syscall.SIGCONT))
			}
			awaitMetric(t, d, 1, "meshd_breaker_state", "rule=tripped", "state=closed")
			s.expectAdmitted(at(portA), 0)
			s.expectAdmitted(at(portB), 0)
		})
	}
}

func TestDeletedTAPIsMadeAgain(t *testing.T) {
	t.Parallel()
	s := newSite(t, lab.Veth)
	found, err := s.Server.Netlink.LinkList()
	labtest.Check(t, err)
	d := labtest.Daemon(t, s.Server, rules(slowQueue(portC)))
	links, err := s.Server.Netlink.LinkList()
	labtest.Check(t, err)
	if len(links) != len(found)+1 {
		t.Fatalf("%d interfaces became %d", len(found), len(links))
	}
	labtest.Check(t, s.Server.Netlink.LinkDel(links[len(links)-1]))

	queue := s.inbox()
	labtest.Eventually(t, "a datagram to be held", func() bool {
		queue.send(2)
		return labtest.Metric(t, d, "meshd_queue_depth") > 0
	})
}
