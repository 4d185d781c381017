package dataplane_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/meshd/meshd/internal/dataplane"
)

const (
	tokenBucket   = dataplane.ReasonTokenBucket
	leakyBucket   = dataplane.ReasonLeakyBucket
	slidingWindow = dataplane.ReasonSlidingWindow

	typicalSize = 500 // of a packet, in bytes
)

// shape says what rules a property draws.
type shape struct {
	paths      []path
	algorithms []dataplane.Reason
	mostLimits int
	queues     bool
	shadows    bool
	beats      []time.Duration // the usual time between packets
}

var anyBeat = []time.Duration{time.Microsecond, time.Millisecond, time.Second, time.Minute}

// drawLimit draws a limit that traffic of a packet or so to each beat will often exceed.
func (s shape) drawLimit(t *rapid.T, tcp bool, beat time.Duration) limitModel {
	units := []string{"packets", "bytes"}
	if tcp {
		units = append(units, "connections")
	}
	m := limitModel{
		Algorithm: rapid.SampledFrom(s.algorithms).Draw(t, "algorithm"),
		Unit:      rapid.SampledFrom(units).Draw(t, "unit"),
		Per:       rapid.SampledFrom([]string{"total", "source", "destination", "connection"}).Draw(t, "per"),
		Shadow:    s.shadows && rapid.IntRange(0, 3).Draw(t, "shadow") == 3,
	}
	perPacket := 1
	if m.Unit == "bytes" {
		perPacket = typicalSize
	}
	amount := rapid.IntRange(1, 12*perPacket)
	m.Refill = beat / time.Duration(perPacket) * time.Duration(rapid.IntRange(1, 8).Draw(t, "beats to refill"))
	switch m.Algorithm {
	case tokenBucket:
		m.Capacity = amount.Draw(t, "capacity")
		if s.queues {
			m.Queue = amount.Draw(t, "queue")
		}
	case leakyBucket:
		m.Queue = amount.Draw(t, "queue")
	default:
		m.Cell = max(beat, time.Millisecond) * time.Duration(rapid.IntRange(1, 3).Draw(t, "beats to a cell"))
		m.Cells = rapid.IntRange(2, 60).Draw(t, "buckets")
		m.Threshold = amount.Draw(t, "threshold")
	}
	return m
}

// trial is a rule in the kernel beside its model, and the seed of its traffic.
type trial struct {
	lane
	model *ruleModel
	beat  time.Duration
	seed  uint64
}

// drawTrials puts a rule in force for each path.
func (s shape) drawTrials(t *rapid.T) []trial {
	r := newRig(t)
	trials, rules := make([]trial, len(s.paths)), make([]string, len(s.paths))
	for i, p := range s.paths {
		beat := rapid.SampledFrom(s.beats).Draw(t, "beat")
		model := &ruleModel{
			tcp: rapid.Bool().Draw(t, "tcp"), shadow: s.shadows && rapid.IntRange(0, 3).Draw(t, "shadow rule") == 3,
			histories: map[limitKey][]spent{},
		}
		for range rapid.IntRange(min(2, s.mostLimits), s.mostLimits).Draw(t, "limits") {
			model.limits = append(model.limits, s.drawLimit(t, model.tcp, beat))
		}
		trials[i] = trial{r.newLanes(model.protocol(), p)[0], model, beat, rapid.Uint64().Draw(t, "traffic")}
		rules[i] = trials[i].rule(model.yaml())
	}
	r.apply(rules...)
	return trials
}

// play sends bursts, steady traffic and pauses of every length, among a few flows.
func (tr trial) play(start time.Duration, send func(now time.Duration, p packet)) {
	random, now := rand.New(rand.NewPCG(tr.seed, 0)), start
	flows := 1 + random.IntN(2)
	for i := range scaled(150, 60) {
		switch kind := random.IntN(40); {
		case kind < 6:
			now += tr.beat
		case kind < 14:
			now += time.Duration(random.Int64N(int64(3 * tr.beat)))
		case kind < 16: // to the edge of a cell, or just short of it
			cell := max(tr.beat, time.Millisecond)
			now = now.Truncate(cell) + cell - time.Duration(kind%2)
		case kind == 16:
			now += time.Duration(random.Int64N(int64(200 * tr.beat)))
		}
		p := tr.from(random.IntN(flows))
		p.from = netip.AddrPortFrom(p.from.Addr(), uint16(40000+random.IntN(flows)))
		p.to = netip.AddrPortFrom(tr.endpoint(random.IntN(flows)).Addr(), tr.port+uint16(random.IntN(flows)))
		if p.tcp && random.IntN(2) == 0 {
			p.flags, p.seq = syn, uint32(i)
		} else {
			p.payload = make([]byte, random.IntN(2*typicalSize))
			if tr.hook != xdp && random.IntN(5) == 0 {
				p.segmentSize = 100 + random.IntN(typicalSize)
			}
		}
		tr.SetClock(now)
		send(now, p)
	}
}

func (tr trial) describe(now time.Duration, p packet) string {
	return fmt.Sprintf("%v under %s: at %d, %v from %v to %v", tr.path, tr.model.yaml(), now, amountsOf(p), p.from, p.to)
}

func (tr trial) expectCounts() {
	expect(tr.t, fmt.Sprintf("the counts of %v under %s", tr.path, tr.model.yaml()), countsOf(tr.stats()), tr.model.counts)
}

func (s shape) agreesWithModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		start := someStart.Draw(t, "start")
		for _, tr := range s.drawTrials(t) {
			tr.play(start, func(now time.Duration, p packet) {
				if _, want := tr.model.offer(now, p); tr.admits(p) != want {
					t.Fatalf("%s: passing should be %t", tr.describe(now, p), want)
				}
			})
			tr.expectCounts()
		}
	})
}

func TestTokenBucketsAgreeWithTheModel(t *testing.T) {
	shape{paths: allPaths, algorithms: []dataplane.Reason{tokenBucket}, mostLimits: 1, shadows: true, beats: anyBeat}.agreesWithModel(t)
}

func TestSlidingWindowsAgreeWithTheModel(t *testing.T) {
	shape{paths: allPaths, algorithms: []dataplane.Reason{slidingWindow}, mostLimits: 1, shadows: true, beats: anyBeat[1:]}.agreesWithModel(t)
}

func TestSeveralLimitsAreChargedTogetherOrNotAtAll(t *testing.T) {
	shape{paths: allPaths, algorithms: []dataplane.Reason{tokenBucket, slidingWindow}, mostLimits: 8, shadows: true, beats: anyBeat}.agreesWithModel(t)
}

func TestL1NoStepsOfTheClockMintAnything(t *testing.T) {
	s := shape{paths: allPaths, algorithms: []dataplane.Reason{tokenBucket, slidingWindow}, mostLimits: 1, beats: anyBeat}
	rapid.Check(t, func(t *rapid.T) {
		start := someStart.Draw(t, "start")
		for _, tr := range s.drawTrials(t) {
			// Whatever passes must also pass on a clock that stands still while this one is behind.
			random := rand.New(rand.NewPCG(tr.seed, 1))
			tr.play(start, func(now time.Duration, p packet) {
				tr.SetClock(now)
				tr.expectNoMoreThanModel(now, p)
				tr.SetClock(now - time.Duration(random.Int64N(int64(min(20*tr.beat, 10*time.Minute)))))
				p.seq += 1 << 16
				tr.expectNoMoreThanModel(now, p)
			})
		}
	})
}

func (tr trial) expectNoMoreThanModel(now time.Duration, p packet) {
	if !tr.admits(p) {
		return
	}
	if _, allowed := tr.model.offer(now, p); !allowed {
		tr.t.Fatalf("%s: it passed", tr.describe(now, p))
	}
}
