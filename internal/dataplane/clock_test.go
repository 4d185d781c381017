package dataplane_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/dataplane"
	"github.com/meshd/meshd/internal/lab/labtest"
)

// Some of these limits take the coarse clock and some the fine one. A busy machine can hold either
// back, so the bounds are wide: they tell a clock that runs from one that is stuck, or in another unit.
func TestLimitsRefillOnTheKernelsOwnClocks(t *testing.T) {
	r := rig{new(plane), t}
	r.check(r.open(dataplane.Options{}))
	t.Cleanup(func() { r.check(errors.Join(r.Close(), r.loader.Remove())) })

	// Each admits ten, and no more than ten again in half a second.
	limits := []string{
		"token_bucket: {rate: 20/s, capacity: 10}",
		"token_bucket: {rate: 20/s, capacity: 10}, scope: cluster",
		"token_bucket: {rate: 40/s, capacity: 1}",
		"sliding_window: {window: 600ms, buckets: 60, threshold: 10}",
		"sliding_window: {window: 900ms, buckets: 3, threshold: 10}",
	}
	const wanted, soonest = 20, 200 * time.Millisecond
	lanes, rules := r.newLanes("udp", allPaths...), []string{}
	for i, limit := range limits {
		rules = append(rules, lanes[i].rule("limits: [{"+limit+"}]"))
	}
	slow := lanes[len(limits)]
	r.apply(append(rules, slow.rule(onePacketAnHour))...)
	r.check(r.SetShare(dataplane.SharedLimit{Rule: lanes[1].name}, 0.999))

	admitted, start := make([]int, len(limits)), time.Now()
	labtest.Eventually(t, "every limit to refill", func() bool {
		done := true
		for i, l := range lanes[:len(limits)] {
			admitted[i] += l.offer(l.from(0), 3)
			expect(t, fmt.Sprintf("%s has refilled too soon", limits[i]), admitted[i] >= wanted && time.Since(start) < soonest, false)
			done = done && admitted[i] >= wanted
		}
		return done
	})
	slow.expectRoom("of one an hour", slow.from(0), 1)
	expect(t, "its tracked keys", slow.stats().TrackedKeys, 1)
}
