package main

import (
	"context"
	"math/rand/v2"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/pkg/policy"
)

const (
	// longestWork is the most that an endpoint thinks before a reply, so that requests overlap.
	longestWork = 30 * time.Millisecond
	// endpointPatience ends a connection whose caller's reset was lost. It outlasts meshd's probes.
	endpointPatience = 40 * time.Second
)

// service is an endpoint, its callers, and what they saw.
type service struct {
	blueprint
	from, at *lab.Namespace
	books    books

	kill          func() // closes the listener and every connection
	hung, failing atomic.Bool
}

func (s *service) listen() error {
	if s.protocol == policy.UDP {
		socket, err := s.at.ListenPacket("udp", s.address())
		if err == nil {
			go s.receive(socket)
		}
		return err
	}
	listener, err := s.at.Listen("tcp", s.address())
	if err != nil {
		return err
	}
	alive, cancel := context.WithCancel(context.Background())
	s.kill = func() {
		listener.Close()
		cancel()
	}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go s.answer(alive, newStream(conn, s.protocol == policy.HTTP))
		}
	}()
	return nil
}

func (s *service) receive(socket net.PacketConn) {
	buffer := make([]byte, mtu)
	for {
		n, from, err := socket.ReadFrom(buffer)
		if err != nil {
			return
		}
		if spoofedSources.Contains(from.(*net.UDPAddr).AddrPort().Addr().Unmap()) {
			continue
		}
		m, err := decodeMessage(buffer[:n])
		if s.books.received(m, err); err == nil {
			s.charge(m)
			s.books.update((*ledger).serve)
		}
	}
}

// answer echoes each request until the connection or the endpoint ends.
func (s *service) answer(alive context.Context, conn *stream) {
	defer conn.Close()
	defer context.AfterFunc(alive, func() { conn.Close() })()
	for conn.SetDeadline(time.Now().Add(endpointPatience)) == nil {
		m, err := conn.readRequest()
		if s.books.received(m, err); err != nil {
			return
		}
		m.Arrived = now()
		s.charge(m)
		time.Sleep(rand.N(longestWork))
		if lab.Await(alive, func() bool { return !s.hung.Load() }) != nil {
			return
		}
		status := http.StatusOK
		if s.failing.Load() {
			if status = http.StatusInternalServerError; !conn.http {
				return
			}
		}
		m.Replied = now()
		if conn.writeReply(m, status) != nil {
			return
		}
	}
}

// charge meters a request that has arrived, in the unit of the service's limit.
func (s *service) charge(m message) {
	s.books.update(func(l *ledger) {
		switch {
		case s.limit.unit == policy.Bytes:
			l.meter.add(m.Sent, now(), len(m.payload))
		case s.limit.unit != policy.Connections:
			l.meter.add(m.Sent, now(), 1)
		case m.Dialled != 0:
			l.meter.add(m.Dialled, now(), 1)
		}
	})
}
