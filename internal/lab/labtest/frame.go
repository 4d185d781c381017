package labtest

import (
	"net"
	"net/netip"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/meshd/meshd/internal/lab"
)

// FrameBuilder makes well-formed Ethernet frames for an injector. Addresses are written host:port.
type FrameBuilder struct {
	t        testing.TB
	from, to net.HardwareAddr
}

// Frames returns a builder of frames that go from the pair's client to its server.
func Frames(t testing.TB, p *lab.Pair) FrameBuilder {
	t.Helper()
	client, err := p.Client.Link(lab.Device)
	Check(t, err)
	server, err := p.Server.Link(lab.Device)
	Check(t, err)
	return FrameBuilder{t, client.Attrs().HardwareAddr, server.Attrs().HardwareAddr}
}

// UDP returns a datagram.
func (b FrameBuilder) UDP(from, to string, payload []byte) []byte {
	source, destination := netip.MustParseAddrPort(from), netip.MustParseAddrPort(to)
	header := layers.UDP{SrcPort: layers.UDPPort(source.Port()), DstPort: layers.UDPPort(destination.Port())}
	return b.build(source.Addr(), destination.Addr(), layers.IPProtocolUDP, &header, payload)
}

// TCP returns a segment with the given header, whose ports it fills in.
func (b FrameBuilder) TCP(from, to string, header layers.TCP, payload []byte) []byte {
	source, destination := netip.MustParseAddrPort(from), netip.MustParseAddrPort(to)
	header.SrcPort, header.DstPort = layers.TCPPort(source.Port()), layers.TCPPort(destination.Port())
	return b.build(source.Addr(), destination.Addr(), layers.IPProtocolTCP, &header, payload)
}

type transportLayer interface {
	gopacket.SerializableLayer
	SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
}

type networkLayer interface {
	gopacket.SerializableLayer
	gopacket.NetworkLayer
}

func (b FrameBuilder) build(from, to netip.Addr, protocol layers.IPProtocol, transport transportLayer, payload []byte) []byte {
	link := layers.Ethernet{SrcMAC: b.from, DstMAC: b.to, EthernetType: layers.EthernetTypeIPv4}
	var network networkLayer = &layers.IPv4{Version: 4, TTL: 64, Protocol: protocol, SrcIP: from.AsSlice(), DstIP: to.AsSlice()}
	if from.Is6() {
		link.EthernetType = layers.EthernetTypeIPv6
		network = &layers.IPv6{Version: 6, HopLimit: 64, NextHeader: protocol, SrcIP: from.AsSlice(), DstIP: to.AsSlice()}
	}
	Check(b.t, transport.SetNetworkLayerForChecksum(network))
	buffer := gopacket.NewSerializeBuffer()
	options := gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
	Check(b.t, gopacket.SerializeLayers(buffer, options, &link, network, transport, gopacket.Payload(payload)))
	return buffer.Bytes()
}
