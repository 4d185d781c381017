package dataplane_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/dataplane"
)

func TestAFullWindowAdmitsWhatItsOldestCellHeld(t *testing.T) {
	onPaths(t, allPaths, "udp", "limits: [{sliding_window: {window: 5s, threshold: 15, buckets: 5}}]", func(l lane) {
		cells := []int{3, 2, 5, 1, 4}
		for i, count := range cells {
			l.at(time.Duration(i) * time.Second)
			expect(l.t, fmt.Sprint("admitted in cell ", i), l.offer(l.from(0), count), count)
		}
		l.expectRoom("at the threshold", l.from(0), 0)
		expect(l.t, "counted as refused", l.refused(dataplane.ReasonSlidingWindow), 2)
		for i := range 2 * len(cells) {
			l.at(time.Duration(len(cells)+i) * time.Second)
			l.expectRoom(fmt.Sprint(i+1, " cells later"), l.from(0), cells[i%len(cells)])
		}
	})
}

func TestL8BurstsAroundAWindowsEdgeAreNotBothAdmitted(t *testing.T) {
	onPaths(t, allPaths, "udp", "limits: [{per: source, max_keys: 64, sliding_window: {window: 10s, threshold: 50}}]", func(l lane) {
		l.at(10*time.Second - 1)
		l.expectRoom("just before the edge", l.from(0), 50)
		for _, elapsed := range []time.Duration{10 * time.Second, 15 * time.Second, 19*time.Second - 1} {
			l.at(elapsed)
			l.expectRoom(fmt.Sprint("at ", elapsed), l.from(0), 0)
		}
		l.at(19 * time.Second)
		l.expectRoom("once the burst's cell has left", l.from(0), 50)
	})
}

// A cell is stored in as few bits as its threshold allows, next to its neighbours.
func TestACellHoldsAnyThreshold(t *testing.T) {
	r := newRig(t)
	var rules []string
	var lanes []lane
	thresholds := []int{127, 128, 255, 256, 32767, 32768, 65535, 65536}
	for i, threshold := range thresholds {
		l := r.newLanes("udp", allPaths[i%len(allPaths)])[0]
		lanes = append(lanes, l)
		rules = append(rules, l.rule(fmt.Sprintf("limits: [{unit: bytes, sliding_window: {window: 3s, buckets: 3, threshold: %dB}}]", threshold)))
	}
	r.apply(rules...)
	for i, l := range lanes {
		for second := range 7 {
			r.at(time.Duration(second) * time.Second)
			// A first fragment pays for its datagram, so these two take the cell as far past its threshold as it can go.
			for _, size := range []int{min(thresholds[i]-1, 65000), 65000} {
				admitted := l.admitsFrame(l.from(0).announcing(size), offload{})
				expect(t, fmt.Sprintf("%d bytes under %d in second %d", size, thresholds[i], second), admitted, second%3 == 0)
			}
		}
	}
}
