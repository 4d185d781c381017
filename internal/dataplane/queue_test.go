package dataplane_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/meshd/meshd/internal/dataplane"
	"github.com/meshd/meshd/internal/lab/labtest"
	"github.com/meshd/meshd/internal/wire"
)

// newWire returns the index of a TAP in this process's own namespace. A test run only names the device
// that a frame would go to, so none arrives there.
func newWire(t *testing.T) int {
	t.Helper()
	w, err := wire.Open()
	labtest.Check(t, err)
	t.Cleanup(func() {
		newRig(t).StopHolding()
		labtest.Check(t, w.Close())
	})
	return w.Index()
}

// monotonic reads the clock of departures, which SetClock does not move.
func monotonic() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	return time.Duration(now.Nano())
}

// queued is what became of a packet that met a queue.
type queued struct {
	verdict
	sent, labelled []byte
	departure      time.Duration
	least, most    time.Duration // between which its wait lies
}

func (l lane) enqueue(p packet) queued {
	l.Heartbeat()
	q := queued{sent: p.frame()}
	before := monotonic()
	q.verdict, q.labelled = l.sendFrame(q.sent, p.offload)
	if q.verdict == redirected {
		l.Taken(q.labelled)
		q.departure = time.Duration(binary.LittleEndian.Uint64(q.labelled))
		q.least, q.most = q.departure-monotonic(), q.departure-before
	}
	return q
}

func (q queued) waits(d time.Duration) bool {
	return q.verdict == redirected && q.least <= d && d <= q.most
}

func (q queued) String() string { return fmt.Sprintf("%s, for %v to %v", q.verdict, q.least, q.most) }

// release hands a frame back as the agent does at its departure, which must restore it.
func (l lane) release(q queued) {
	l.t.Helper()
	v, frame, err := run(l.programs.MeshdWire, q.labelled, offload{})
	l.check(err)
	if v != redirected || !bytes.Equal(frame, q.sent) {
		l.t.Fatalf("%v: held frame\n%x\nwas %s as\n%x", l.path, q.sent, v, frame)
	}
}

func (s shape) waitsAsModel(t *testing.T) {
	tap := newWire(t)
	rapid.Check(t, func(t *rapid.T) {
		start := someStart.Draw(t, "start")
		for _, tr := range s.drawTrials(t) {
			tr.check(tr.UseWire(tap))
			var held uint64
			tr.play(start, func(now time.Duration, p packet) {
				wait, passes := tr.model.offer(now, p)
				switch q := tr.enqueue(p); {
				case wait > 0 && q.waits(wait):
					tr.release(q)
					held++
				case wait == 0 && passes && q.verdict == passed, !passes && q.verdict == dropped:
				default:
					t.Fatalf("%s: it was %v, but passing should be %t, after %v", tr.describe(now, p), q, passes, wait)
				}
			})
			tr.expectCounts()
			stats := tr.stats()
			expect(t, "packets queued and still waiting", [2]uint64{stats.Queued, stats.QueueDepth}, [2]uint64{held, 0})
			expect(t, "bytes held", tr.totals().HeldBytes, 0)
		}
	})
}

var queueBeats = []time.Duration{time.Millisecond, 10 * time.Millisecond, 200 * time.Millisecond}

func TestLeakyBucketsAndTokenQueuesAgreeWithTheModel(t *testing.T) {
	shape{paths: tcPaths, algorithms: []dataplane.Reason{leakyBucket, tokenBucket}, mostLimits: 1, queues: true, shadows: true, beats: queueBeats}.waitsAsModel(t)
}

func TestAPacketWaitsForTheSlowestOfSeveralQueues(t *testing.T) {
	algorithms := []dataplane.Reason{leakyBucket, tokenBucket, slidingWindow}
	shape{paths: tcPaths, algorithms: algorithms, mostLimits: 3, queues: true, shadows: true, beats: queueBeats}.waitsAsModel(t)
}

// onQueues is onPaths with an agent to hold frames.
func onQueues(t *testing.T, protocol, keys string, test func(lane)) {
	t.Helper()
	tap := newWire(t)
	onPaths(t, tcPaths, protocol, keys, func(l lane) {
		l.check(l.UseWire(tap))
		test(l)
	})
}

func (l lane) expectWait(p packet, want time.Duration) queued {
	l.t.Helper()
	q := l.enqueue(p)
	if !q.waits(want) {
		l.t.Fatalf("a packet was %v, want it held for %v", q, want)
	}
	return q
}

func TestOfABurstOneLeavesTheCapacityWaitsAndTheRestIsRefused(t *testing.T) {
	onQueues(t, "udp", "limits: [{leaky_bucket: {rate: 1/5s, capacity: 4}}]", func(l lane) {
		expect(l.t, "the first packet", l.enqueue(l.from(0)).verdict, passed)
		var held []queued
		for place := range 4 {
			held = append(held, l.expectWait(l.from(0), time.Duration(place+1)*5*time.Second))
		}
		expect(l.t, "one too many", l.enqueue(l.from(0)).verdict, dropped)
		expect(l.t, "counted as refused", l.refused(leakyBucket), 1)
		expect(l.t, "depth", l.stats().QueueDepth, 4)
		expect(l.t, "bytes held", l.totals().HeldBytes, uint64(4*len(held[0].sent)))

		for _, q := range held {
			l.release(q)
		}
		expect(l.t, "depth after release", l.stats().QueueDepth, 0)
		again, _, err := run(l.programs.MeshdWire, held[0].labelled, offload{})
		l.check(err)
		expect(l.t, "a frame that is released twice", again, dropped)
	})
}

func TestAPacketThatHasATokenStaysBehindThoseThatWait(t *testing.T) {
	onQueues(t, "udp", "limits: [{token_bucket: {rate: 1/10s, capacity: 1, queue: 2}}]", func(l lane) {
		expect(l.t, "the first packet", l.enqueue(l.from(0)).verdict, passed)
		waiting := l.expectWait(l.from(0), 10*time.Second)
		l.at(time.Minute)
		behind := l.enqueue(l.from(0))
		if behind.departure <= waiting.departure {
			l.t.Fatalf("a packet was %v, ahead of one that was %v", behind, waiting)
		}
		l.release(waiting)
		l.release(behind)
		l.at(2 * time.Minute)
		expect(l.t, "a packet that finds the queue empty", l.enqueue(l.from(0)).verdict, passed)
	})
}

func TestWithNoAgentAQueueRefusesWhatItWouldHoldAndChargesNothing(t *testing.T) {
	onQueues(t, "udp", "limits: [{token_bucket: {rate: 1/h, capacity: 3}}, {leaky_bucket: {rate: 1/s, capacity: 9}}]", func(l lane) {
		l.StopHolding()
		overflow := l.totals().QueueOverflow
		for second := range 3 {
			l.at(time.Duration(second) * time.Second)
			l.expectRoom("each second", l.from(0), 1)
		}
		expect(l.t, "counted as refused", l.refused(leakyBucket), 4)
		expect(l.t, "counted as overflow", l.totals().QueueOverflow-overflow, 4)
	})
}

func TestANewWireWritesOffWhatTheOldOneHeld(t *testing.T) {
	next := newWire(t)
	onQueues(t, "udp", "limits: [{leaky_bucket: {rate: 1/10s, capacity: 2}}]", func(l lane) {
		l.enqueue(l.from(0))
		l.expectWait(l.from(0), 10*time.Second)
		l.check(l.UseWire(next))
		expect(l.t, "depth", l.stats().QueueDepth, 0)
		expect(l.t, "bytes held", l.totals().HeldBytes, 0)
	})
}

func TestL9ACopyOfAQueuedSYNTakesNoSecondPlace(t *testing.T) {
	onQueues(t, "tcp", "limits: [{action: drop, leaky_bucket: {rate: 1/10s, capacity: 2}}]", func(l lane) {
		l.SetClock(monotonic()) // A copy is judged by its original's departure.
		expect(l.t, "the first SYN", l.enqueue(l.syn(1)).verdict, passed)
		original := l.expectWait(l.syn(2), 10*time.Second)
		for range 5 {
			expect(l.t, "a copy of a SYN that waits", l.enqueue(l.syn(2)).verdict, dropped)
		}
		expect(l.t, "depth", l.stats().QueueDepth, 1)
		l.release(original)
		l.release(l.expectWait(l.syn(3), 20*time.Second))
	})
}
