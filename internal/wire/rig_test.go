package wire

import (
	"context"
	"encoding/binary"
	"sync/atomic"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/lab/labtest"
)

func TestMain(m *testing.M) { labtest.Main(m) }

// rig is a Wire with a packet socket in the data plane's place. Its frames begin with a vnet header.
type rig struct {
	*Wire
	t      testing.TB
	ns     *lab.Namespace
	link   netlink.Link
	socket int
	buffer []byte
	beats  atomic.Int64
}

func newRig(t testing.TB) *rig {
	r := &rig{t: t, ns: labtest.Namespace(t), buffer: make([]byte, largestFrame)}
	labtest.Check(t, r.ns.Do(func() (err error) {
		if r.Wire, err = Open(); err == nil {
			r.socket, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
		}
		return err
	}))
	t.Cleanup(func() {
		r.Close()
		unix.Close(r.socket)
	})
	var err error
	r.link, err = r.ns.Netlink.LinkByIndex(r.Index())
	labtest.Check(t, err)
	labtest.Check(t, unix.SetsockoptInt(r.socket, unix.SOL_PACKET, unix.PACKET_VNET_HDR, 1))
	labtest.Check(t, unix.SetsockoptInt(r.socket, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1))
	labtest.Check(t, unix.SetsockoptInt(r.socket, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 256<<20))
	labtest.Check(t, unix.Bind(r.socket, &unix.SockaddrLinklayer{Protocol: unix.ETH_P_ALL << 8, Ifindex: r.Index()}))
	return r
}

func (r *rig) Heartbeat()   { r.beats.Add(1) }
func (r *rig) Taken([]byte) {}

// start returns the channel on which Run's result comes, and a function that ends it.
func (r *rig) start() (<-chan error, context.CancelFunc) {
	ctx, cancel := context.WithCancel(r.t.Context())
	done := make(chan error, 1)
	go func() { done <- r.Run(ctx, r) }()
	return done, cancel
}

func monotonic() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	return time.Duration(now.Nano())
}

func heldFrame(departure time.Duration, ticket int) []byte {
	frame := make([]byte, vnetHeaderSize+64)
	binary.LittleEndian.PutUint64(frame[vnetHeaderSize:], uint64(departure))
	binary.LittleEndian.PutUint32(frame[vnetHeaderSize+8:], uint32(ticket))
	binary.BigEndian.PutUint16(frame[vnetHeaderSize+12:], unix.ETH_P_IP)
	return frame
}

func departureOf(frame []byte) time.Duration {
	return time.Duration(binary.LittleEndian.Uint64(frame[vnetHeaderSize:]))
}

func ticketOf(frame []byte) int { return int(binary.LittleEndian.Uint32(frame[vnetHeaderSize+8:])) }

func (r *rig) hold(frame []byte) {
	_, err := unix.Write(r.socket, frame)
	labtest.Check(r.t, err)
}

// next returns the next frame that comes back, which is valid until the next call.
func (r *rig) next() []byte {
	for deadline := time.Now().Add(labtest.Patience); time.Now().Before(deadline); {
		if n, _, err := unix.Recvfrom(r.socket, r.buffer, unix.MSG_DONTWAIT); err == nil {
			return r.buffer[:n]
		}
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(r.socket), Events: unix.POLLIN}}, 100)
	}
	r.t.Fatal("no frame came back")
	return nil
}

func (r *rig) expect(tickets ...int) {
	r.t.Helper()
	for _, want := range tickets {
		if got := ticketOf(r.next()); got != want {
			r.t.Fatalf("ticket %d came back, want %d", got, want)
		}
	}
}
