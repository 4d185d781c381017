package dataplane_test

import (
	"bytes"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/meshd/meshd/internal/dataplane"
)

const onePacketAnHour = "limits: [{unit: packets, per: connection, max_keys: 1024, token_bucket: {rate: 1/h, capacity: 1}}]"

// disguises returns, by name, frames that all carry one packet's ports.
func disguises(p packet) map[string][]byte {
	frames := map[string][]byte{}
	add := func(name string, change func(*packet)) {
		changed := p
		changed.payload = make([]byte, 64)
		change(&changed)
		frames[name], frames["a first fragment with "+name] = changed.frame(), changed.firstFragment(64)
	}
	add("plain headers", func(*packet) {})
	add("TCP options", func(p *packet) { p.tcpOptions = bytes.Repeat([]byte{1}, 40) })
	add("a VLAN tag", func(p *packet) { p.tags = []uint16{unix.ETH_P_8021Q} })
	add("two VLAN tags", func(p *packet) { p.tags = []uint16{unix.ETH_P_8021AD, unix.ETH_P_8021Q} })
	add("300 VLAN tags", func(p *packet) { p.tags = slices.Repeat([]uint16{unix.ETH_P_8021Q}, 300) })
	if p.from.Addr().Is4() {
		for _, size := range []int{4, 40} {
			add(fmt.Sprint(size, " bytes of IP options"), func(p *packet) { p.options = bytes.Repeat([]byte{1}, size) })
		}
		return frames
	}
	for name, chain := range map[string][]extension{
		"hop-by-hop options":       {{unix.IPPROTO_HOPOPTS, 8}},
		"the longest options":      {{unix.IPPROTO_DSTOPTS, 2048}},
		"a routing header":         {{unix.IPPROTO_ROUTING, 24}},
		"an authentication header": {{unix.IPPROTO_AH, 24}},
		"an atomic fragment":       {{unix.IPPROTO_FRAGMENT, 8}},
		"every extension":          {{unix.IPPROTO_HOPOPTS, 16}, {unix.IPPROTO_DSTOPTS, 8}, {unix.IPPROTO_ROUTING, 8}, {unix.IPPROTO_AH, 16}},
		"300 extensions":           slices.Repeat([]extension{{unix.IPPROTO_DSTOPTS, 8}}, 300),
	} {
		add(name, func(p *packet) { p.extensions = chain })
	}
	return frames
}

func eachProtocol(t *testing.T, keys string, test func(lane)) {
	for _, protocol := range []string{"udp", "tcp"} {
		t.Run(protocol, func(t *testing.T) { onPaths(t, allPaths, protocol, keys, test) })
	}
}

func TestL5APacketIsChargedToItsRealPortsWhateverLiesBefore(t *testing.T) {
	eachProtocol(t, onePacketAnHour, func(l lane) {
		var now time.Duration
		for name, frame := range disguises(l.from(0)) {
			now += time.Hour
			l.at(now)
			expect(l.t, name+" passes with a token", l.admitsFrame(frame, offload{}), true)
			expect(l.t, name+" passes without one", l.admitsFrame(frame, offload{}), false)
			expect(l.t, "a plain packet passes after "+name, l.admits(l.from(0)), false)
		}
	})
}

func TestL5NothingButThePortsIsReadAsPorts(t *testing.T) {
	eachProtocol(t, onePacketAnHour, func(l lane) {
		limited := l.from(0)
		l.expectRoom("at first", limited, 1)
		lookalike := bytes.Repeat(limited.transport()[:4], 10)
		other := limited
		other.to, other.payload = netip.AddrPortFrom(other.to.Addr(), 9), lookalike

		frames := disguises(other)
		other.options = lookalike
		frames["options that look like ports"] = other.frame()
		frames["a middle fragment"] = limited.wrap(lookalike, 8, true)
		frames["a last fragment"] = limited.wrap(lookalike, 65472, false)
		limited.extensions = []extension{{unix.IPPROTO_HOPOPTS, 8}}
		frames["a last fragment behind an extension"] = limited.wrap(lookalike, 8, false)
		limited.tcp = !limited.tcp
		frames["the other protocol"] = limited.frame()
		for name, frame := range frames {
			for range 2 {
				expect(l.t, name+" passes", l.admitsFrame(frame, offload{}), true)
			}
		}
		expect(l.t, "counted as admitted", l.stats().Admitted, 1)
	})
}

func TestL5AFirstFragmentPaysForItsWholeDatagram(t *testing.T) {
	const capacity, left = 70_000, 70_000 - 65_535
	eachProtocol(t, fmt.Sprintf("limits: [{unit: bytes, token_bucket: {rate: 1B/h, capacity: %dB}}]", capacity), func(l lane) {
		frame := l.from(0).announcing(65_535)
		if l.protocol == "tcp" {
			frame = l.from(0).sized(200).firstFragment(24)
		}
		expect(l.t, "the fragment passes", l.admitsFrame(frame, offload{}), true)
		l.expectRoom("after it", l.from(0).sized(left/5), 5)
		l.expectRoom("in the end", l.from(0), 0)
	})
}

// Linux 6.1 takes an IPv6 datagram that states no length to be as long as its fragments make it.
func TestL5AFirstFragmentThatStatesNoLengthPaysTheMost(t *testing.T) {
	paths := []path{{xdp, true}, {ingress, true}, {egress, true}}
	onPaths(t, paths, "udp", "limits: [{unit: bytes, token_bucket: {rate: 1B/h, capacity: 70000B}}]", func(l lane) {
		frame := l.from(0).firstFragment(udpSize)
		be.PutUint16(frame[len(frame)-4:], 0)
		l.admitsFrame(frame, offload{})
		expect(l.t, "a second such fragment passes", l.admitsFrame(frame, offload{}), false)
	})
}

func TestL5AFirstFragmentThatHidesItsPortsIsDroppedOnIngress(t *testing.T) {
	eachProtocol(t, onePacketAnHour, func(l lane) {
		p := l.from(0)
		frames := [][]byte{p.firstFragment(0), p.firstFragment(4), append(p.firstFragment(0), p.transport()...)}
		if l.v6 { // The fragment ends within the extensions that follow its own header.
			chained := p.wrap(extension{unix.IPPROTO_DSTOPTS, 64}.header(p.protocol())[:16], 0, true)
			chained[ethernetSize+ipv6Size] = unix.IPPROTO_DSTOPTS
			frames = append(frames, chained)
		}
		before, drops := l.totals().HiddenPorts, 0
		for i, frame := range frames {
			expect(l.t, fmt.Sprintf("fragment %d passes", i), l.admitsFrame(frame, offload{}), l.hook != ingress)
			if l.hook == ingress {
				drops++
			}
		}
		expect(l.t, "counted", l.totals().HiddenPorts-before, uint64(drops))
		p.to = l.caller(1)
		expect(l.t, "one for another host passes", l.admitsFrame(p.firstFragment(0), offload{}), true)
	})
}

func TestHiddenPortsPassWhileNoInboundRuleEnforces(t *testing.T) {
	onPaths(t, []path{{ingress, false}, {ingress, true}}, "udp", "mode: shadow, "+onePacketAnHour, func(l lane) {
		expect(l.t, "the fragment passes", l.admitsFrame(l.from(0).firstFragment(0), offload{}), true)
	})
}

func TestL5AFirstFragmentCannotLeaveItsTCPFlagsToTheNext(t *testing.T) {
	test := func(l lane) {
		p := l.syn(1)
		p.tcpOptions = make([]byte, 12)
		for _, size := range []int{8, 16, 24} {
			expect(l.t, fmt.Sprintf("%d bytes of a header of 32 pass", size), l.admitsFrame(p.firstFragment(size), offload{}), false)
		}
		expect(l.t, "counted as malformed", l.refused(dataplane.ReasonMalformed), 3)
	}
	onPaths(t, allPaths, "tcp", "limits: [{action: drop, token_bucket: {rate: 100/s}}]", test)
	onPaths(t, tcPaths, "tcp", "bulkhead: {max_connections: 5}", test)
}

func TestL5AFrameCutShortIsChargedOnceItsPortsAreThere(t *testing.T) {
	eachProtocol(t, onePacketAnHour, func(l lane) {
		p := l.from(0)
		l.expectRoom("at first", p, 1)
		p.tags, p.options, p.extensions = []uint16{unix.ETH_P_8021Q}, make([]byte, 8), []extension{{unix.IPPROTO_DSTOPTS, 16}}
		frame := p.frame()
		ports := len(frame) - len(p.transport())
		for size := ethernetSize; size <= len(frame); size++ {
			// The stack discards what has ports but less than the shortest header.
			if admitted := l.admitsFrame(frame[:size], offload{}); size < ports+4 || size >= ports+udpSize {
				expect(l.t, fmt.Sprintf("%d of %d bytes pass", size, len(frame)), admitted, size < ports+4)
			}
		}
	})
}

// A test run takes the EtherType from bytes 12 and 13 even of a bare IP packet, so these sources hold one there.
func TestO2ADeviceWithoutEthernetGetsTheSameVerdicts(t *testing.T) {
	onPaths(t, tcPaths, "udp", onePacketAnHour, func(l lane) {
		p, program := l.from(0), l.programs.MeshdInIp
		p.from = netip.MustParseAddrPort("8.0.0.1:40000")
		if l.v6 {
			p.from = netip.MustParseAddrPort("[2001:db8:86dd::1]:40000")
		}
		if l.hook == egress {
			program = l.programs.MeshdOutIp
		}
		p.payload = make([]byte, 32)
		for _, want := range []verdict{passed, dropped} {
			got, _, err := run(program, p.frame()[ethernetSize:], offload{})
			l.check(err)
			expect(l.t, "a bare packet", got, want)
		}
		l.expectRoom("over Ethernet", p, 0)
	})
}
