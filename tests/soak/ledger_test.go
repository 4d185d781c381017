package main

import (
	"errors"
	"testing"
	"time"

	"github.com/meshd/meshd/pkg/policy"
)

func TestMeterTellsAnExcessFromADelay(t *testing.T) {
	tests := []struct {
		name     string
		sent     func(i int) time.Duration
		arrived  func(sent time.Duration) time.Duration
		exceeded bool
	}{
		{"at the rate", every(100 * time.Millisecond), promptly, false},
		{"at the rate, and delivered all at once", every(100 * time.Millisecond), func(time.Duration) time.Duration { return time.Hour }, false},
		{"2% too fast", every(98 * time.Millisecond), promptly, true},
		{"too large a burst after a rest", func(i int) time.Duration { return time.Duration(i/10) * time.Minute }, promptly, true},
	}
	for _, tt := range tests {
		m := meter{allowance: tokenBucket(policy.Packets, 10, 5, 0).allowance}
		for i := range 500 {
			m.add(tt.sent(i), tt.arrived(tt.sent(i)), 1)
		}
		if m.closeCell(); m.peak > 1 != tt.exceeded {
			t.Errorf("%s: the peak is %s", tt.name, m.peakWas)
		}
	}
}

func every(gap time.Duration) func(int) time.Duration {
	return func(i int) time.Duration { return time.Duration(i) * gap }
}

func promptly(sent time.Duration) time.Duration { return sent }

func TestOccupancyCountsOnlySpansThatOverlap(t *testing.T) {
	var o occupancy
	for _, span := range [][2]time.Duration{{5, 9}, {1, 5}, {2, 8}, {6, 7}, {6, 0}} {
		o.add(span[0], span[1])
	}
	if most, at := o.peak(); most != 3 || at != 6 {
		t.Errorf("got %d at %d, want 3 at 6", most, at)
	}
}

func TestEveryDamagedByteIsFound(t *testing.T) {
	data := newMessage(20).encode()
	if _, err := decodeMessage(data); err != nil {
		t.Fatal(err)
	}
	for i := range data {
		data[i]++
		_, changed := decodeMessage(data)
		data[i]--
		if _, cut := decodeMessage(data[:i]); !errors.Is(changed, errCorrupt) || !errors.Is(cut, errCorrupt) {
			t.Errorf("byte %d: changed gives %v, and cut gives %v", i, changed, cut)
		}
	}
}
