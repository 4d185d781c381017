package neighbour

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	arpSize       = 28
	arpSenderAddr = 14

	ndSolicitation   = 135
	ndAdvertisement  = 136
	ndTarget         = 8
	ndSize           = 24
	ndSourceLinkAddr = 1
	ndHopLimit       = 255

	// mostAnswers bounds one reading, whatever the network sends.
	mostAnswers = 4096
)

// arpRequest begins a request for an IPv4 address on Ethernet.
var arpRequest = []byte{0, 1, 8, 0, 6, 4, 0, 1}

// asker sends ARP requests and IPv6 neighbour solicitations, and hears who is there.
type asker struct {
	arp, icmp int // icmp is -1 on a host without IPv6
}

func newAsker() (*asker, error) {
	const flags = unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC
	arp, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|flags, int(networkOrder(unix.ETH_P_ARP)))
	if err != nil {
		return nil, fmt.Errorf("finding vanished neighbours needs a packet socket (%w); grant CAP_NET_RAW", err)
	}
	a := &asker{arp: arp}
	a.icmp, err = unix.Socket(unix.AF_INET6, unix.SOCK_RAW|flags, unix.IPPROTO_ICMPV6)
	if errors.Is(err, unix.EAFNOSUPPORT) {
		return a, nil
	}
	if err == nil {
		err = tuneICMP(a.icmp)
	}
	if err != nil {
		a.close()
		return nil, fmt.Errorf("finding vanished neighbours needs an ICMPv6 socket: %w", err)
	}
	return a, nil
}

func tuneICMP(fd int) error {
	var blocked unix.ICMPv6Filter
	for i := range blocked.Data {
		blocked.Data[i] = ^uint32(0)
	}
	blocked.Data[ndAdvertisement/32] &^= 1 << (ndAdvertisement % 32)
	return errors.Join(
		unix.SetsockoptICMPv6Filter(fd, unix.IPPROTO_ICMPV6, unix.ICMPV6_FILTER, &blocked),
		unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_HOPS, ndHopLimit),
		unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_LOOP, 0),
		unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO, 1),
	)
}

// solicit ignores failures, such as a link that is down: to the caller they are one more silence.
func (a *asker) solicit(h host, from origin) {
	target := h.addr.AsSlice()
	if h.addr.Is4() {
		request := slices.Concat(arpRequest, from.mac, from.addr.AsSlice(), make([]byte, len(from.mac)), target)
		_ = unix.Sendto(a.arp, request, 0, &unix.SockaddrLinklayer{
			Protocol: networkOrder(unix.ETH_P_ARP),
			Ifindex:  h.index,
			Halen:    uint8(len(from.mac)),
			Addr:     [8]byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff},
		})
		return
	}
	// The kernel fills in the checksum.
	header := [ndTarget]byte{ndSolicitation}
	solicitation := slices.Concat(header[:], target, []byte{ndSourceLinkAddr, 1}, from.mac)
	group := [16]byte{0xff, 0x02, 11: 0x01, 0xff, target[13], target[14], target[15]}
	source := unix.PktInfo6(&unix.Inet6Pktinfo{Addr: from.addr.As16(), Ifindex: uint32(h.index)})
	_ = unix.Sendmsg(a.icmp, solicitation, source, &unix.SockaddrInet6{Addr: group, ZoneId: uint32(h.index)}, 0)
}

// answers returns the hosts heard from since the last call. A forged answer can do no more than have
// the kernel resolve the address again.
func (a *asker) answers() []host {
	var heard []host
	packet := make([]byte, max(arpSize, ndSize))
	for range mostAnswers {
		n, from, err := unix.Recvfrom(a.arp, packet, 0)
		if err != nil {
			break
		}
		if link, ok := from.(*unix.SockaddrLinklayer); ok && n >= arpSize {
			heard = append(heard, host{link.Ifindex, netip.AddrFrom4([4]byte(packet[arpSenderAddr:]))})
		}
	}
	control := make([]byte, unix.CmsgSpace(unix.SizeofInet6Pktinfo))
	for range mostAnswers {
		n, controlSize, _, _, err := unix.Recvmsg(a.icmp, packet, control, 0)
		if err != nil {
			break
		}
		if n >= ndSize && packet[0] == ndAdvertisement && controlSize == len(control) {
			index := binary.NativeEndian.Uint32(control[unix.CmsgLen(16):]) // It follows the destination.
			heard = append(heard, host{int(index), netip.AddrFrom16([16]byte(packet[ndTarget:]))})
		}
	}
	return heard
}

func (a *asker) close() {
	unix.Close(a.arp)
	if a.icmp >= 0 {
		unix.Close(a.icmp)
	}
}

func networkOrder(value uint16) uint16 {
	return binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, value))
}
