package dataplane

import (
	"encoding/binary"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/meshd/meshd/gen"
)

const (
	// heartbeatLife is how long the kernel trusts the agent after a Heartbeat.
	heartbeatLife = 500 * time.Millisecond
	// lostAfter is how long past its departure a held frame is given up for lost.
	lostAfter = 2 * time.Second
)

func agentUntil(s *gen.MeshdState) *uint64 { return &s.AgentUntil }

// UseWire has the kernel send what must wait to a new TAP. What an earlier one held is lost.
func (p *Plane) UseWire(ifindex int) error {
	return p.use(func(t *tables) error {
		if err := t.writeOff(math.MaxUint64); err != nil {
			return err
		}
		return t.MeshdTap.Put(uint32(0), uint32(ifindex))
	})
}

// Heartbeat tells the kernel that the agent is there to hold frames and run errands.
func (p *Plane) Heartbeat() { p.setState(agentUntil, monotonic()+uint64(heartbeatLife)) }

// Taken tells the kernel how far the TAP has been read, so that it refuses what would overflow it.
func (p *Plane) Taken(frame []byte) {
	const ticketOffset = 8
	ticket := binary.NativeEndian.Uint32(frame[ticketOffset:])
	p.setState(func(s *gen.MeshdState) *uint64 { return &s.TakenTicket }, uint64(ticket))
}

// StopHolding has queues refuse what they would hold, until the next UseWire. No frame reaches the TAP
// after it returns.
func (p *Plane) StopHolding() {
	_ = p.use(func(t *tables) error {
		_, err := remove(t.MeshdTap, uint32(0))
		return err
	})
	p.setState(agentUntil, 0)
	time.Sleep(time.Millisecond) // for the packets that are past the check
}

// Tidy gives back the memory of held frames that will never return.
func (p *Plane) Tidy() error {
	return p.use(func(t *tables) error { return t.writeOff(monotonic() - uint64(lostAfter)) })
}

// writeOff closes the tickets of frames that were to leave before a time. The kernel may be closing one
// too, so whoever deletes it does the accounts.
func (t *tables) writeOff(before uint64) error {
	defer func() {
		if last := atomic.LoadUint64(&t.state.LastTicket); atomic.LoadUint64(&t.state.HeldBytes) == 0 {
			atomic.StoreUint64(&t.state.TakenTicket, last) // what was lost will never be read
		}
	}()
	if atomic.LoadUint64(&t.state.HeldBytes) == 0 {
		return nil
	}
	var failure error
	err := eachEntry(t.MeshdTickets, func(number uint32, ticket *gen.MeshdTicket) {
		if ticket.Departure >= before || failure != nil {
			return
		}
		var deleted bool
		if deleted, failure = remove(t.MeshdTickets, number); !deleted {
			return
		}
		var tail gen.MeshdQueueTail
		if t.MeshdTails.Lookup(ticket.Queue, &tail) == nil && tail.Ticket == uint64(number) {
			_, failure = remove(t.MeshdTails, ticket.Queue)
		}
		atomic.AddUint64(&t.state.HeldBytes, -uint64(ticket.Bytes))
		if g := &t.gauges[ticket.Slot]; g.RuleId == uint64(ticket.RuleId) {
			atomic.AddUint64(&g.QueueDepth, math.MaxUint64)
		}
	})
	return errors.Join(err, failure)
}
