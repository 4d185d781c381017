package matcher_test

import (
	"flag"
	"math"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/meshd/meshd/internal/dataplane/matcher"
	"github.com/meshd/meshd/pkg/policy"
)

// TestMain fixes the seed, which -rapid.seed overrides.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func flip(address netip.Addr, bit int) netip.Addr {
	bytes := address.AsSlice()
	bytes[bit/8] ^= 0x80 >> (bit % 8)
	flipped, _ := netip.AddrFromSlice(bytes)
	return flipped
}

func lastOf(prefix netip.Prefix) netip.Addr {
	address := prefix.Addr()
	for bit := prefix.Bits(); bit < address.BitLen(); bit++ {
		address = flip(address, bit)
	}
	return address
}

// borders returns the addresses on both sides of both ends of each prefix.
func borders(prefixes ...netip.Prefix) (addresses []netip.Addr) {
	for _, p := range prefixes {
		addresses = append(addresses, p.Addr(), p.Addr().Prev(), lastOf(p), lastOf(p).Next())
	}
	return slices.DeleteFunc(addresses, func(a netip.Addr) bool { return !a.IsValid() })
}

// nearbyPrefix stays close to a few addresses, so that prefixes nest, touch and repeat.
var nearbyPrefix = rapid.Custom(func(t *rapid.T) netip.Prefix {
	address := netip.MustParseAddr(rapid.SampledFrom([]string{
		"10.0.0.1", "2001:db8::1", "0.0.0.0", "::", "127.0.0.1", "::ffff:10.0.0.1", "fe80::1",
		"255.255.255.255", "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff",
	}).Draw(t, "near"))
	size := address.BitLen()
	open := rapid.OneOf(rapid.IntRange(0, size), rapid.IntRange(0, 4), rapid.IntRange(size/2-2, size/2+2))
	for _, bit := range rapid.SliceOfN(open, 0, 3).Draw(t, "flips") {
		address = flip(address, max(size-1-bit, 0))
	}
	return netip.PrefixFrom(address, size-open.Draw(t, "open bits")).Masked()
})

var somePort = rapid.SampledFrom([]uint16{80, 81, 1, 255, 256, 443, math.MaxUint16})

func drawRule(t *rapid.T, prefix *rapid.Generator[netip.Prefix]) policy.Rule {
	protocols := []policy.Protocol{policy.TCP, policy.HTTP, policy.RequestReply, policy.UDP}
	rule := policy.Rule{Protocol: rapid.SampledFrom(protocols).Draw(t, "protocol")}
	if rapid.IntRange(0, 3).Draw(t, "direction") == 3 {
		rule.Outbound = &policy.Outbound{}
		for _, port := range rapid.SliceOfN(somePort, 1, 6).Draw(t, "ports") {
			to := policy.Target{Port: port, Host: rapid.SampledFrom([]string{"", "", "db", "gone"}).Draw(t, "host")}
			if to.Host == "" {
				to.Prefix = prefix.Draw(t, "to")
			}
			rule.Outbound.To = append(rule.Outbound.To, to)
		}
		return rule
	}
	list := rapid.OneOf(rapid.Just[[]netip.Prefix](nil), rapid.SliceOfN(prefix, 1, 10))
	rule.Inbound = &policy.Inbound{Addresses: list.Draw(t, "address"), From: list.Draw(t, "from"), Except: list.Draw(t, "except")}
	for _, a := range rapid.SliceOfN(somePort, 1, 3).Draw(t, "ports") {
		b := somePort.Draw(t, "other end")
		rule.Inbound.Ports = append(rule.Inbound.Ports, policy.PortRange{First: min(a, b), Last: max(a, b)})
	}
	return rule
}

func drawInput(t *rapid.T) (matcher.Input, []netip.Prefix) {
	pool := rapid.SliceOfN(nearbyPrefix, 4, 24).Draw(t, "prefixes")
	prefix := rapid.SampledFrom(pool)
	rules := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) policy.Rule { return drawRule(t, prefix) }), 0, 30).Draw(t, "rules")
	return matcher.Input{
		Rules:      rules,
		Slots:      rapid.SliceOfNDistinct(rapid.Uint16Max(1<<leafBits-2), len(rules), len(rules), rapid.ID).Draw(t, "slots"),
		Own:        rapid.SliceOf(prefix).Draw(t, "own"),
		Names:      map[string][]netip.Addr{"db": rapid.SliceOf(rapid.Map(prefix, netip.Prefix.Addr)).Draw(t, "db")},
		Generation: rapid.Uint32Max(1).Draw(t, "generation"),
	}, pool
}

func compile(t rapid.TB, in matcher.Input) kernel {
	t.Helper()
	tables, err := matcher.Compile(in)
	if err != nil {
		t.Fatal(err)
	}
	k := kernel{tables, in.Generation}
	if depth := k.depth(); depth > maxDepth {
		t.Fatalf("a path takes %d steps", depth)
	}
	return k
}

func agree(t rapid.TB, in matcher.Input, k kernel, f flow) (steps int) {
	got, steps := k.match(f)
	if want := firstMatch(in, f); got != want {
		t.Fatalf("%+v meets slot %d, want %d", f, got, want)
	}
	return steps
}

func TestTablesAgreeWithFirstMatch(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		in, pool := drawInput(t)
		k, addresses := compile(t, in), borders(pool...)
		for _, port := range []uint16{80, somePort.Draw(t, "port") + uint16(rapid.IntRange(-1, 1).Draw(t, "offset"))} {
			for _, source := range addresses {
				for _, destination := range addresses {
					for class := range 4 * bit(source.Is4() == destination.Is4()) {
						agree(t, in, k, flow{source, destination, port, class&2 != 0, class&1 != 0})
					}
				}
			}
		}
	})
}

func TestOwnTreesHoldExactlyTheOwnAddresses(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		prefix := rapid.OneOf(nearbyPrefix, rapid.Map(nearbyPrefix, func(p netip.Prefix) netip.Prefix { return only(p.Addr()) }))
		own := rapid.SliceOfN(prefix, rapid.IntRange(0, 60).Draw(t, "least"), -1).Draw(t, "own")
		k := compile(t, matcher.Input{Own: own})
		for _, address := range borders(append(rapid.SliceOf(prefix).Draw(t, "others"), own...)...) {
			if got, _ := k.isOwn(flow{source: address, destination: address}); got != holds(own, address) {
				t.Fatalf("%s: own is %t", address, got)
			}
		}
	})
}

func TestEqualInputsGiveEqualTables(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		in, _ := drawInput(t)
		a, b := compile(t, in), compile(t, in)
		if !slices.Equal(a.Ports, b.Ports) || !slices.Equal(a.Edges, b.Edges) || !reflect.DeepEqual(a.Nodes, b.Nodes) || a.Own != b.Own {
			t.Fatal("the tables differ")
		}
	})
}

func only(address netip.Addr) netip.Prefix { return netip.PrefixFrom(address, address.BitLen()) }
