package dataplane_test

import (
	"fmt"
	"net/netip"
	"testing"
	"time"
)

// eachAlgorithm runs a test with a bucket and with a window, which admit so many at once, and as many
// again an hour later.
func eachAlgorithm(t *testing.T, allowance int, test func(t *testing.T, algorithm string)) {
	t.Run("bucket", func(t *testing.T) { test(t, fmt.Sprintf("token_bucket: {rate: %d/h, capacity: %[1]d}", allowance)) })
	t.Run("window", func(t *testing.T) { test(t, fmt.Sprintf("sliding_window: {window: 1h, threshold: %d}", allowance)) })
}

func TestL3AFloodOfSourcesFreesNoHeavyOneAndCostsOtherRulesNothing(t *testing.T) {
	const allowance, bystanders = 5, 20
	flood := func(t *testing.T, paths []path, algorithm string, sources, maxKeys int) {
		r, total := newRig(t), sources*3/4
		flooded, quiet := r.newLanes("udp", paths...), r.newLanes("udp", paths...)
		limits := fmt.Sprintf("limits: [{per: source, max_keys: %d, %s}, {token_bucket: {rate: 1/min, capacity: %d}}]", maxKeys, algorithm, total)
		r.apply(append(rulesOf(flooded, limits), rulesOf(quiet, "limits: [{per: source, max_keys: 4096, "+algorithm+"}]")...)...)

		for i, l := range flooded {
			for n := range bystanders {
				expect(t, "a bystander's first packet", quiet[i].admits(quiet[i].from(n)), true)
			}
			l.expectRoom("of the heavy source", l.from(0), allowance)
			for n := 1; n <= sources; n++ {
				if err := l.flood(l.from(n).frame(), 1); err != nil {
					t.Fatal(err)
				}
				if n%250 == 0 {
					l.expectRoom(fmt.Sprintf("of the heavy source after %d others", n), l.from(0), 0)
				}
			}
			s := l.stats()
			expect(t, "admitted in all", s.Admitted, uint64(total))
			// Each admitted source that is no longer tracked was evicted.
			if tracked, evicted := int(s.TrackedKeys), int(s.Evictions); tracked > 3*maxKeys || tracked+evicted < total-allowance || evicted > sources {
				t.Errorf("%v: %d keys tracked and %d evicted, of %d", l.path, tracked, evicted, sources)
			}
			for n := range bystanders {
				quiet[i].expectRoom("of a bystander", quiet[i].from(n), allowance-1)
			}
			expect(t, "the other rule's evictions", quiet[i].stats().Evictions, 0)
		}
	}
	eachAlgorithm(t, allowance, func(t *testing.T, algorithm string) { flood(t, allPaths, algorithm, scaled(5000, 500), 64) })
	t.Run("million", func(t *testing.T) {
		flood(t, xdpPaths[:1], "token_bucket: {rate: 5/h, capacity: 5}", scaled(1_000_000, 5000), scaled(50_000, 500))
	})
}

func TestL4TheAddressesOfOneIPv6NetworkShareABucket(t *testing.T) {
	eachAlgorithm(t, 10, func(t *testing.T, algorithm string) {
		paths := []path{{xdp, true}, {ingress, true}, {egress, true}}
		onPaths(t, paths, "udp", "limits: [{per: source, max_keys: 1000, "+algorithm+"}]", func(l lane) {
			p, admitted := l.from(0), 0
			for n := range uint64(1000) {
				address := p.from.Addr().As16()
				be.PutUint64(address[8:], n*0x9e3779b97f4a7c15)
				p.from = netip.AddrPortFrom(netip.AddrFrom16(address), uint16(1024+n))
				admitted += l.offer(p, 1)
			}
			expect(l.t, "admitted of the network", admitted, 10)
			expect(l.t, "tracked keys", l.stats().TrackedKeys, 1)
			l.expectRoom("of the next network", l.from(1), 10)
		})
	})
}

func flipped(a netip.AddrPort, bit int) netip.AddrPort {
	address := a.Addr().AsSlice()
	address[bit/8] ^= 0x80 >> (bit % 8)
	other, _ := netip.AddrFromSlice(address)
	return netip.AddrPortFrom(other, a.Port())
}

// TestKeysTellApartExactlyWhatTheirPerNames empties one key, and changes each bit of its tuple in turn.
func TestKeysTellApartExactlyWhatTheirPerNames(t *testing.T) {
	for _, c := range []struct {
		per                     string
		v4, v6                  int // the bits of the source that count
		sourcePort, destination bool
	}{
		{per: "total"},
		{per: "source, max_keys: 8192", v4: 32, v6: 64},
		{per: "source, max_keys: 8192, prefix: {v4: 21, v6: 53}", v4: 21, v6: 53},
		{per: "source, max_keys: 8192, prefix: {v4: 1, v6: 127}", v4: 1, v6: 127},
		{per: "destination, max_keys: 8192", destination: true},
		{per: "connection, max_keys: 8192", v4: 32, v6: 128, sourcePort: true, destination: true},
	} {
		onPaths(t, allPaths, "udp", "limits: [{per: "+c.per+", token_bucket: {rate: 1/h, capacity: 1}}]", func(l lane) {
			base, counted, network := l.from(0), c.v4, own[0]
			if l.v6 {
				counted, network = c.v6, own[1]
			}
			apart := func(what string, from, to netip.AddrPort, want bool) {
				expect(l.t, fmt.Sprintf("per %s: another %s, %v to %v, has its own key", c.per, what, from, to), l.admits(packet{from: from, to: to}), want)
			}
			l.expectRoom("at first", base, 1)
			for bit := range network.Addr().BitLen() {
				apart("source", flipped(base.from, bit), base.to, bit < counted)
				if bit >= network.Bits() {
					apart("destination", base.from, flipped(base.to, bit), c.destination)
				}
			}
			for bit := range 16 {
				apart("source port", netip.AddrPortFrom(base.from.Addr(), base.from.Port()^1<<bit), base.to, c.sourcePort)
			}
			apart("port", base.from, netip.AddrPortFrom(base.to.Addr(), l.port+1), c.destination)
			l.v6 = !l.v6
			apart("family", l.caller(0), l.endpoint(0), c.per != "total")
		})
	}
}

func TestXDPAndTCTakeFromTheSameKeys(t *testing.T) {
	eachAlgorithm(t, 6, func(t *testing.T, algorithm string) {
		onPaths(t, xdpPaths, "udp", "limits: [{per: connection, max_keys: 64, "+algorithm+"}]", func(l lane) {
			expect(l.t, "admitted by XDP", l.offer(l.from(0), 4), 4)
			l.hook = ingress
			l.expectRoom("by TC", l.from(0), 2)
		})
	})
}

func TestTrackedKeysAreThoseThatOweSomething(t *testing.T) {
	eachAlgorithm(t, 2, func(t *testing.T, algorithm string) {
		onPaths(t, allPaths, "udp", "limits: [{per: source, max_keys: 1000, "+algorithm+"}]", func(l lane) {
			for _, step := range []struct {
				at                    time.Duration
				first, count, tracked int
			}{
				{0, 0, 0, 0}, {0, 0, 30, 30}, {30 * time.Minute, 30, 12, 42}, {time.Hour, 0, 0, 12}, {time.Hour, 0, 5, 17}, {2 * time.Hour, 0, 0, 0},
			} {
				l.at(step.at)
				for n := range step.count {
					l.expectRoom("of a source", l.from(step.first+n), 2)
				}
				expect(l.t, fmt.Sprintf("tracked keys after %+v", step), l.stats().TrackedKeys, uint64(step.tracked))
			}
			expect(l.t, "evictions", l.stats().Evictions, 0)
		})
	})
}

func TestKeysThatOweNothingMakeRoomAndLeaveNothingBehind(t *testing.T) {
	eachAlgorithm(t, 3, func(t *testing.T, algorithm string) {
		onPaths(t, allPaths, "udp", "limits: [{per: source, max_keys: 4, "+algorithm+"}]", func(l lane) {
			for n := range 40 {
				l.at(time.Duration(n) * 66 * time.Minute)
				l.expectRoom(fmt.Sprint("of source ", n), l.from(n), 3)
			}
			expect(l.t, "evictions", l.stats().Evictions, 0)
		})
	})
}

func TestAKeyThatEvictsAnotherStartsAfresh(t *testing.T) {
	eachAlgorithm(t, 3, func(t *testing.T, algorithm string) {
		onPaths(t, allPaths, "udp", "limits: [{per: source, max_keys: 4, "+algorithm+"}]", func(l lane) {
			const sources = 60
			for n := range sources {
				l.at(time.Duration(n) * 15 * time.Second)
				l.expectRoom(fmt.Sprint("of source ", n), l.from(n), 3)
			}
			s := l.stats()
			expect(l.t, "keys tracked or evicted", s.TrackedKeys+s.Evictions, sources)
		})
	})
}
