package dataplane_test

import (
	"fmt"
	"math"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/meshd/meshd/internal/dataplane"
)

func TestL1OverloadGetsCapacityPlusRateTimesTime(t *testing.T) {
	const capacity = 10
	for _, c := range []struct {
		rate  string
		count int
		every time.Duration
		step  time.Duration // no multiple of a token's time, so that each leaves a remainder
	}{
		{"1/min", 1, time.Minute, 37 * time.Second},
		{"3/s", 3, time.Second, 470 * time.Millisecond},
		{"700000/s", 700_000, time.Second, 2503 * time.Nanosecond},
	} {
		t.Run(c.every.String()+"-"+fmt.Sprint(c.count), func(t *testing.T) {
			keys := fmt.Sprintf("limits: [{token_bucket: {rate: %s, capacity: %d}}]", c.rate, capacity)
			onPaths(t, allPaths, "udp", keys, func(l lane) {
				admitted, steps := 0, scaled(400, 60)
				for step := range steps {
					elapsed := time.Duration(step) * c.step
					l.at(elapsed)
					admitted += l.drain(l.from(0))
					// A token may come early by the rounding of its cost, but never late.
					earned := float64(c.count) * float64(elapsed) / float64(c.every)
					if got := admitted - capacity; got < int(earned) || got > int(earned*(1+1e-5)) {
						l.t.Fatalf("admitted %d in %v, want %d + %.3f", admitted, elapsed, capacity, earned)
					}
				}
				expect(l.t, "counted as admitted", l.stats().Admitted, uint64(admitted))
				expect(l.t, "counted as refused", l.refused(dataplane.ReasonTokenBucket), uint64(steps))
			})
		})
	}
}

func TestL1AClockThatStepsBackMintsNothing(t *testing.T) {
	for name, algorithm := range map[string]string{
		"slow bucket": "token_bucket: {rate: 1/min, capacity: 5}",
		"fast bucket": "token_bucket: {rate: 700000/s, capacity: 5}",
		"slow window": "sliding_window: {window: 1h, threshold: 5}",
		"fast window": "sliding_window: {window: 10ms, threshold: 5}",
	} {
		t.Run(name, func(t *testing.T) {
			onPaths(t, allPaths, "udp", "limits: [{per: source, max_keys: 64, "+algorithm+"}]", func(l lane) {
				l.expectRoom("at first", l.from(0), 5)
				for _, back := range []time.Duration{1, time.Millisecond, time.Second, time.Minute, 10 * time.Minute} {
					l.at(-back)
					l.expectRoom(fmt.Sprint(back, " back"), l.from(0), 0)
					l.at(0)
					l.expectRoom(fmt.Sprint("on return from ", back), l.from(0), 0)
				}
				l.at(time.Hour)
				l.expectRoom("an hour on", l.from(0), 5)
			})
		})
	}
}

func TestAnIdleBucketFillsToItsCapacityAndNoFurther(t *testing.T) {
	const day = 24 * time.Hour
	for _, rate := range []string{"1/h", "1000/s", "100000000/s"} {
		onPaths(t, allPaths, "udp", "limits: [{token_bucket: {rate: "+rate+", capacity: 7}}]", func(l lane) {
			for _, elapsed := range []time.Duration{0, day, 100 * day, 300 * day, 4000 * day} {
				l.at(elapsed)
				l.expectRoom(fmt.Sprint("at ", rate, " after ", elapsed), l.from(0), 7)
			}
		})
	}
}

// paced is a rate, and the charge with which a test measures it.
type paced struct {
	perHour float64
	bytes   int // 0 for packets
}

// checkRates empties a bucket, which must have refilled 0.1% after its time and not 0.1% before.
func checkRates(r rig, start time.Duration, rates []paced) {
	var rules []string
	var checks []func()
	for i, rate := range rates {
		l := r.newLanes("udp", allPaths[i%len(allPaths)])[0]
		p, unit, suffix, amount := l.from(0), "packets", "", 1
		if rate.bytes > 0 {
			p = p.sized(max(rate.bytes, p.length()))
			unit, suffix, amount = "bytes", "B", p.length()
		}
		// There are enough charges for a nanosecond to be less than 0.05% of their time.
		chargeNs := float64(amount) * float64(time.Hour) / rate.perHour
		charges := int(math.Ceil(2000 / chargeNs))
		rules = append(rules, l.rule(fmt.Sprintf("limits: [{unit: %s, token_bucket: {rate: %f%s/h, capacity: %d%[3]s}}]",
			unit, rate.perHour, suffix, charges*amount)))
		checks = append(checks, func() {
			r.SetClock(start)
			l.expectRoom(fmt.Sprintf("from a full bucket at %+v", rate), p, charges)
			r.SetClock(start + time.Duration(0.999*chargeNs*float64(charges)))
			early := l.drain(p)
			r.SetClock(start + time.Duration(math.Ceil(1.001*chargeNs*float64(charges))))
			if late := early + l.drain(p); early >= charges || late < charges {
				r.t.Fatalf("%v at %+v: of %d charges, %d passed 0.1%% early and %d by 0.1%% late", l.path, rate, charges, early, late)
			}
		})
	}
	r.apply(rules...)
	for _, check := range checks {
		check()
	}
}

const hundredGigabit = 100e9 / 8 * 3600 // in bytes an hour

func TestRatesHoldAtBothEndsOfTheirRange(t *testing.T) {
	checkRates(newRig(t), epoch, []paced{
		{1, 0}, {1, 1500}, {hundredGigabit / 84, 0}, {hundredGigabit, 1500}, {hundredGigabit, 28}, {hundredGigabit, 49},
	})
}

// someStart is a time since boot. A fine clock overflows its word at each power of two.
var someStart = rapid.Custom(func(t *rapid.T) time.Duration {
	return time.Duration(1)<<rapid.IntRange(40, 60).Draw(t, "power") - time.Duration(rapid.Int64Range(0, 1<<32).Draw(t, "short by"))
})

func TestRatesHoldToATenthOfAPercent(t *testing.T) {
	someRate := rapid.Custom(func(t *rapid.T) paced {
		rate, fastest := paced{}, hundredGigabit/84
		if rapid.Bool().Draw(t, "bytes") {
			rate.bytes, fastest = rapid.IntRange(28, 3000).Draw(t, "size"), hundredGigabit
		}
		rate.perHour = math.Pow(fastest, float64(rapid.Uint16().Draw(t, "exponent")*40503)/math.MaxUint16)
		return rate
	})
	rapid.Check(t, func(t *rapid.T) {
		checkRates(newRig(t), someStart.Draw(t, "start"), rapid.SliceOfN(someRate, 12, 12).Draw(t, "rates"))
	})
}

func TestAChargeLargerThanTheCapacityPassesWhenTheBucketIsFull(t *testing.T) {
	onPaths(t, allPaths, "udp", "limits: [{unit: bytes, token_bucket: {rate: 100B/s, capacity: 500B}}]", func(l lane) {
		large, small := l.from(0).sized(1500), l.from(0).sized(100)
		l.expectRoom("when full", large, 1)
		l.at(11*time.Second - 1)
		l.expectRoom("while in debt", small, 0)
		l.at(15*time.Second - 1)
		l.expectRoom("when all but full", large, 0)
		l.at(15 * time.Second)
		l.expectRoom("when full again", large, 1)
	})
}

func TestSuperPacketsCountAsTheirSegments(t *testing.T) {
	for _, protocol := range []string{"udp", "tcp"} {
		super := func(l lane) packet {
			p := l.from(0)
			p.payload, p.segmentSize, p.tcpOptions = make([]byte, 2001), 500, make([]byte, 12)
			return p
		}
		onPaths(t, tcPaths, protocol, "limits: [{unit: packets, token_bucket: {rate: 1/h, capacity: 13}}]", func(l lane) {
			expect(l.t, "super-packets of five segments", l.drain(super(l)), 2)
			expect(l.t, "packets after them", l.drain(l.from(0)), 3)
			expect(l.t, "counted as admitted", l.stats().Admitted, 13)
			expect(l.t, "counted as refused", l.refused(dataplane.ReasonTokenBucket), 5+1)
		})
		onPaths(t, tcPaths, protocol, "limits: [{unit: bytes, token_bucket: {rate: 1B/h, capacity: 3000B}}]", func(l lane) {
			p := super(l)
			left := 3000 - len(p.payload) - 5*(p.length()-len(p.payload))
			l.expectRoom("at first", p, 1)
			l.expectRoom("of one byte more than is left", l.from(0).sized(left+1), 0)
			l.expectRoom("of what is left", l.from(0).sized(left), 1)
		})
	}
}

func TestBytesAreTheIPLength(t *testing.T) {
	onPaths(t, allPaths, "udp", "limits: [{unit: bytes, token_bucket: {rate: 1B/h, capacity: 300B}}]", func(l lane) {
		padded := append(l.from(0).sized(100).frame(), make([]byte, 80)...)
		for i := range 4 {
			expect(l.t, fmt.Sprint("padded frame ", i), l.admitsFrame(padded, offload{}), i < 3)
		}
	})
}

func TestThreeCopiesOfASYNAreFree(t *testing.T) {
	onPaths(t, allPaths, "tcp", "limits: [{action: drop, token_bucket: {rate: 1/min, capacity: 2}}]", func(l lane) {
		l.expectRoom("of one SYN: two that pay, and three copies", l.syn(1), 5)
		l.expectRoom("of a SYN that was never admitted", l.syn(2), 0)
		l.at(time.Minute)
		l.expectRoom("of that SYN with one token", l.syn(2), 4)
		l.expectRoom("of another SYN from the same port", l.syn(3), 0)
		expect(l.t, "segments that are no SYN", l.offer(l.from(0), 5), 5)
		expect(l.t, "connections counted", l.stats().Admitted, 3)
	})
}

func TestASYNIsChargedWhateverItsOtherFlags(t *testing.T) {
	onPaths(t, allPaths, "tcp", "limits: [{action: drop, token_bucket: {rate: 1/h, capacity: 1}}]", func(l lane) {
		expect(l.t, "the first SYN", l.admits(l.syn(0)), true)
		for flags := range 256 {
			p := l.syn(1)
			p.flags = uint8(flags)
			expect(l.t, fmt.Sprintf("flags %#x pass", flags), l.admits(p), flags&(syn|ack|rst) != syn)
		}
	})
}

func TestCopiesOfASYNStillPayForPackets(t *testing.T) {
	keys := "limits: [{action: drop, token_bucket: {rate: 1/h, capacity: 9}}, {unit: packets, token_bucket: {rate: 1/h, capacity: 2}}]"
	onPaths(t, allPaths, "tcp", keys, func(l lane) { l.expectRoom("of one SYN", l.syn(1), 2) })
}
