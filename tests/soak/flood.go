package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/pkg/policy"
)

const (
	floodDevice  = "eth1"
	floodGateway = "10.0.1.1"
	floodFrames  = 1 << 16 // each from a source of its own choosing
	floodBatch   = 200
	floodPause   = 10 * time.Millisecond
)

// spoofedSources is the range set aside for benchmarks. Answers to it end at the flooding host, which
// forwards nothing.
var spoofedSources = netip.MustParsePrefix("198.18.0.0/15")

// flood sends datagrams, SYNs, resets and stray data from made-up sources to the flooded services.
type flood struct {
	injector *lab.Injector
	frames   [][]byte
	next     int
}

func newFlood(server *lab.Namespace) (*flood, error) {
	host, err := lab.NewNamespace()
	if err != nil {
		return nil, err
	}
	err = lab.Veth(
		lab.End{Namespace: host, Name: floodDevice, Addresses: []string{floodGateway + "/24"}},
		lab.End{Namespace: server, Name: floodDevice, Addresses: []string{"10.0.1.2/24"}},
	)
	if err != nil {
		return nil, err
	}
	target, err := server.Link(floodDevice)
	if err = errors.Join(err, server.RouteVia(floodGateway)); err != nil {
		return nil, err
	}
	f := &flood{}
	for len(f.frames) < floodFrames {
		if b := &blueprints[rand.N(len(blueprints))]; b.flooded {
			frame, err := spoof(b, target.Attrs().HardwareAddr)
			if err != nil {
				return nil, err
			}
			f.frames = append(f.frames, frame)
		}
	}
	f.injector, err = host.NewInjector(floodDevice)
	return f, err
}

func spoof(b *blueprint, to net.HardwareAddr) ([]byte, error) {
	source := spoofedSources.Addr().As4()
	source[1], source[2], source[3] = source[1]+rand.N[byte](2), byte(rand.Uint32()), byte(rand.Uint32())
	link := &layers.Ethernet{SrcMAC: net.HardwareAddr{2, 0, 0, 0, 0, 1}, DstMAC: to, EthernetType: layers.EthernetTypeIPv4}
	ip := &layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolUDP, SrcIP: source[:], DstIP: net.ParseIP(b.host)}
	port, payload := 1024+rand.N(60000), gopacket.Payload("GET / HTTP/1.1\r\n\r\n")

	var transport interface {
		gopacket.SerializableLayer
		SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
	} = &layers.UDP{SrcPort: layers.UDPPort(port), DstPort: layers.UDPPort(b.port)}
	if b.protocol != policy.UDP {
		kind := rand.N(8)
		tcp := &layers.TCP{
			SrcPort: layers.TCPPort(port), DstPort: layers.TCPPort(b.port), Seq: rand.Uint32(), Ack: rand.Uint32(), Window: 1000,
			ACK: kind == 0, RST: kind == 1, SYN: kind > 1,
		}
		if ip.Protocol, transport = layers.IPProtocolTCP, tcp; !tcp.ACK {
			payload = nil
		}
	}
	buffer := gopacket.NewSerializeBuffer()
	err := errors.Join(
		transport.SetNetworkLayerForChecksum(ip),
		gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, link, ip, transport, payload),
	)
	return buffer.Bytes(), err
}

// run floods for the span, at no more than floodBatch frames in each floodPause.
func (f *flood) run(ctx context.Context, span time.Duration) error {
	for end := now() + span; now() < end && sleep(ctx, floodPause); {
		if err := f.injector.Send(f.frames[f.next:][:floodBatch]...); err != nil {
			return err
		}
		f.next = (f.next + floodBatch) % (len(f.frames) - floodBatch)
	}
	return nil
}
