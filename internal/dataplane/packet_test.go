package dataplane_test

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// The TCP flags.
const (
	fin = 1 << iota
	syn
	rst
	psh
	ack
	urg
)

const (
	ethernetSize, ipv4Size, ipv6Size = 14, 20, 40
	udpSize, tcpSize                 = 8, 20
)

var (
	senderMAC, receiverMAC = []byte{2, 0, 0, 0, 0, 1}, []byte{2, 0, 0, 0, 0, 2}

	be = binary.BigEndian
)

// packet describes a frame. The checksums are left zero, since no hook looks at them.
type packet struct {
	from, to netip.AddrPort
	tcp      bool
	flags    uint8
	seq, ack uint32
	payload  []byte

	tags       []uint16 // the VLAN tags' types
	options    []byte   // of IPv4
	extensions []extension
	tcpOptions []byte
	offload
}

// extension is an IPv6 extension header, whose size is a multiple of eight.
type extension struct {
	kind uint8
	size int
}

func (p packet) protocol() uint8 {
	if p.tcp {
		return unix.IPPROTO_TCP
	}
	return unix.IPPROTO_UDP
}

// transport returns the TCP or UDP header and the payload.
func (p packet) transport() []byte {
	b := be.AppendUint16(be.AppendUint16(make([]byte, 0, tcpSize+len(p.payload)), p.from.Port()), p.to.Port())
	if p.tcp {
		b = be.AppendUint32(be.AppendUint32(b, p.seq), p.ack)
		b = append(b, byte(tcpSize+len(p.tcpOptions))/4<<4, p.flags, 0xff, 0xff, 0, 0, 0, 0)
		b = append(b, p.tcpOptions...)
	} else {
		b = append(be.AppendUint16(b, uint16(udpSize+len(p.payload))), 0, 0)
	}
	return append(b, p.payload...)
}

func (p packet) frame() []byte { return p.wrap(p.transport(), 0, false) }

// length is that of the IP packet.
func (p packet) length() int { return len(p.frame()) - ethernetSize - 4*len(p.tags) }

// sized returns the packet with the payload that makes it so long.
func (p packet) sized(length int) packet {
	p.payload = nil
	p.payload = make([]byte, length-p.length())
	return p
}

// reply returns the packet with its ends swapped.
func (p packet) reply() packet {
	p.from, p.to = p.to, p.from
	return p
}

// firstFragment returns the frame that has the first bytes of the transport layer.
func (p packet) firstFragment(size int) []byte { return p.wrap(p.transport()[:size], 0, true) }

// announcing returns a first fragment, of headers alone, whose UDP header makes the whole packet so long.
func (p packet) announcing(length int) []byte {
	frame := p.firstFragment(udpSize)
	be.PutUint16(frame[len(frame)-4:], uint16(length-(len(frame)-ethernetSize-udpSize)))
	return frame
}

// wrap returns a frame around a body. With an offset or more to come, it is a fragment.
func (p packet) wrap(body []byte, offset int, more bool) []byte {
	b := append(append(make([]byte, 0, 64+len(body)), receiverMAC...), senderMAC...)
	for i, tag := range p.tags {
		b = be.AppendUint16(be.AppendUint16(b, tag), uint16(1+i))
	}
	var moreBit uint16
	if more {
		moreBit = 1
	}
	if p.from.Addr().Is4() {
		size := ipv4Size + len(p.options)
		b = append(be.AppendUint16(b, unix.ETH_P_IP), 0x40|byte(size/4), 0)
		b = be.AppendUint16(be.AppendUint16(b, uint16(size+len(body))), 1)
		b = append(be.AppendUint16(b, moreBit<<13|uint16(offset/8)), 64, p.protocol(), 0, 0)
		return slices.Concat(b, p.from.Addr().AsSlice(), p.to.Addr().AsSlice(), p.options, body)
	}

	next := p.protocol()
	if more || offset > 0 {
		body = append(be.AppendUint32(be.AppendUint16([]byte{next, 0}, uint16(offset)|moreBit), 1), body...)
		next = unix.IPPROTO_FRAGMENT
	}
	for _, e := range slices.Backward(p.extensions) {
		body, next = append(e.header(next), body...), e.kind
	}
	b = be.AppendUint32(be.AppendUint16(b, unix.ETH_P_IPV6), 6<<28)
	b = append(be.AppendUint16(b, uint16(len(body))), next, 64)
	return slices.Concat(b, p.from.Addr().AsSlice(), p.to.Addr().AsSlice(), body)
}

func (e extension) header(next uint8) []byte {
	b := make([]byte, e.size)
	b[0], b[1] = next, byte(e.size/8-1)
	if e.kind == unix.IPPROTO_AH {
		b[1] = byte(e.size/4 - 2)
	}
	return b
}
