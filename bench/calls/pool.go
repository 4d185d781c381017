package calls

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/meshd/meshd/bench/sheet"
)

// exchange is a request, and how to read and check its reply.
type exchange struct {
	request []byte
	receive func(socket) (closing bool, err error)
}

// pool makes the same call again and again on kept connections. It replaces one that the server closes
// at the next call, whose time includes that.
type pool struct {
	exchange
	to           netip.AddrPort
	conns        []socket
	calls, dials int
}

func (r *rig) newPool(to netip.AddrPort, e exchange, size int) *pool {
	p := &pool{exchange: e, to: to, conns: slices.Repeat([]socket{noSocket}, size)}
	r.atEnd(func() {
		for i := range p.conns {
			p.drop(i)
		}
	})
	return p
}

func (p *pool) drop(i int) {
	if p.conns[i] != noSocket {
		p.conns[i].Close()
		p.conns[i] = noSocket
	}
}

func (p *pool) begin(i int) (err error) {
	if p.conns[i] == noSocket {
		p.dials++
		if p.conns[i], err = dial(unix.SOCK_STREAM, p.to); err != nil {
			return fmt.Errorf("connect to %s: %w", p.to, err)
		}
	}
	p.calls++
	return p.conns[i].send(p.request)
}

func (p *pool) finish(i int) error {
	closing, err := p.receive(p.conns[i])
	if err != nil {
		return fmt.Errorf("call %d to %s: %w", p.calls, p.to, err)
	}
	if closing {
		p.drop(i)
	}
	return nil
}

// latency makes calls one at a time, going round the pool, and returns the median time of one.
func (p *pool) latency(turns int) (time.Duration, error) {
	times := make([]time.Duration, turns*len(p.conns))
	for call := range times {
		start := time.Now()
		if err := p.begin(call % len(p.conns)); err != nil {
			return 0, err
		}
		if err := p.finish(call % len(p.conns)); err != nil {
			return 0, err
		}
		times[call] = time.Since(start)
	}
	return sheet.Median(times), nil
}

// load calls on all connections at once, and returns the time that passes for each call.
func (p *pool) load(turns int) (time.Duration, error) {
	start := time.Now()
	for range turns {
		for _, step := range []func(int) error{p.begin, p.finish} {
			for i := range p.conns {
				if err := step(i); err != nil {
					return 0, err
				}
			}
		}
	}
	return time.Since(start) / time.Duration(turns*len(p.conns)), nil
}
