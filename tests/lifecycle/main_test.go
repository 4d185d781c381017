// Package lifecycle tests the real binary through starts, reloads, stops, crashes and changes of its host.
package lifecycle

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/control"
	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/lab/labtest"
)

func TestMain(m *testing.M) { labtest.Main(m) }

// The ports on which a site's server answers HTTP.
const (
	portA = 8001
	portB = 8002
	portC = 8003
)

// site is a client and a server that listens on the three ports.
type site struct {
	*lab.Pair
	t *testing.T
}

func newSite(t *testing.T, cable lab.Cable) *site {
	t.Helper()
	s := &site{Pair: labtest.Pair(t, cable), t: t}
	for _, port := range []int{portA, portB, portC} {
		s.serve(port)
	}
	return s
}

// serve answers every path at once but /hang, which it never answers.
func (s *site) serve(port int) {
	s.t.Helper()
	listener, err := s.Server.Listen("tcp", ":"+strconv.Itoa(port))
	labtest.Check(s.t, err)
	server := &http.Server{Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/hang" {
			<-s.t.Context().Done()
		}
	})}
	go func() { _ = server.Serve(listener) }()
	s.t.Cleanup(func() { _ = server.Close() })
}

func at(port int) string { return net.JoinHostPort(lab.ServerIPv4, strconv.Itoa(port)) }

func (s *site) dial(address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(s.t.Context(), labtest.Patience)
	defer cancel()
	return s.Client.Dial(ctx, "tcp", address)
}

// open returns a connection that lasts as long as the test.
func (s *site) open(address string) net.Conn {
	s.t.Helper()
	conn, err := s.dial(address)
	labtest.Check(s.t, err)
	labtest.Check(s.t, conn.SetDeadline(time.Now().Add(labtest.Patience)))
	s.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// connects tells an accepted connection from a refused one. Anything else ends the test.
func (s *site) connects(address string) bool {
	s.t.Helper()
	conn, err := s.dial(address)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return false
	}
	labtest.Check(s.t, err)
	labtest.Check(s.t, conn.Close())
	return true
}

// expectAdmitted tries a few more connections than should get through.
func (s *site) expectAdmitted(address string, want int) {
	s.t.Helper()
	if got := s.admitted(address, want+3); got != want {
		s.t.Fatalf("%s admitted %d connections, want %d", address, got, want)
	}
}

// expectUnlimited tries more connections than any of these tests' limits holds.
func (s *site) expectUnlimited(address string) {
	s.t.Helper()
	const tries = 20
	if got := s.admitted(address, tries); got != tries {
		s.t.Fatalf("%s admitted only %d of %d connections", address, got, tries)
	}
}

func (s *site) admitted(address string, tries int) (admitted int) {
	s.t.Helper()
	for range tries {
		if s.connects(address) {
			admitted++
		}
	}
	return admitted
}

// inbox is UDP portC of the server, and a socket of the client that sends to it.
type inbox struct {
	t      *testing.T
	server net.PacketConn
	client net.Conn
}

func (s *site) inbox() *inbox {
	s.t.Helper()
	server, err := s.Server.ListenPacket("udp", at(portC))
	labtest.Check(s.t, err)
	client, err := s.Client.Dial(s.t.Context(), "udp", at(portC))
	labtest.Check(s.t, err)
	s.t.Cleanup(func() { _, _ = server.Close(), client.Close() })
	return &inbox{t: s.t, server: server, client: client}
}

// send sends datagrams numbered from zero.
func (i *inbox) send(count int) {
	i.t.Helper()
	for n := range count {
		_, err := io.WriteString(i.client, strconv.Itoa(n))
		labtest.Check(i.t, err)
	}
}

// fill sends all the datagrams that a slowQueue takes, checks that some wait, and returns their number.
func (i *inbox) fill(d *lab.Daemon) int {
	i.t.Helper()
	const burst = 20
	i.send(burst)
	labtest.Eventually(i.t, "datagrams to be held", func() bool { return labtest.Metric(i.t, d, "meshd_queue_depth") > 0 })
	return burst
}

// expect receives datagrams numbered from zero, in order.
func (i *inbox) expect(count int) {
	i.t.Helper()
	for n := range count {
		labtest.Check(i.t, i.receive(strconv.Itoa(n)))
	}
}

func (i *inbox) receive(want string) error {
	if err := i.server.SetReadDeadline(time.Now().Add(labtest.Patience)); err != nil {
		return err
	}
	buffer := make([]byte, 64)
	n, _, err := i.server.ReadFrom(buffer)
	if err != nil {
		return fmt.Errorf("wait for datagram %s: %w", want, err)
	}
	if got := string(buffer[:n]); got != want {
		return fmt.Errorf("got datagram %s, want %s", got, want)
	}
	return nil
}

// rules makes a config of rules in flow style.
func rules(each ...string) string { return "rules:\n  - " + strings.Join(each, "\n  - ") + "\n" }

// quota is a rule that admits so many connections, and no more within a test.
func quota(port, capacity int) string {
	return fmt.Sprintf("{name: quota-%d, inbound: {port: %[1]d}, limits: [{token_bucket: {rate: 1/h, capacity: %d}}]}", port, capacity)
}

// slowQueue is a rule that holds up to twenty datagrams, for as long as a queue may.
func slowQueue(port int) string {
	return fmt.Sprintf("{name: queue, protocol: udp, inbound: {port: %d}, limits: [{leaky_bucket: {rate: 40/min, capacity: 20}}]}", port)
}

// fuse is a rule whose breaker opens at three failures in a row.
func fuse(name, to, openFor string) string {
	return fmt.Sprintf(`{name: %s, outbound: {to: "%s"}, breaker: {consecutive_failures: 3, open_for: %s}}`, name, to, openFor)
}

func run(t *testing.T, d *lab.Daemon, args ...string) string {
	t.Helper()
	output, err := d.Run(args...)
	labtest.Check(t, err)
	return output
}

func reload(t *testing.T, d *lab.Daemon, config string) {
	t.Helper()
	labtest.Check(t, d.WriteConfig(config))
	run(t, d, "reload")
}

func restart(t *testing.T, d *lab.Daemon, signal syscall.Signal) {
	t.Helper()
	labtest.Check(t, d.Stop(signal))
	labtest.Check(t, d.Start(t.Context()))
}

func status(t *testing.T, d *lab.Daemon) control.Status {
	t.Helper()
	var s control.Status
	labtest.Check(t, json.Unmarshal([]byte(run(t, d, "status", "--json")), &s))
	return s
}

func awaitMetric(t *testing.T, d *lab.Daemon, want float64, metric string, labels ...string) {
	t.Helper()
	labtest.Eventually(t, fmt.Sprintf("%s%v to be %v", metric, labels, want), func() bool {
		return labtest.Metric(t, d, metric, labels...) == want
	})
}

// expectExit checks that a command ended with the status, and said why.
func expectExit(t *testing.T, err error, code int, says string) {
	t.Helper()
	exit, ok := errors.AsType[*exec.ExitError](err)
	if !ok || exit.ExitCode() != code || !strings.Contains(err.Error(), says) {
		t.Fatalf("want exit status %d and %q, got: %v", code, says, err)
	}
}
