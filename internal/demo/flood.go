package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshd/meshd/internal/lab"
)

const (
	floodRate     = 100 // a second, for each source
	floodCapacity = 50
	floodLength   = 3 * time.Second
	floodTick     = 10 * time.Millisecond
	floodPerTick  = 500
	politeEvery   = 50 * time.Millisecond
	flooderIP     = "10.0.0.66"
)

var floodRule = fmt.Sprintf(`  - name: dns
    protocol: udp
    inbound: {port: 53}
    limits: [{per: source, token_bucket: {rate: %d/s, capacity: %d}}]`, floodRate, floodCapacity)

// sender is one source of datagrams, and how many of them the server has read.
type sender struct {
	name         string
	conn         net.Conn
	sent, served atomic.Int64
}

func (c *sender) send(n int) {
	for range n {
		if _, err := io.WriteString(c.conn, c.name); err == nil {
			c.sent.Add(1)
		}
	}
}

func (c *sender) String() string {
	return fmt.Sprintf("%-13s %6d sent %4d served", c.name, c.sent.Load(), c.served.Load())
}

func showFlood(ctx context.Context, s *screen) error {
	s.introduce("1. A flood", "One source floods a UDP server, while another asks 20 times a second.", floodRule)
	var p props
	defer p.close()
	flooder, polite := &sender{name: "flooder"}, &sender{name: "polite caller"}
	daemon, err := stageFlood(ctx, &p, map[string]*sender{flooderIP: flooder, lab.ClientIPv4: polite})
	if err != nil {
		return err
	}

	start := time.Now()
	var sending sync.WaitGroup
	sending.Go(func() {
		pace(ctx, start, floodTick, int(floodLength/floodTick), func(time.Duration) { flooder.send(floodPerTick) })
	})
	sending.Go(func() {
		pace(ctx, start, politeEvery, int(floodLength/politeEvery), func(time.Duration) { polite.send(1) })
	})
	every := time.Second
	if s.live {
		every = frameTime
	}
	show := func(at time.Duration) {
		if s.live {
			s.draw("  "+s.paint(red, flooder.String()), "  "+s.paint(green, polite.String()))
		} else {
			s.say(fmt.Sprintf("  %v  %v | %v", at, flooder, polite))
		}
	}
	pace(ctx, start.Add(every), every, int(floodLength/every)-1, func(due time.Duration) { show(due + every) })
	sending.Wait()
	allowed := floodCapacity + int64(floodRate*time.Since(start).Seconds()) + 2 // rounding, and a clock tick

	metrics, err := daemon.Metrics()
	if err = errors.Join(err, ctx.Err()); err != nil {
		return err
	}
	reading, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_ = lab.Await(reading, func() bool {
		return flooder.served.Load()+polite.served.Load() >= int64(metrics.Sum("meshd_admitted_total"))
	})
	show(floodLength)
	s.say("", fmt.Sprintf("  meshd dropped %.0f datagrams in the kernel.", metrics.Sum("meshd_refused_total")))
	return errors.Join(
		claim(flooder.served.Load() <= allowed && flooder.sent.Load() > 10*allowed, "the flood was held to its limit"),
		claim(polite.served.Load() == int64(floodLength/politeEvery), "the polite caller was always served"),
	)
}

// stageFlood starts the guarded server, and connects each sender to it from the given address.
func stageFlood(ctx context.Context, p *props, senders map[string]*sender) (*lab.Daemon, error) {
	const address = lab.ServerIPv4 + ":53"
	pair, err := lab.NewPair(lab.Veth)
	if err != nil {
		return nil, err
	}
	p.keep(pair)
	if err := pair.Client.AddAddresses(lab.Device, flooderIP+"/24"); err != nil {
		return nil, err
	}
	for ip, c := range senders {
		dialer := net.Dialer{LocalAddr: &net.UDPAddr{IP: net.ParseIP(ip)}}
		if c.conn, err = pair.Client.DialWith(ctx, &dialer, "udp", address); err != nil {
			return nil, err
		}
		p.keep(c.conn)
	}
	server, err := pair.Server.ListenPacket("udp", address)
	if err != nil {
		return nil, err
	}
	p.keep(server)
	go func() {
		buffer := make([]byte, 64)
		for {
			_, from, err := server.ReadFrom(buffer)
			if err != nil {
				return
			}
			senders[from.(*net.UDPAddr).IP.String()].served.Add(1)
		}
	}()
	return p.startDaemon(ctx, pair.Server, floodRule)
}
