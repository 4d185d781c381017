package calls

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/meshd/meshd/bench/sheet"
)

// Each key is offered more than its rate, so all but its first packet wait, and never enough to fill
// its queue. The keys' rates add up to a little over the target.
const (
	queueKeys     = 1000
	offeredPerMs  = 125
	datagramSize  = 100
	manyKeysRule  = `- {name: many, protocol: udp, outbound: {to: "%s"}, limits: [{per: connection, leaky_bucket: {rate: 105/s, capacity: 500}}]}`
	lossIsCertain = time.Second // of silence
)

func measureQueueThroughput(r *rig) error {
	total := queueKeys * sheet.Pick(r.sheet, 500, 50)
	senders, sink, err := r.openFlows()
	if err != nil {
		return err
	}
	idle, err := cpuTime(r.daemon.PID())
	if err != nil {
		return err
	}
	if err := r.offer(senders, sink, total); err != nil {
		return err
	}
	busy, cpuErr := cpuTime(r.daemon.PID())
	metrics, err := r.daemon.Metrics()
	if err := cmp.Or(cpuErr, err); err != nil {
		return err
	}
	queued := metrics.Sum("meshd_queued_total")
	if queued < 0.9*float64(sink.received) || sink.received == 0 {
		return fmt.Errorf("only %.0f of the %d packets that arrived had waited", queued, sink.received)
	}

	table := r.sheet.Table(queueTable)
	table.Add(sheet.Figure{
		Name: "Queued packets released, over 1,000 keys", Unit: "/s", Value: queued / sink.last.Sub(sink.first).Seconds(),
		Note: fmt.Sprintf("the limits allow 105000/s; the agent spends %.1f µs on each", sheet.Micros(busy-idle)/queued),
	}.AtLeast(100_000))
	table.Add(sheet.Figure{
		Name: "Of those, lost or out of order", Value: float64(total - sink.received + sink.overtaken),
		Note: fmt.Sprintf("%d sent, %d arrived, %.0f refused", total, sink.received, metrics.Sum("meshd_refused_total")),
	}.AtMost(0))
	return nil
}

// openFlows returns a socket for each key, and the one that they all send to.
func (r *rig) openFlows() ([]socket, *sink, error) {
	endpoint := netip.AddrPortFrom(guardedHost, firstPort)
	if err := r.guard(fmt.Sprintf(manyKeysRule, endpoint)); err != nil {
		return nil, nil, err
	}
	receiver, err := r.bind(unix.SOCK_DGRAM, firstPort)
	if err != nil {
		return nil, nil, err
	}
	senders := make([]socket, queueKeys)
	for i := range senders {
		if senders[i], err = dial(unix.SOCK_DGRAM, endpoint); err != nil {
			return nil, nil, err
		}
		r.own(senders[i])
	}
	return senders, &sink{socket: receiver}, cmp.Or(receiver.enlarge(), unix.SetNonblock(int(receiver), true))
}

// offer sends numbered datagrams round the keys, and reads what is released, until all is in or lost.
// One thread does both, which leaves the agent a CPU.
func (r *rig) offer(senders []socket, to *sink, total int) error {
	datagram := make([]byte, datagramSize)
	sent, next := 0, time.Now()
	for to.last = next; to.received < total && time.Since(to.last) < lossIsCertain; next = next.Add(time.Millisecond) {
		sleepUntil(next)
		for end := min(sent+offeredPerMs, total); sent < end; sent++ {
			binary.BigEndian.PutUint32(datagram, uint32(sent))
			if err := senders[sent%queueKeys].send(datagram); err != nil {
				return err
			}
		}
		if err := cmp.Or(to.drain(), r.ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

// sink counts the datagrams that arrive.
type sink struct {
	socket
	newest              [queueKeys]uint32
	received, overtaken int
	first, last         time.Time
}

func (s *sink) drain() error {
	var datagram [datagramSize]byte
	for {
		if _, err := s.Read(datagram[:]); errors.Is(err, unix.EAGAIN) {
			return nil
		} else if err != nil {
			return err
		}
		number := binary.BigEndian.Uint32(datagram[:])
		if newest := &s.newest[number%queueKeys]; number < *newest {
			s.overtaken++
		} else {
			*newest = number
		}
		if s.last = time.Now(); s.received == 0 {
			s.first = s.last
		}
		s.received++
	}
}
