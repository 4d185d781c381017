package dataplane_test

import (
	"bytes"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sys/unix"
)

// answerTo sends a packet that must be answered, and checks the answer up to its transport layer.
func (l lane) answerTo(p packet) gopacket.Packet {
	l.t.Helper()
	v, frame := l.send(p)
	expect(l.t, "verdict", v, redirected)
	link := ethernetSize + 4*len(p.tags)
	want := append(append(bytes.Clone(senderMAC), receiverMAC...), p.frame()[12:link]...)
	expect(l.t, "link header", fmt.Sprintf("%x", frame[:link]), fmt.Sprintf("%x", want))

	answer := l.decode(frame)
	from, to := answer.NetworkLayer().NetworkFlow().Endpoints()
	expect(l.t, "addresses", [2]string{from.String(), to.String()}, [2]string{p.to.Addr().String(), p.from.Addr().String()})
	network := answer.NetworkLayer()
	expect(l.t, "length", link+len(network.LayerContents())+len(network.LayerPayload()), len(frame))
	return answer
}

// decode fails the test unless a frame is whole and has the right checksums.
func (r rig) decode(frame []byte) gopacket.Packet {
	r.t.Helper()
	decoded := gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.Default)
	if decoded.ErrorLayer() != nil || decoded.Metadata().Truncated {
		r.t.Fatalf("the frame is broken:\n%s", decoded.Dump())
	}
	for _, layer := range decoded.Layers() {
		if summed, ok := layer.(interface {
			SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
		}); ok {
			r.check(summed.SetNetworkLayerForChecksum(decoded.NetworkLayer()))
		}
	}
	if err, wrong := decoded.VerifyChecksums(); err != nil || len(wrong) > 0 {
		r.t.Fatalf("checksums: %v %+v in\n%s", err, wrong, decoded.Dump())
	}
	return decoded
}

// variants returns a packet in forms that are shorter than, as long as and longer than its rejection.
func variants(p packet) []packet {
	var all []packet
	for _, size := range []int{0, 1, 28, 48, 1401} {
		p.payload = bytes.Repeat([]byte{0xa7}, size)
		dressed := p
		dressed.tags, dressed.options = []uint16{unix.ETH_P_8021AD, unix.ETH_P_8021Q}, bytes.Repeat([]byte{1}, 12)
		dressed.extensions, dressed.tcpOptions = []extension{{unix.IPPROTO_DSTOPTS, 400}}, bytes.Repeat([]byte{1}, 20)
		all = append(all, p, dressed)
	}
	return all
}

const rejectOne = "limits: [{unit: packets, action: reject, token_bucket: {rate: 1/h, capacity: 1}}]"

func (l lane) expectReset(p packet, seq, acknowledged uint32) {
	l.t.Helper()
	tcp, ok := l.answerTo(p).TransportLayer().(*layers.TCP)
	if !ok || tcp.Contents[13] != rst|ack || len(tcp.Payload) > 0 || tcp.Seq != seq || tcp.Ack != acknowledged ||
		uint16(tcp.SrcPort) != p.to.Port() || uint16(tcp.DstPort) != p.from.Port() {
		l.t.Fatalf("got %+v, want a reset at %d that acknowledges %d", tcp, seq, acknowledged)
	}
}

func TestARejectedSYNBecomesItsReset(t *testing.T) {
	onPaths(t, tcPaths, "tcp", "limits: [{token_bucket: {rate: 1/h, capacity: 1}}]", func(l lane) {
		expect(l.t, "the first SYN passes", l.admits(l.syn(1)), true)
		for _, p := range variants(l.syn(0xffffffff - 20)) {
			l.expectReset(p, 0, p.seq+1+uint32(len(p.payload)))
		}
	})
}

func TestARejectedSegmentResetsItsConnectionButAResetGetsNoAnswer(t *testing.T) {
	onPaths(t, tcPaths, "tcp", rejectOne, func(l lane) {
		p := l.from(0)
		p.seq, p.ack = 1000, 2000
		expect(l.t, "the first segment passes", l.admits(p), true)
		for _, p := range variants(p) {
			l.expectReset(p, 2000, p.seq+uint32(len(p.payload)))
		}
		for _, p.flags = range []uint8{rst, rst | ack} {
			v, frame := l.send(p)
			expect(l.t, fmt.Sprintf("flags %#x are answered", p.flags), v == redirected && bytes.HasPrefix(frame, senderMAC), false)
		}
	})
}

func TestARejectedDatagramBecomesAPortUnreachable(t *testing.T) {
	onPaths(t, tcPaths, "udp", rejectOne, func(l lane) {
		expect(l.t, "the first datagram passes", l.admits(l.from(0)), true)
		for _, p := range variants(l.from(0)) {
			message := l.answerTo(p).NetworkLayer().LayerPayload()
			kind, first := [2]byte{3, 3}, layers.LayerTypeIPv4
			if l.v6 {
				kind, first = [2]byte{1, 4}, layers.LayerTypeIPv6
			}
			expect(l.t, "type and code", [2]byte(message), kind)
			// Anything here would be read as the length of a quote that extensions follow.
			expect(l.t, "unused bytes", [4]byte(message[4:]), [4]byte{})

			quote := gopacket.NewPacket(message[8:], first, gopacket.Default).NetworkLayer()
			from, to := quote.NetworkFlow().Endpoints()
			expect(l.t, "quoted addresses", [2]string{from.String(), to.String()}, [2]string{p.from.Addr().String(), p.to.Addr().String()})
			expect(l.t, "quoted UDP header", [udpSize]byte(quote.LayerPayload()), [udpSize]byte(p.transport()))
			if ip, ok := quote.(*layers.IPv4); ok {
				_, sum := ip.VerifyChecksum()
				expect(l.t, "the quoted header's checksum is right", sum.Valid, true)
			}
		}
	})
}

func TestXDPLeavesToTCWhatItCannotDo(t *testing.T) {
	for _, keys := range []string{
		rejectOne,
		"limits: [{unit: packets, leaky_bucket: {rate: 1/s, capacity: 1}}]",
		"limits: [{unit: packets, token_bucket: {rate: 1/h, capacity: 1}}], bulkhead: {max_connections: 1}",
	} {
		onPaths(t, xdpPaths, "tcp", keys, func(l lane) {
			expect(l.t, "passed by XDP under "+keys, l.offer(l.from(0), 5), 5)
			l.hook = ingress
			expect(l.t, "TC still has the token", l.admits(l.from(0)), true)
		})
	}
}

func TestWhatWasSentToManyIsNeverAnswered(t *testing.T) {
	r := newRig(t)
	r.apply(`{name: groups, protocol: udp, inbound: {port: 5353, address: ["0.0.0.0/0", "::/0"]}, ` + rejectOne + "}")
	for _, l := range r.newLanes("udp", path{ingress, false}, path{ingress, true}) {
		p := l.from(0)
		p.to = netip.AddrPortFrom(p.to.Addr(), 5353)
		l.send(p)
		l.answerTo(p)
		broadcast := p.frame()
		copy(broadcast, bytes.Repeat([]byte{0xff}, 6))
		expect(t, "a broadcast frame passes", l.admitsFrame(broadcast, offload{}), false)
		for _, group := range []string{"224.0.0.251", "255.255.255.255", "ff02::fb"} {
			if p.to = netip.AddrPortFrom(netip.MustParseAddr(group), 5353); p.to.Addr().Is6() == l.v6 {
				expect(t, "a datagram for "+group+" passes", l.admits(p), false)
			}
		}
	}
}

func TestRejectionsToUnverifiedSourcesAreCappedInRate(t *testing.T) {
	const burst, interval = 1000, time.Millisecond
	device := newWire(t)
	onPaths(t, []path{{ingress, false}, {egress, true}}, "udp", rejectOne, func(l lane) {
		p := l.from(0)
		p.device = device
		verdicts, sent, start := map[verdict]int{}, 2*burst, time.Now()
		for range sent {
			v, _ := l.send(p)
			verdicts[v]++
		}
		least, most := burst, burst+int(time.Since(start)/interval)+1
		if l.hook == egress {
			least, most = sent-1, sent-1
		}
		if answered := verdicts[redirected]; verdicts[passed] != 1 || answered < least || answered > most {
			l.t.Fatalf("got %v, want one passed and %d to %d answered", verdicts, least, most)
		}
	})
}
