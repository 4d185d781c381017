package dataplane_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/dataplane"
)

// The cluster limit is the second, behind one that refuses nothing.
const sharedHundred = "limits: [{token_bucket: {rate: 100000/s}}, {scope: cluster, token_bucket: {rate: 100/s, capacity: 100}}]"

func (l lane) sharedLimit() dataplane.SharedLimit {
	return dataplane.SharedLimit{Rule: l.name, Index: 1}
}

func (l lane) setShare(share float64) {
	l.t.Helper()
	l.check(l.SetShare(l.sharedLimit(), share))
}

func TestAShareScalesTheRateAndTheCapacity(t *testing.T) {
	onPaths(t, allPaths, "udp", sharedHundred, func(l lane) {
		l.setShare(0.25)
		l.expectRoom("of a quarter", l.from(0), 25)
		l.at(400 * time.Millisecond)
		l.expectRoom("0.4 s later", l.from(0), 10)
		l.at(time.Minute)
		l.setShare(1)
		l.expectRoom("when a full quarter becomes the whole", l.from(0), 25)
		l.at(2 * time.Minute)
		l.setShare(0)
		l.expectRoom("of no share", l.from(0), 0)
		l.at(3 * time.Minute)
		l.setShare(0.5)
		l.expectRoom("on getting a share again", l.from(0), 0)
		l.at(3*time.Minute + 100*time.Millisecond)
		l.expectRoom("0.1 s after that", l.from(0), 5)
	})
}

func TestMovingSharesAboutMintsNothingAndLosesLittle(t *testing.T) {
	onPaths(t, allPaths, "udp", sharedHundred, func(l lane) {
		random := rand.New(rand.NewPCG(3, 0))
		admitted, earned, now := l.drain(l.from(0)), 100.0, time.Duration(0)
		for range scaled(200, 30) {
			share, step := 0.05+0.95*random.Float64(), time.Duration(random.Int64N(int64(100*time.Millisecond)))
			l.setShare(share)
			now, earned = now+step, earned+100*share*step.Seconds()
			l.at(now)
			if admitted += l.drain(l.from(0)); float64(admitted) > earned+0.01 || float64(admitted) < earned-1.01 {
				l.t.Fatalf("admitted %d by %v, of %.2f earned", admitted, now, earned)
			}
		}
	})
}

func TestANewClusterLimitGetsTheFirstShareAndAReloadKeepsItsOwn(t *testing.T) {
	r := newRig(t)
	lanes := r.newLanes("udp", allPaths...)
	r.check(r.put(dataplane.Host{Own: own, FirstShare: 0.1}, rulesOf(lanes, sharedHundred)...))
	for _, l := range lanes {
		l.expectRoom("of the first share", l.from(0), 10)
		l.setShare(0.5)
	}
	r.apply(rulesOf(lanes, sharedHundred)...)
	r.at(time.Minute)
	for _, l := range lanes {
		l.expectRoom("after a reload", l.from(0), 50)
		l.setShare(0.2)
	}
	r.at(2 * time.Minute)
	for _, l := range lanes {
		l.expectRoom("of a share that is set after it", l.from(0), 20)
	}
}

func TestDemandCountsWhatIsOfferedWhetherOrNotItPasses(t *testing.T) {
	const keys = "limits: [{token_bucket: {rate: 100000/s}}, {scope: cluster, unit: bytes, token_bucket: {rate: 1000B/s}}]"
	onPaths(t, allPaths, "udp", keys, func(l lane) {
		p := l.from(0).sized(100)
		expect(l.t, "admitted", l.offer(p, 15), 10)
		l.setShare(0)
		l.offer(p, 5)
		demand, err := l.Demand()
		l.check(err)
		expect(l.t, "limits with a demand", len(demand), len(allPaths))
		expect(l.t, "bytes offered", demand[l.sharedLimit()], 2000)
	})
}

func TestAClusterLimitThatLiesIdleForMonthsIsFull(t *testing.T) {
	const keys = "limits: [{token_bucket: {rate: 100000/s}}, {scope: cluster, token_bucket: {rate: 10000000/s, capacity: 5}}]"
	onPaths(t, xdpPaths, "udp", keys, func(l lane) {
		l.expectRoom("at first", l.from(0), 5)
		for day := 1; day <= 180; day++ {
			l.at(time.Duration(day) * 24 * time.Hour)
			l.setShare(1)
		}
		l.expectRoom("after 180 days", l.from(0), 5)
	})
}

func TestOnlyAClusterLimitHasAShare(t *testing.T) {
	onPaths(t, xdpPaths[:1], "udp", sharedHundred, func(l lane) {
		for _, id := range []dataplane.SharedLimit{{Rule: "unknown", Index: 1}, {Rule: l.name}, {Rule: l.name, Index: 2}} {
			expect(l.t, fmt.Sprintf("%+v is refused", id), l.SetShare(id, 0.5) != nil, true)
		}
	})
}
