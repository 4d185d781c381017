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
	var sending time.Duration
	agent, err := r.agentTime(func() (err error) {
		sending, err = r.offer(senders, sink, total)
		return err
	})
	if err != nil {
		return err
	}
	metrics, err := r.daemon.Metrics()
	if err != nil {
		return err
	}
	dropped, err := r.tapDrops()
	if err != nil {
		return err
	}
	queued := metrics.Sum("meshd_queued_total")
	if queued == 0 || sink.received < 2 {
		return fmt.Errorf("%d packets arrived, and %.0f had waited", sink.received, queued)
	}

	table := r.sheet.Table(queueTable)
	table.Add(sheet.Figure{
		Name: "Queued packets released, over 1,000 keys", Unit: "/s", Value: queued / sink.last.Sub(sink.first).Seconds(),
		Note: fmt.Sprintf("%.0f/s offered, 105000/s allowed; the agent spends %.1f µs on each",
			float64(total)/sending.Seconds(), sheet.Micros(agent)/queued),
	}.AtLeast(100_000))
	table.Add(sheet.Figure{
		Name: "Of those, lost or out of order", Value: float64(total - sink.received + sink.overtaken),
		Note: fmt.Sprintf("%d sent, %d arrived, %.0f refused, %d dropped by the agent's TAP",
			total, sink.received, metrics.Sum("meshd_refused_total"), dropped),
	}.AtMost(0))
	return nil
}

func (r *rig) tapDrops() (dropped uint64, err error) {
	links, err := r.Client.Netlink.LinkList()
	for _, link := range links {
		if link.Type() == "tuntap" {
			dropped += link.Attrs().Statistics.TxDropped
		}
	}
	return dropped, err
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
// One thread does both, which leaves the agent a CPU. It returns how long the sending took.
func (r *rig) offer(senders []socket, to *sink, total int) (sending time.Duration, err error) {
	datagram := make([]byte, datagramSize)
	sent, start := 0, time.Now()
	to.last = start
	for next := start; to.received < total && time.Since(to.last) < lossIsCertain; next = next.Add(time.Millisecond) {
		sleepUntil(next)
		for end := min(sent+offeredPerMs, total); sent < end; sent++ {
			binary.BigEndian.PutUint32(datagram, uint32(sent))
			if err := senders[sent%queueKeys].send(datagram); err != nil {
				return 0, err
			}
			sending = time.Since(start)
		}
		if err := cmp.Or(to.drain(), r.ctx.Err()); err != nil {
			return 0, err
		}
	}
	return sending, nil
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
