package matcher_test

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"net/netip"

	"github.com/meshd/meshd/internal/dataplane/matcher"
	"github.com/meshd/meshd/pkg/policy"
)

func prefixes(texts ...string) (all []netip.Prefix) {
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

var usualHost = prefixes(
	"10.0.0.5/32", "10.0.0.255/32", "127.0.0.0/8", "127.0.0.1/32", "127.255.255.255/32", "224.0.0.1/32", "255.255.255.255/32",
	"::1/128", "2001:db8::/128", "2001:db8::5054:ff:fe12:3456/128", "fe80::/128", "fe80::5054:ff:fe12:3456/128", "ff02::1/128",
)

func inputOf(rules ...policy.Rule) matcher.Input {
	in := matcher.Input{Rules: rules, Own: usualHost, Generation: 1}
	for i := range rules {
		in.Slots = append(in.Slots, uint16(i))
	}
	return in
}

func times[T any](count int, one func(i int) T) []T {
	all := make([]T, count)
	for i := range all {
		all[i] = one(i)
	}
	return all
}

func inbound(first, last int, in policy.Inbound) policy.Rule {
	in.Ports = []policy.PortRange{{First: uint16(first), Last: uint16(last)}}
	return policy.Rule{Protocol: policy.TCP, Inbound: &in}
}

// A spread hands out the i-th prefix of a policy.
type spread func(i int) netip.Prefix

// consecutive counts up from a prefix of at most 64 bits.
func consecutive(text string) spread {
	first := netip.MustParsePrefix(text)
	return func(i int) netip.Prefix {
		var bytes [16]byte
		copy(bytes[:], first.Addr().AsSlice())
		binary.BigEndian.PutUint64(bytes[:], binary.BigEndian.Uint64(bytes[:])+uint64(i)<<(64-first.Bits()))
		address, _ := netip.AddrFromSlice(bytes[:first.Addr().BitLen()/8])
		return netip.PrefixFrom(address, first.Bits())
	}
}

func seeded() *rand.Rand { return rand.New(rand.NewPCG(1, 2)) }

// scattered draws prefixes of one length from all over a wider one.
func scattered(text string, bits int) spread {
	random, within := seeded(), netip.MustParsePrefix(text)
	return func(int) netip.Prefix { return somewhereIn(random, within, bits) }
}

func somewhereIn(random *rand.Rand, within netip.Prefix, bits int) netip.Prefix {
	address := within.Addr()
	for bit := within.Bits(); bit < bits; bit++ {
		if random.IntN(2) == 1 {
			address = flip(address, bit)
		}
	}
	return netip.PrefixFrom(address, bits)
}

func rulePerPort(count int) matcher.Input {
	return inputOf(times(count, func(i int) policy.Rule { return inbound(1000+i, 1000+i, policy.Inbound{}) })...)
}

func rulePerCallers(count, each int, callers spread) matcher.Input {
	return inputOf(times(count, func(i int) policy.Rule {
		return inbound(443, 443, policy.Inbound{From: times(each, func(j int) netip.Prefix { return callers(i*each + j) })})
	})...)
}

// mixed gives each rule a range of up to width ports, and callers with holes in both families.
func mixed(count, width int) matcher.Input {
	random, networks := seeded(), prefixes("10.0.0.0/8", "2001:db8::/32")
	return inputOf(times(count, func(i int) policy.Rule {
		var in policy.Inbound
		for _, network := range networks {
			callers := somewhereIn(random, network, network.Bits()*2+6)
			in.From = append(in.From, callers)
			in.Except = append(in.Except, somewhereIn(random, callers, callers.Addr().BitLen()))
			if i%4 == 0 {
				in.Addresses = append(in.Addresses, somewhereIn(random, network, network.Bits()+4))
			}
		}
		// The ports fill with the number of rules, so that each is shared by about as many.
		first := 1 + random.IntN(count*12)
		return inbound(first, min(first+random.IntN(width), math.MaxUint16), in)
	})...)
}

// blocklist is a rule that leaves out a long list, before one that takes the rest.
func blocklist(count int, callers spread) matcher.Input {
	return inputOf(inbound(1, math.MaxUint16, policy.Inbound{Except: times(count, callers)}), inbound(443, 443, policy.Inbound{}))
}

// crossProduct makes the callers of some rules differ at each of the other rules' addresses.
func crossProduct(count int) matcher.Input {
	next := scattered("0.0.0.0/0", 32)
	return inputOf(times(count, func(i int) policy.Rule {
		if i%2 == 0 {
			return inbound(443, 443, policy.Inbound{From: times(4, next)})
		}
		return inbound(443, 443, policy.Inbound{Addresses: times(4, next)})
	})...)
}

type example struct {
	name  string
	input func() matcher.Input
	// What the tables may cost: the steps to a leaf, and the bytes of nodes and edges.
	steps, bytes int
}

// The long lists hold about as many prefixes as fit in a file of policy.MaxFileSize, or more.
var examples = []example{
	{"1000 ports", func() matcher.Input { return rulePerPort(1000) }, 0, 2 << 10},
	{"1000 consecutive 24", func() matcher.Input { return rulePerCallers(1000, 1, consecutive("10.0.0.0/24")) }, 2, 8 << 10},
	{"1000 consecutive 32", func() matcher.Input { return rulePerCallers(1000, 1, consecutive("10.0.0.1/32")) }, 2, 8 << 10},
	{"1000 consecutive 64", func() matcher.Input { return rulePerCallers(1000, 1, consecutive("2001:db8::/64")) }, 2, 8 << 10},
	{"1000 scattered 24", func() matcher.Input { return rulePerCallers(1000, 1, scattered("0.0.0.0/0", 24)) }, 4, 128 << 10},
	{"1000 scattered 32", func() matcher.Input { return rulePerCallers(1000, 1, scattered("0.0.0.0/0", 32)) }, 4, 128 << 10},
	{"1000 scattered 64", func() matcher.Input { return rulePerCallers(1000, 1, scattered("2000::/3", 64)) }, 4, 128 << 10},
	{"1024 mixed", func() matcher.Input { return mixed(1024, 100) }, 12, 1 << 20},
	{"4096 mixed", func() matcher.Input { return mixed(4096, 100) }, 12, 4 << 20},
	{"4096 mixed and overlapping", func() matcher.Input { return mixed(4096, 2000) }, 16, 20 << 20},
	{"4096 lists of 128", func() matcher.Input { return rulePerCallers(4096, 128, scattered("0.0.0.0/0", 32)) }, 8, 32 << 20},
	{"IPv4 blocklist", func() matcher.Input { return blocklist(400_000, scattered("0.0.0.0/0", 32)) }, 10, 32 << 20},
	{"IPv6 blocklist", func() matcher.Input { return blocklist(110_000, scattered("2000::/3", 128)) }, 8, 32 << 20},
}
