package packet

import (
	"cmp"
	"net"
	"net/netip"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/meshd/meshd/gen/baseline"
	"github.com/meshd/meshd/internal/lab"
)

const (
	servicePort = 53
	callerPort  = 40000
	firstSource = 10<<24 | 128<<16 // 10.128.0.0, as in baseline.c
)

var (
	serverV4 = netip.MustParseAddr(lab.ServerIPv4)
	serverV6 = netip.MustParseAddr(lab.ServerIPv6)
)

type hook string

const (
	xdp      hook = "xdp"
	tc       hook = "tc"
	tcEgress hook = "tc-egress"
)

type family string

const (
	ipv4 family = "ipv4"
	ipv6 family = "ipv6"
)

type kind int

const (
	datagram kind = iota
	syn
	segment // of an established connection
)

// flow tells one caller's packets from another's, or is the step from one flow to the next.
type flow struct {
	source uint32 // see sourcePrefix
	port   uint16
}

// traffic is small packets of some flows, drawn at random, as they meet a hook.
type traffic struct {
	hook        hook
	family      family
	kind        kind
	flows       uint32
	first, step flow
	cpus        int
	// byBaseline leaves the drawing to the driver in baseline.c, which only knows what callers(xdp, ipv4, n)
	// returns, for n a power of two.
	byBaseline bool
}

// callers returns datagrams to one port from so many addresses.
func callers(h hook, f family, n uint32) traffic {
	return traffic{hook: h, family: f, flows: n, first: flow{firstSource, servicePort}, step: flow{source: 1}, cpus: 1}
}

// sourcePrefix returns the prefix that holds the sources that share so many leading bits. A source is an
// IPv4 address, or the second word of an IPv6 one, so that each caller has a /64 of its own.
func sourcePrefix(f family, source uint32, bits int) netip.Prefix {
	a, b, c, d := byte(source>>24), byte(source>>16), byte(source>>8), byte(source)
	if f == ipv6 {
		return netip.PrefixFrom(netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, a, b, c, d}), 32+bits)
	}
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{a, b, c, d}), bits)
}

func (t traffic) plan() baseline.DriversPlan {
	return baseline.DriversPlan{
		Flows: t.flows, Source: t.first.source, SourceStep: t.step.source,
		SourcePort: callerPort, Port: t.first.port, PortStep: t.step.port,
		V6: t.family == ipv6, Tcp: t.kind != datagram,
	}
}

// frame returns a packet of flow n, addressed to a MAC address if one is given.
func (t traffic) frame(n uint32, to net.HardwareAddr) ([]byte, error) {
	source := sourcePrefix(t.family, t.first.source+n*t.step.source, 32).Addr().AsSlice()
	port := t.first.port + uint16(n)*t.step.port

	udp := &layers.UDP{SrcPort: callerPort, DstPort: layers.UDPPort(port)}
	protocol, transport, checksumWith := layers.IPProtocolUDP, gopacket.SerializableLayer(udp), udp.SetNetworkLayerForChecksum
	payload := make(gopacket.Payload, 18) // which fills the shortest Ethernet frame
	if t.kind != datagram {
		tcp := &layers.TCP{SrcPort: callerPort, DstPort: layers.TCPPort(port), SYN: t.kind == syn, ACK: t.kind == segment}
		protocol, transport, checksumWith, payload = layers.IPProtocolTCP, tcp, tcp.SetNetworkLayerForChecksum, nil
	}

	link := &layers.Ethernet{SrcMAC: net.HardwareAddr{2, 0, 0, 0, 0, 1}, DstMAC: make(net.HardwareAddr, 6)}
	copy(link.DstMAC, to)
	serialize := func(network gopacket.SerializableLayer, checksumErr error) ([]byte, error) {
		buffer := gopacket.NewSerializeBuffer()
		options := gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
		err := gopacket.SerializeLayers(buffer, options, link, network, transport, payload)
		return buffer.Bytes(), cmp.Or(checksumErr, err)
	}
	if t.family == ipv6 {
		link.EthernetType = layers.EthernetTypeIPv6
		ip := &layers.IPv6{Version: 6, HopLimit: 64, NextHeader: protocol, SrcIP: source, DstIP: serverV6.AsSlice()}
		return serialize(ip, checksumWith(ip))
	}
	link.EthernetType = layers.EthernetTypeIPv4
	ip := &layers.IPv4{Version: 4, TTL: 64, Protocol: protocol, SrcIP: source, DstIP: serverV4.AsSlice()}
	return serialize(ip, checksumWith(ip))
}
