package calls

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/meshd/meshd/bench/sheet"
)

const (
	breakerTable = "Breaker"
	threshold    = 5
	firstPort    = 10000

	// agentRest lets the agent fall asleep, as it is when a real failure comes.
	agentRest = 3 * time.Millisecond
)

// guardPorts gives a breaker to each of the server's first ports.
func (r *rig) guardPorts(ports int) error {
	endpoints := make([]string, ports)
	for i := range endpoints {
		endpoints[i] = fmt.Sprintf(`"%s:%d"`, guardedHost, firstPort+i)
	}
	return r.guard(fmt.Sprintf("- {name: calls, outbound: {to: [%s]}, breaker: {consecutive_failures: %d, open_for: 1h}}",
		strings.Join(endpoints, ", "), threshold))
}

// measureVerdict trips the breakers of many endpoints, one after another.
func measureVerdict(r *rig) error {
	endpoints := sheet.Pick(r.sheet, 1000, 20)
	if err := r.guardPorts(endpoints); err != nil {
		return err
	}
	delays := make([]time.Duration, endpoints)
	for i := range delays {
		var err error
		if delays[i], err = r.trip(uint16(firstPort + i)); err != nil {
			return err
		}
	}
	r.sheet.Table(breakerTable).Add(sheet.Figure{
		Name: "From the failure that crosses the threshold to the first refusal, p99", Unit: "ms",
		Value: sheet.Millis(sheet.Percentile(delays, 99)),
		Note:  fmt.Sprintf("median %.3f ms; %d endpoints", sheet.Millis(sheet.Median(delays)), endpoints),
	}.AtMost(2))
	return cmp.Or(
		r.expect(threshold*endpoints, "meshd_calls_total", "outcome=refused"),
		r.expect(endpoints, "meshd_refused_total", "reason=breaker"),
	)
}

// trip opens an endpoint's breaker, and times that from before the last failing call. The port starts
// to listen right after that call, so the next refusal can only be meshd's.
func (r *rig) trip(port uint16) (time.Duration, error) {
	endpoint := netip.AddrPortFrom(guardedHost, port)
	listener, err := r.bind(unix.SOCK_STREAM, port)
	if err != nil {
		return 0, err
	}
	if _, err := timeRefusals(endpoint, threshold-1); err != nil {
		return 0, err
	}
	time.Sleep(agentRest)
	start := time.Now()
	if _, err := timeRefusals(endpoint, 1); err != nil {
		return 0, err
	}
	if err := listener.listen(); err != nil {
		return 0, err
	}
	for time.Since(start) < patience && r.ctx.Err() == nil {
		caller, err := dial(unix.SOCK_STREAM, endpoint)
		if errors.Is(err, unix.ECONNREFUSED) {
			return time.Since(start), nil
		} else if err != nil {
			return 0, err
		}
		callee, err := listener.accept()
		if err := cmp.Or(err, callee.Close(), caller.Close()); err != nil {
			return 0, err
		}
	}
	return 0, cmp.Or(r.ctx.Err(), fmt.Errorf("the breaker of %s did not open", endpoint))
}

// timeRefusals makes connections that must be refused, and returns the median time that connect took.
func timeRefusals(to netip.AddrPort, count int) (time.Duration, error) {
	times := make([]time.Duration, count)
	for i := range times {
		s, err := newSocket(unix.AF_INET, unix.SOCK_STREAM, 0)
		if err != nil {
			return 0, err
		}
		start := time.Now()
		err = s.connect(to)
		times[i] = time.Since(start)
		s.Close()
		if !errors.Is(err, unix.ECONNREFUSED) {
			return 0, errors.Join(fmt.Errorf("a connection to %s was not refused", to), err)
		}
	}
	return sheet.Median(times), nil
}

func measureRefusedConnect(r *rig) error {
	const connects = 100
	rounds := sheet.Pick(r.sheet, 300, 5)
	if err := r.guardPorts(1); err != nil {
		return err
	}
	if _, err := r.trip(firstPort); err != nil {
		return err
	}
	times, err := sheet.Interleave(r.ctx, rounds,
		func() (time.Duration, error) {
			return timeRefusals(netip.AddrPortFrom(guardedHost, firstPort), connects)
		},
		func() (time.Duration, error) {
			return timeRefusals(netip.AddrPortFrom(plainHost, firstPort+1), connects)
		},
	)
	if err != nil {
		return err
	}
	r.sheet.Table(breakerTable).Add(sheet.Figure{
		Name: "A connect that an open breaker refuses, median", Unit: "µs",
		Value: sheet.Micros(sheet.Median(times[0])),
		Peers: []sheet.Peer{{Name: "a closed port", Value: sheet.Micros(sheet.Median(times[1]))}},
	}.AtMost(20))
	return r.expect(1+rounds*connects, "meshd_refused_total", "reason=breaker")
}
