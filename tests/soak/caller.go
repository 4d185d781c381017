package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/meshd/meshd/pkg/policy"
)

const (
	callerPatience = 3 * time.Second
	mostTurns      = 12 // on one connection
	mostPipelined  = 3
	// One connection in so many is given up in the middle of a call.
	abandonOneIn = 12
)

// drive starts the service's callers, which go on until ctx ends.
func (s *service) drive(ctx context.Context, callers *sync.WaitGroup) {
	converse := s.converse
	if s.protocol == policy.UDP {
		converse = s.sendDatagrams
	}
	for range s.callers {
		callers.Go(func() {
			for s.rest(ctx) {
				converse(ctx)
			}
		})
	}
}

func (s *service) rest(ctx context.Context) bool { return sleep(ctx, rand.N(2*s.pause)) }

// sleep reports whether ctx outlasted the span.
func sleep(ctx context.Context, span time.Duration) bool {
	select {
	case <-time.After(span):
		return true
	case <-ctx.Done():
		return false
	}
}

func (s *service) newRequests(count int) []message {
	s.books.update(func(l *ledger) { l.calls += count })
	requests := make([]message, count)
	for i := range requests {
		requests[i] = newMessage(1 + rand.N(s.largest))
	}
	return requests
}

func (s *service) sendDatagrams(ctx context.Context) {
	socket, err := s.from.Dial(ctx, "udp", s.address())
	if err != nil {
		return
	}
	defer socket.Close()
	for s.rest(ctx) {
		_, _ = socket.Write(s.newRequests(1)[0].encode()) // it fails after a rejection, or with the link down
	}
}

// converse makes some calls on one connection.
func (s *service) converse(ctx context.Context) {
	dialled := now()
	dialling, cancel := context.WithTimeout(ctx, callerPatience)
	defer cancel()
	socket, err := s.from.Dial(dialling, "tcp", s.address())
	if err != nil {
		s.books.update(func(l *ledger) { l.calls++ })
		return
	}
	conn := newStream(socket, s.protocol == policy.HTTP)
	defer conn.Close()

	// The connection surely held its slot from its first reply until its last answered request.
	var firstReply, lastRequest time.Duration
	defer s.books.update(func(l *ledger) { l.connections.add(firstReply, lastRequest) })
	for range 1 + rand.N(mostTurns) {
		count := 1
		if conn.http && rand.N(4) == 0 {
			count += rand.N(mostPipelined)
		}
		requests := s.newRequests(count)
		requests[0].Dialled, dialled = dialled, 0
		if !s.exchange(conn, requests) {
			return
		}
		if lastRequest = requests[0].Sent; firstReply == 0 {
			firstReply = now()
		}
		if !s.rest(ctx) {
			return
		}
	}
	if rand.N(abandonOneIn) == 0 && conn.writeRequests(s.newRequests(1)) == nil && rand.N(2) == 0 {
		conn.reset()
	}
}

// exchange reports whether the endpoint answered every request.
func (s *service) exchange(conn *stream, requests []message) bool {
	if conn.SetDeadline(time.Now().Add(callerPatience)) != nil || conn.writeRequests(requests) != nil {
		return false
	}
	for _, request := range requests {
		reply, err := conn.readReply()
		if err == nil && (reply.Sent != request.Sent || !bytes.Equal(reply.payload, request.payload)) {
			err = fmt.Errorf("%w order: the reply is another request's", errCorrupt)
		}
		if s.books.received(reply, err); err != nil {
			return false
		}
		s.books.update(func(l *ledger) {
			l.serve()
			l.requests.add(reply.Arrived, reply.Replied)
		})
	}
	return true
}
