package dataplane_test

import (
	"testing"
	"time"
)

func TestAnUnseenInboundConnectionExceedsABulkheadOnlyWhileTheRuleIsNew(t *testing.T) {
	r := newRig(t)
	lanes := r.newLanes("tcp", tcPaths...)
	r.apply(rulesOf(lanes, "bulkhead: {max_connections: 1}")...)
	for _, l := range lanes {
		if l.hook != ingress {
			continue
		}
		speak := func() verdict {
			dialled++
			c := conversation{lane: l, opening: l.from(dialled)}
			return c.say(endpoint, ack, "hello", 0, 0)
		}
		r.at(0)
		expect(t, "the first older connection", speak(), passed)
		expect(t, "the second", speak(), passed)
		r.at(time.Hour)
		expect(t, "one that turns up an hour later", speak(), redirected)
		expect(t, "slots", l.stats().ConnectionSlots, 2)
	}
}
