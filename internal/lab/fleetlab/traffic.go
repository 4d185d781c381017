package fleetlab

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshd/meshd/internal/lab"
)

const (
	servicePort = 9000
	pace        = 5 * time.Millisecond
	// maxCatchUp keeps the burst after a stall within the service's socket buffer.
	maxCatchUp = 100 * time.Millisecond
)

// traffic sends datagrams to itself over a namespace's loopback device, and counts those that arrive.
type traffic struct {
	socket   net.PacketConn
	rate     atomic.Int64 // a second
	received atomic.Uint64
	closed   atomic.Bool
	running  sync.WaitGroup
}

func startTraffic(n *lab.Namespace) (*traffic, error) {
	socket, err := n.ListenPacket("udp", fmt.Sprint("127.0.0.1:", servicePort))
	if err != nil {
		return nil, err
	}
	t := &traffic{socket: socket}
	t.running.Go(t.send)
	t.running.Go(t.receive)
	return t, nil
}

func (t *traffic) send() {
	due, last := 0.0, time.Now()
	for !t.closed.Load() {
		time.Sleep(pace)
		now := time.Now()
		due += float64(t.rate.Load()) * min(now.Sub(last), maxCatchUp).Seconds()
		for last = now; due >= 1; due-- {
			_, _ = t.socket.WriteTo([]byte{0}, t.socket.LocalAddr()) // only what arrives counts
		}
	}
}

func (t *traffic) receive() {
	buffer := make([]byte, 1)
	for {
		_, _, err := t.socket.ReadFrom(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err == nil {
			t.received.Add(1)
		}
	}
}

func (t *traffic) Close() error {
	t.closed.Store(true)
	defer t.running.Wait()
	return t.socket.Close()
}
