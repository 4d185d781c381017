package loader

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// xdpRefusal remembers a driver's no. Asking can reset a NIC, which is a change that would have the
// agent ask again, so a driver is asked only once for each MTU.
type xdpRefusal struct {
	mtu  int
	note string
}

// attachXDP returns why XDP does not run on the interface, or "" if it now does.
func (l *Loader) attachXDP(attrs *netlink.LinkAttrs) string {
	if attrs.EncapType == encapLoopback {
		return "loopback has no native XDP"
	}
	if attrs.EncapType != encapEthernet {
		return "the device has no Ethernet header"
	}
	if refusal, ok := l.xdpRefusals[attrs.Index]; ok && refusal.mtu == attrs.MTU {
		return refusal.note
	}
	attached, err := link.AttachXDP(link.XDPOptions{
		Program:   l.current.programs[progXDP],
		Interface: attrs.Index,
		Flags:     link.XDPDriverMode,
	})
	if err == nil {
		err = l.dir.linkAt(place{attrs.Index, progXDP}).keep(attached)
	}
	var errno unix.Errno
	switch {
	case err == nil:
		return ""
	case errors.Is(err, unix.EBUSY), errors.Is(err, unix.EEXIST):
		return "another XDP program is attached" // The driver was not asked.
	case errors.As(err, &errno):
		err = errno
	}
	note := fmt.Sprintf("the driver refused native XDP (%v)", err)
	if errno == unix.EOPNOTSUPP {
		note = "the driver has no native XDP, or none with these settings"
	}
	l.xdpRefusals[attrs.Index] = xdpRefusal{attrs.MTU, note}
	return note
}

// runsXDP reports whether the interface runs the program. With programs in several modes the kernel
// names none of them, and the link is believed.
func runsXDP(index int, program ebpf.ProgramID) bool {
	current, err := netlink.LinkByIndex(index)
	if err != nil {
		return !errors.As(err, new(netlink.LinkNotFoundError))
	}
	xdp := current.Attrs().Xdp
	return xdp != nil && (xdp.ProgId == uint32(program) || xdp.AttachMode > nl.XDP_ATTACHED_HW)
}

// listXDP tells the TC programs on which interfaces XDP has done its part. An interface is listed after
// XDP is attached and unlisted before it is detached, so a packet in between is charged twice rather
// than not at all.
func (l *Loader) listXDP(attachments []Attachment) error {
	devices := l.current.maps[mapXDPDevs]
	unlisted := make(map[uint32]bool)
	for _, a := range attachments {
		if a.XDP {
			unlisted[uint32(a.Index)] = true
		}
	}
	var (
		stale []uint32
		index uint32
		one   uint8
	)
	entries := devices.Iterate()
	for entries.Next(&index, &one) {
		if !unlisted[index] {
			stale = append(stale, index)
		}
		delete(unlisted, index)
	}
	err := entries.Err()
	for _, index := range stale {
		err = errors.Join(err, devices.Delete(index))
	}
	for index := range unlisted {
		err = errors.Join(err, devices.Put(index, uint8(1)))
	}
	if err != nil {
		return fmt.Errorf("list the interfaces that run XDP: %w", err)
	}
	return nil
}
