package dataplane_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/meshd/meshd/internal/dataplane"
)

// selection is the traffic that a rule names. Of an outbound rule, `to` holds the targets.
type selection struct {
	Inbound, TCP, Named bool
	FirstPort, LastPort uint16
	To, From, Except    []netip.Prefix
}

const someName = "db.test"

func listOf[T any](format string, items []T) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = fmt.Sprintf("%q", fmt.Sprintf(format, item))
	}
	return "[" + strings.Join(texts, ", ") + "]"
}

func (s selection) yaml(name string) string {
	protocol, keys := "udp", fmt.Sprintf(`inbound: {port: "%d-%d"`, s.FirstPort, s.LastPort)
	if s.TCP {
		protocol = "tcp"
	}
	for key, prefixes := range map[string][]netip.Prefix{"address": s.To, "from": s.From, "except": s.Except} {
		if len(prefixes) > 0 {
			keys += fmt.Sprintf(", %s: %s", key, listOf("%v", prefixes))
		}
	}
	if !s.Inbound {
		var hosts []string
		for _, prefix := range s.To {
			if hosts = append(hosts, prefix.String()); prefix.Addr().Is6() {
				hosts[len(hosts)-1] = "[" + prefix.String() + "]"
			}
		}
		if s.Named {
			hosts = append(hosts, someName)
		}
		keys = "outbound: {to: " + listOf(fmt.Sprintf("%%s:%d", s.FirstPort), hosts)
	}
	return fmt.Sprintf("{name: %s, protocol: %s, %s}, limits: [{unit: bytes, token_bucket: {rate: 1GB/s}}]}", name, protocol, keys)
}

func within(prefixes []netip.Prefix, a netip.AddrPort) bool {
	return slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(a.Addr()) })
}

func (s selection) matches(h dataplane.Host, inbound bool, p packet) bool {
	switch port := p.to.Port(); {
	case s.Inbound != inbound || s.TCP != p.tcp:
		return false
	case !inbound:
		return port == s.FirstPort && (within(s.To, p.to) || s.Named && slices.Contains(h.Names[someName], p.to.Addr()))
	case port < s.FirstPort || port > s.LastPort || within(s.Except, p.from) || len(s.From) > 0 && !within(s.From, p.from):
		return false
	case len(s.To) == 0:
		return within(h.Own, p.to)
	}
	return within(s.To, p.to)
}

// neighbourhood draws addresses and prefixes that nest, touch and just miss one another.
type neighbourhood struct{ *rand.Rand }

func (n neighbourhood) address(v6 bool) netip.AddrPort {
	a, bits := netip.MustParseAddrPort("10.1.2.3:0"), []int{7, 15, 23, 24, 30, 31}
	if v6 {
		a, bits = netip.MustParseAddrPort("[2001:db8:1:2:3:4:5:6]:0"), []int{31, 47, 63, 64, 96, 127}
	}
	for range n.IntN(3) {
		a = flipped(a, bits[n.IntN(len(bits))])
	}
	ports := []uint16{1, 255, 256, 257, 65535}
	return netip.AddrPortFrom(a.Addr(), ports[n.IntN(len(ports))])
}

func (n neighbourhood) prefixes(count, leastPart int) (prefixes []netip.Prefix) {
	for range count {
		a := n.address(n.IntN(2) == 0).Addr()
		bits := a.BitLen() * (leastPart + n.IntN(5-leastPart)) / 4
		prefixes = append(prefixes, netip.PrefixFrom(a, max(bits-n.IntN(2), 0)).Masked())
	}
	return prefixes
}

func (n neighbourhood) selection() selection {
	a, b := n.address(false).Port(), n.address(false).Port()
	s := selection{Inbound: n.IntN(3) > 0, TCP: n.IntN(4) == 0, FirstPort: min(a, b), LastPort: max(a, b)}
	if !s.Inbound {
		s.To, s.Named = n.prefixes(1+n.IntN(4), 0), n.IntN(2) == 0
		return s
	}
	s.To, s.From, s.Except = n.prefixes(n.IntN(2)*4, 0), n.prefixes(n.IntN(2)*4, 1), n.prefixes(n.IntN(3), 3)
	return s
}

func TestAPacketMeetsTheFirstRuleThatMatches(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r, n := newRig(t), neighbourhood{rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))}
		h := dataplane.Host{
			Own:   n.prefixes(1+n.IntN(6), 2),
			Names: map[string][]netip.Addr{someName: {n.address(false).Addr(), n.address(true).Addr()}},
		}
		var selections []selection
		var rules []string
		for range rapid.IntRange(1, 24).Draw(t, "rules") {
			s, name := n.selection(), r.newLanes("", allPaths[0])[0].name
			if _, err := parseRules(s.yaml(name)); err == nil { // It may contradict itself.
				selections, rules = append(selections, s), append(rules, s.yaml(name))
			}
		}
		r.check(r.put(h, rules...))

		want := make([]uint64, len(rules))
		for _, l := range r.newLanes("", allPaths...) {
			for range scaled(200, 40) {
				p := packet{from: n.address(l.v6), to: n.address(l.v6), tcp: n.IntN(4) == 0, flags: ack}
				expect(t, "a packet passes", l.admits(p), true)
				if i := slices.IndexFunc(selections, func(s selection) bool { return s.matches(h, l.hook != egress, p) }); i >= 0 {
					want[i]++
				}
			}
			for i, stats := range r.totals().Rules {
				if stats.Admitted != want[i] {
					t.Fatalf("after %v, rule %d has met %d packets, want %d, on %+v under\n%s", l.path, i, stats.Admitted, want[i], h, strings.Join(rules, "\n"))
				}
			}
		}
	})
}

func TestRepliesAndTheOtherDirectionAreNotCharged(t *testing.T) {
	eachProtocol(t, onePacketAnHour, func(l lane) {
		l.expectRoom("at first", l.from(0), 1)
		opposite := l
		if opposite.hook = egress; l.hook == egress {
			opposite.hook = ingress
		}
		for _, by := range []lane{l, opposite} {
			expect(l.t, fmt.Sprint("replies passed by ", by.hook), by.offer(l.from(0).reply(), 3), 3)
		}
		expect(l.t, "passed in the other direction", opposite.offer(l.from(0), 3), 3)
		expect(l.t, "counted as admitted", l.stats().Admitted, 1)
	})
}
