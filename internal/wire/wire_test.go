package wire

import (
	"bytes"
	"encoding/binary"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/meshd/meshd/internal/lab/labtest"
)

func TestDeviceIsSilentAndGoesWithClose(t *testing.T) {
	r := newRig(t)
	attrs := r.link.Attrs()
	if !Is(r.link) || attrs.Alias != alias || attrs.MTU != largestMTU || attrs.Flags&net.FlagUp == 0 || attrs.RawFlags&unix.IFF_NOARP == 0 {
		t.Errorf("the device is %+v", r.link)
	}
	addresses, err := r.ns.Netlink.AddrList(r.link, netlink.FAMILY_ALL)
	labtest.Check(t, err)
	qdiscs, err := r.ns.Netlink.QdiscList(r.link)
	labtest.Check(t, err)
	if len(addresses) != 0 || len(qdiscs) != 1 || qdiscs[0].Type() != "noqueue" {
		t.Errorf("addresses %v, qdiscs %v", addresses, qdiscs)
	}
	labtest.Check(t, r.Close())
	if _, err := r.ns.Netlink.LinkByIndex(r.Index()); err == nil {
		t.Error("the device outlived Close")
	}
	if r.Send(make([]byte, 60)) == nil {
		t.Error("Send worked after Close")
	}
}

func TestFramesLeaveInOrderAndNeverEarly(t *testing.T) {
	r := newRig(t)
	now := monotonic()
	for ticket, wait := range []int{90, 30, 60, 30, -5000, 30} {
		r.hold(heldFrame(max(now+time.Duration(wait)*time.Millisecond, 0), ticket))
	}
	r.start()
	for _, want := range []int{4, 1, 3, 5, 2, 0} {
		frame := r.next()
		if early := departureOf(frame) - monotonic(); ticketOf(frame) != want || early > 0 {
			t.Fatalf("ticket %d came %v early, want ticket %d", ticketOf(frame), early, want)
		}
	}
}

func TestALaterArrivalOvertakesALongWait(t *testing.T) {
	r := newRig(t)
	r.start()
	r.hold(heldFrame(monotonic()+time.Minute, 1))
	labtest.Eventually(t, "two beats", func() bool { return r.beats.Load() >= 2 })
	r.hold(heldFrame(monotonic()+time.Millisecond, 2))
	r.expect(2)
}

func TestStoppingReleasesAFullRingInOrder(t *testing.T) {
	r := newRig(t)
	count := r.link.Attrs().TxQLen
	if count < ringFrames {
		t.Fatalf("the ring holds %d frames", count)
	}
	if testing.Short() {
		count = 5000
	}
	last := monotonic() + 5*time.Minute
	for i := range count {
		r.hold(heldFrame(last-time.Duration(i), i))
	}
	done, stop := r.start()
	stop()
	labtest.Check(t, <-done)
	for i := range count {
		r.expect(count - 1 - i)
	}
}

func TestStrayFramesAreIgnored(t *testing.T) {
	r := newRig(t)
	stray := heldFrame(0, 1)
	copy(stray[vnetHeaderSize:], append([]byte{0x33, 0x33, 0, 0, 0, 0x16}, r.link.Attrs().HardwareAddr...))
	r.hold(stray)
	r.hold(heldFrame(monotonic()+time.Hour, 2))
	r.hold(heldFrame(monotonic(), 3))
	done, stop := r.start()
	stop()
	labtest.Check(t, <-done)
	labtest.Check(t, r.Send(heldFrame(0, 4)[vnetHeaderSize:]))
	r.expect(3, 4)
}

func TestASuperPacketStaysWhole(t *testing.T) {
	const ip, tcp, payload, segment = ethernetHeaderSize, ethernetHeaderSize + 20, 60000, 1400
	r := newRig(t)
	frame := slices.Concat(heldFrame(monotonic(), 7)[:vnetHeaderSize+ip], bytes.Repeat([]byte("0123456789"), (40+payload)/10))
	frame[0], frame[1] = unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, unix.VIRTIO_NET_HDR_GSO_TCPV4
	for i, field := range []uint16{tcp + 20, segment, tcp, 16} { // header length, segment, checksum start and offset
		binary.NativeEndian.PutUint16(frame[2+2*i:], field)
	}
	packet := frame[vnetHeaderSize:]
	copy(packet[ip:], []byte{0x45, 0, (40 + payload) >> 8, (40 + payload) & 0xff, 0, 0, 0x40, 0, 64, unix.IPPROTO_TCP})
	packet[tcp+12] = 5 << 4
	r.hold(frame)
	r.start()
	if got := r.next(); !bytes.Equal(got[:2], frame[:2]) || !bytes.Equal(got[4:], frame[4:]) {
		t.Errorf("%d bytes with header %x came back, want %d with %x", len(got), got[:vnetHeaderSize], len(frame), frame[:vnetHeaderSize])
	}
}

func TestNoBeatsWhileTheDeviceIsDown(t *testing.T) {
	r := newRig(t)
	labtest.Check(t, r.ns.Netlink.LinkSetDown(r.link))
	r.start()
	time.Sleep(250 * time.Millisecond)
	if beats := r.beats.Load(); beats != 0 {
		t.Errorf("%d beats from a device that is down", beats)
	}
	labtest.Check(t, r.ns.Netlink.LinkSetUp(r.link))
	labtest.Eventually(t, "a beat", func() bool { return r.beats.Load() > 0 })
}

func TestRunFailsWhenTheDeviceIsDeleted(t *testing.T) {
	r := newRig(t)
	done, _ := r.start()
	labtest.Check(t, r.ns.Netlink.LinkDel(r.link))
	select {
	case err := <-done:
		if err == nil {
			t.Error("Run reported no error")
		}
	case <-time.After(labtest.Patience):
		t.Error("Run went on")
	}
}
