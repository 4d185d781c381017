package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/meshd/meshd/internal/lab"
)

const (
	firstPort = 9000
	length    = 5 * time.Second
)

// shape is one way through meshd. Each limit allows 20 datagrams a second in the long run.
type shape struct{ name, limit, colour string }

var shapes = []shape{
	{"No limit", "", "#57606a"},
	{"Token bucket", "token_bucket: {rate: 20/s, capacity: 20}", "#0072b2"},
	{"Leaky bucket", "leaky_bucket: {rate: 20/s, capacity: 20}", "#00875f"},
	{"Sliding window", "sliding_window: {window: 1s, threshold: 20}", "#c75400"},
}

// burst is datagrams sent at even gaps.
type burst struct {
	start, gap time.Duration
	count      int
}

// Two bursts half a second apart, a pause, and then a stretch at three times the rate.
var traffic = []burst{
	{210 * time.Millisecond, time.Millisecond, 30},
	{710 * time.Millisecond, time.Millisecond, 30},
	{2405 * time.Millisecond, time.Second / 60, 90},
}

// arrival is a datagram that got through. Times count from the start of the traffic.
type arrival struct{ sent, received time.Duration }

// trace is what came out of one shape.
type trace struct {
	shape
	sent     int
	arrivals []arrival
}

func (t trace) summary() string {
	var longest time.Duration
	busiest, first := 0, 0
	for i, a := range t.arrivals {
		longest = max(longest, a.received-a.sent)
		for a.received-t.arrivals[first].received >= time.Second {
			first++
		}
		busiest = max(busiest, i-first+1)
	}
	return fmt.Sprintf("%d of %d passed; busiest second %d; longest wait %.1f s", len(t.arrivals), t.sent, busiest, longest.Seconds())
}

func config() string {
	var rules strings.Builder
	for i, s := range shapes {
		if s.limit != "" {
			fmt.Fprintf(&rules, "- {name: %s, protocol: udp, inbound: {port: %d}, limits: [{%s}]}\n", s.name, firstPort+i, s.limit)
		}
	}
	return "rules:\n" + rules.String()
}

// measure sends the traffic through every shape at once.
func measure(ctx context.Context, binary string) ([]trace, error) {
	pair, err := lab.NewPair(lab.Veth)
	if err != nil {
		return nil, err
	}
	defer pair.Close()
	daemon, err := lab.NewDaemon(pair.Server, binary, config())
	if err != nil {
		return nil, err
	}
	defer daemon.Close()
	if err := daemon.Start(ctx); err != nil {
		return nil, err
	}

	traces := make([]trace, len(shapes))
	start := time.Now()
	var group errgroup.Group
	for i, s := range shapes {
		traces[i].shape = s
		group.Go(func() error { return traces[i].record(ctx, pair, firstPort+i, start) })
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}

	metrics, err := daemon.Metrics()
	if err != nil {
		return nil, err
	}
	for _, t := range traces {
		if refused := int(metrics.Sum("meshd_refused_total", "rule="+t.name)); len(t.arrivals)+refused != t.sent {
			return nil, fmt.Errorf("%s: of %d datagrams, %d arrived and meshd refused %d", t.name, t.sent, len(t.arrivals), refused)
		}
	}
	return traces, nil
}

func (t *trace) record(ctx context.Context, pair *lab.Pair, port int, start time.Time) error {
	address := net.JoinHostPort(lab.ServerIPv4, strconv.Itoa(port))
	receiver, err := pair.Server.ListenPacket("udp", address)
	if err != nil {
		return err
	}
	defer receiver.Close()
	sender, err := pair.Client.Dial(ctx, "udp", address)
	if err != nil {
		return err
	}
	defer sender.Close()

	sent := make(chan error)
	go func() { sent <- t.send(sender, start) }()
	return cmp.Or(t.receive(receiver, start), <-sent)
}

// send puts its time of sending in each datagram.
func (t *trace) send(conn net.Conn, start time.Time) error {
	for _, b := range traffic {
		for i := range b.count {
			time.Sleep(b.start + time.Duration(i)*b.gap - time.Since(start))
			if _, err := fmt.Fprint(conn, time.Since(start)); err != nil {
				return err
			}
			t.sent++
		}
	}
	return nil
}

func (t *trace) receive(conn net.PacketConn, start time.Time) error {
	if err := conn.SetReadDeadline(start.Add(length)); err != nil {
		return err
	}
	datagram := make([]byte, 64)
	for {
		n, _, err := conn.ReadFrom(datagram)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return nil
		} else if err != nil {
			return err
		}
		sent, err := time.ParseDuration(string(datagram[:n]))
		if err != nil {
			return err
		}
		t.arrivals = append(t.arrivals, arrival{sent, time.Since(start)})
	}
}
