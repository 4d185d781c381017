package tests

import (
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/meshd/meshd/internal/lab/labtest"
)

// flow is both ends of a stream of numbered datagrams.
type flow struct {
	s      *stage
	caller net.Conn
	callee net.PacketConn
	sent   int
}

const datagramSize = 472 // 500 bytes with its IPv4 and UDP headers

func (s *stage) newFlow() *flow {
	s.t.Helper()
	callee, err := s.Server.ListenPacket("udp", s.address())
	s.check(err)
	s.t.Cleanup(func() { callee.Close() })
	return (&flow{s: s, callee: callee}).sibling()
}

// sibling returns a flow to the same socket from another port.
func (f *flow) sibling() *flow {
	f.s.t.Helper()
	caller, err := f.s.Client.Dial(f.s.t.Context(), "udp", f.s.address())
	f.s.check(err)
	f.s.t.Cleanup(func() { caller.Close() })
	return &flow{s: f.s, caller: caller, callee: f.callee}
}

func datagram(number int) string { return fmt.Sprintf("%-*d", datagramSize, number) }

func (f *flow) trySend() error {
	f.sent++
	_, err := f.caller.Write([]byte(datagram(f.sent)))
	return err
}

// send sends the next n datagrams. The first of a flow is number 1.
func (f *flow) send(n int) {
	f.s.t.Helper()
	for range n {
		f.s.check(f.trySend())
	}
}

// receive returns the next datagram, or nothing if none comes in time.
func (f *flow) receive(patience time.Duration) string {
	buffer := make([]byte, 2*datagramSize)
	_ = f.callee.SetReadDeadline(time.Now().Add(patience))
	n, _, _ := f.callee.ReadFrom(buffer)
	return string(buffer[:max(n, 0)])
}

// expect receives the datagrams from first to last, in order.
func (f *flow) expect(first, last int) {
	f.s.t.Helper()
	for number := first; number <= last; number++ {
		if got := f.receive(labtest.Patience); got != datagram(number) {
			f.s.t.Fatalf("received %d bytes, %.8q; want datagram %d", len(got), got, number)
		}
	}
}

// pass sends n datagrams one by one, each of which must arrive.
func (f *flow) pass(n int) {
	f.s.t.Helper()
	for range n {
		f.send(1)
		f.expect(f.sent, f.sent)
	}
}

func (f *flow) expectNothing() {
	f.s.t.Helper()
	if got := f.receive(quiet); got != "" {
		f.s.t.Fatalf("received %.8q, want nothing", got)
	}
}

// rejected reports whether the caller is told that the port is unreachable.
func (f *flow) rejected(patience time.Duration) bool {
	_ = f.caller.SetReadDeadline(time.Now().Add(patience))
	_, err := f.caller.Read(make([]byte, 1))
	return errors.Is(err, syscall.ECONNREFUSED)
}
