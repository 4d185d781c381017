package dataplane_test

import (
	"maps"
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// reading is what a host's stack makes of a frame.
type reading int

const (
	portless     reading = iota // not TCP or UDP, or a later fragment
	discarded                   // so what meshd makes of it does not matter
	whole                       // its transport header is all there
	hiddenPorts                 // a first fragment that ends before its ports
	hiddenHeader                // a first fragment that ends within its TCP header
)

// readFrame is the model of the parser. The frame is no shorter than Ethernet's least.
func readFrame(frame []byte) (reading, packet) {
	kind, ip := be.Uint16(frame[12:]), frame[ethernetSize:]
	for (kind == unix.ETH_P_8021Q || kind == unix.ETH_P_8021AD) && len(ip) >= 4 {
		kind, ip = be.Uint16(ip[2:]), ip[4:]
	}
	switch {
	case kind == unix.ETH_P_IP && len(ip) >= ipv4Size:
		return readIPv4(ip)
	case kind == unix.ETH_P_IPV6 && len(ip) >= ipv6Size:
		return readIPv6(ip)
	}
	return portless, packet{}
}

func readIPv4(ip []byte) (reading, packet) {
	size, length, fragmenting := int(ip[0]&0xf)*4, int(be.Uint16(ip[2:])), be.Uint16(ip[6:])
	if length == 0 { // as in a super-packet
		length = len(ip)
	}
	switch {
	case fragmenting&0x1fff != 0:
		return portless, packet{}
	case ip[0]>>4 != 4 || size < ipv4Size || length < size || length > len(ip):
		return discarded, packet{}
	}
	return readTransport(ip[9], ip[12:20], ip[size:length], fragmenting&0x2000 != 0)
}

func readIPv6(ip []byte) (reading, packet) {
	length := ipv6Size + int(be.Uint16(ip[4:]))
	if length == ipv6Size {
		length = len(ip)
	}
	if ip[0]>>4 != 6 || length > len(ip) {
		return discarded, packet{}
	}
	next, rest, fragment := ip[6], ip[ipv6Size:length], false
	extensions := []byte{unix.IPPROTO_HOPOPTS, unix.IPPROTO_ROUTING, unix.IPPROTO_FRAGMENT, unix.IPPROTO_AH, unix.IPPROTO_DSTOPTS}
	for slices.Contains(extensions, next) {
		size := 8
		switch {
		case len(rest) < 4 && fragment:
			return hiddenPorts, packet{}
		case len(rest) < size:
			return discarded, packet{}
		case next == unix.IPPROTO_FRAGMENT && be.Uint16(rest[2:])>>3 != 0:
			return portless, packet{}
		case next == unix.IPPROTO_FRAGMENT:
			fragment = fragment || rest[3]&1 != 0
		case next == unix.IPPROTO_AH:
			size += 4 * int(rest[1])
		default:
			size += 8 * int(rest[1])
		}
		if size > len(rest) && !fragment {
			return discarded, packet{}
		}
		next, rest = rest[0], rest[min(size, len(rest)):]
	}
	return readTransport(next, ip[8:ipv6Size], rest, fragment)
}

func readTransport(protocol uint8, addresses, header []byte, fragment bool) (reading, packet) {
	p := packet{tcp: protocol == unix.IPPROTO_TCP, flags: ack}
	switch {
	case !p.tcp && protocol != unix.IPPROTO_UDP:
		return portless, p
	case len(header) < udpSize && fragment:
		return hiddenPorts, p
	case len(header) < udpSize:
		return discarded, p
	}
	from, _ := netip.AddrFromSlice(addresses[:len(addresses)/2])
	to, _ := netip.AddrFromSlice(addresses[len(addresses)/2:])
	p.from, p.to = netip.AddrPortFrom(from, be.Uint16(header)), netip.AddrPortFrom(to, be.Uint16(header[2:]))
	switch cut := p.tcp && (len(header) < tcpSize || header[12]>>4 < 5 || int(header[12]>>4)*4 > len(header)); {
	case cut && fragment:
		return hiddenHeader, p
	case cut:
		return discarded, p
	}
	return whole, p
}

// FuzzParser sends a frame twice to a limit of one packet a connection, and then a plain packet with
// the tuple that the model read.
func FuzzParser(f *testing.F) {
	const port, leastFrame, mostFrame = 53, 60, 3500
	const limit = "limits: [{unit: packets, per: connection, max_keys: 64, token_bucket: {rate: 1/s}}]"
	r := newRig(f)
	var rules []string
	for _, protocol := range []string{"udp", "tcp"} {
		rules = append(rules,
			"{name: in-"+protocol+", protocol: "+protocol+`, inbound: {port: "1-65535", address: ["0.0.0.0/0", "::/0"]}, `+limit+"}",
			"{name: out-"+protocol+", protocol: "+protocol+`, outbound: {to: ["0.0.0.0/0:53", "[::/0]:53"]}, `+limit+"}")
		for _, l := range r.newLanes(protocol, xdpPaths...) {
			l.port = port
			frames := disguises(l.from(0))
			for _, name := range slices.Sorted(maps.Keys(frames)) {
				f.Add(frames[name])
			}
			f.Add(l.from(0).firstFragment(0))
			f.Add(l.from(0).firstFragment(udpSize))
			f.Add(l.from(0).wrap(l.from(0).transport(), 8, false))
		}
	}
	everywhere := host
	everywhere.Own = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}
	r.check(r.put(everywhere, rules...))

	var now time.Duration
	f.Fuzz(func(t *testing.T, input []byte) {
		frame := make([]byte, min(max(len(input), leastFrame), mostFrame))
		copy(frame, input)
		copy(frame, receiverMAC)
		read, plain := readFrame(frame)

		got := map[hook][2]bool{}
		for _, h := range []hook{xdp, ingress, egress} {
			l := lane{rig: rig{r.plane, t}, path: path{hook: h}}
			now += time.Second
			l.at(now)
			got[h] = [2]bool{l.admitsFrame(frame, offload{}), l.admitsFrame(frame, offload{})}

			matched, want := plain.to.Port() == port || h != egress && plain.to.Port() != 0, [2]bool{true, true}
			switch {
			case read == discarded:
				continue
			case read == hiddenPorts && h == ingress, read == hiddenHeader && matched:
				want = [2]bool{}
			case read == whole && matched:
				want = [2]bool{true, false}
				expect(t, string(h)+": a plain packet of the same connection passes", l.admits(plain), false)
			}
			expect(t, string(h)+": the frame passes, and again", got[h], want)
		}
		// Only TC drops what hides its ports.
		if got[ingress][0] || !got[xdp][0] || read != hiddenPorts && read != discarded {
			expect(t, "XDP beside TC", got[xdp], got[ingress])
		}
	})
}
