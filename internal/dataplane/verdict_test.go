package dataplane_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/dataplane"
	"github.com/meshd/meshd/internal/lab/labtest"
)

const withBreaker = "breaker: {open_for: 1h}, timeouts: {connect: 1h}"

var egressPaths = allPaths[4:]

func (r rig) verdicts() map[dataplane.EndpointID]dataplane.Verdict {
	r.t.Helper()
	verdicts, err := r.Verdicts()
	r.check(err)
	return verdicts
}

func (l lane) endpointID(n int) dataplane.EndpointID {
	return dataplane.EndpointID{Rule: l.name, Addr: l.endpoint(n)}
}

// dialled makes each connection new.
var dialled int

// dial sends the SYN of a new connection to the nth endpoint, and tells whether it passed.
func (l lane) dial(n int) (packet, bool) {
	dialled++
	p := l.syn(1)
	p.from, p.to = l.caller(dialled), l.endpoint(n)
	v, _ := l.send(p)
	return p, v == passed
}

// connects returns how many of five connections to the nth endpoint pass.
func (l lane) connects(n int) (admitted int) {
	for range 5 {
		if _, ok := l.dial(n); ok {
			admitted++
		}
	}
	return admitted
}

// answer has the endpoint answer a SYN.
func (l lane) answer(opening packet, flags uint8) {
	p := opening.reply()
	p.flags, p.ack, l.hook = flags, opening.seq+1, ingress
	expect(l.t, "the endpoint's answer passes", l.admits(p), true)
}

func TestVerdictsComeBackAsTheyWereSet(t *testing.T) {
	onPaths(t, egressPaths, "tcp", withBreaker, func(l lane) {
		until := time.Now().Add(time.Hour)
		set := map[dataplane.EndpointID]dataplane.Verdict{
			l.endpointID(0): {Gate: dataplane.GateClosed, Generation: 7},
			l.endpointID(1): {Gate: dataplane.GateOpen, Generation: 1<<32 - 1, Until: until, OpenFor: time.Minute},
			l.endpointID(2): {Gate: dataplane.GateHalfOpen, Generation: 3, Probes: 2, Until: until, OpenFor: time.Second},
			{Rule: l.name}:  {Gate: dataplane.GateOpen, Forced: true},
		}
		for id, v := range set {
			l.check(l.SetVerdict(id, v))
		}
		got := l.verdicts()
		expect(l.t, "verdicts", len(got), len(set))
		for id, want := range set {
			v := got[id]
			if v.Until.Sub(want.Until).Abs() < time.Second { // It has been through two clocks.
				v.Until = want.Until
			}
			expect(l.t, fmt.Sprint("the verdict of ", id), v, want)
			l.check(l.ClearVerdict(id))
		}
		expect(l.t, "verdicts after clearing", len(l.verdicts()), 0)
		expect(l.t, "an unknown rule is refused", l.SetVerdict(dataplane.EndpointID{Rule: "unknown"}, dataplane.Verdict{}) != nil, true)
	})
}

func TestVerdictsAreEnforced(t *testing.T) {
	onPaths(t, egressPaths, "tcp", withBreaker, func(l lane) {
		later, lapsed := time.Now().Add(time.Hour), time.Now().Add(-dataplane.VerdictGrace)
		for _, c := range []struct {
			verdict dataplane.Verdict
			want    int
		}{
			{dataplane.Verdict{Gate: dataplane.GateOpen, Generation: 1, Until: later}, 0},
			{dataplane.Verdict{Gate: dataplane.GateHalfOpen, Generation: 2, Probes: 2, Until: later}, 2},
			{dataplane.Verdict{Gate: dataplane.GateHalfOpen, Generation: 2, Probes: 2, Until: later}, 0},
			{dataplane.Verdict{Gate: dataplane.GateHalfOpen, Generation: 4, Probes: 3, Until: later}, 3},
			{dataplane.Verdict{Gate: dataplane.GateClosed, Generation: 5}, 5},
			{dataplane.Verdict{Gate: dataplane.GateOpen, Generation: 6, Until: lapsed}, 5},
			{dataplane.Verdict{Gate: dataplane.GateOpen, Generation: 7, Until: lapsed, Forced: true}, 0},
		} {
			l.check(l.SetVerdict(l.endpointID(0), c.verdict))
			expect(l.t, fmt.Sprintf("connections under %+v", c.verdict), l.connects(0), c.want)
			expect(l.t, "connections to another endpoint", l.connects(1), 5)
		}
		expect(l.t, "counted as refused", l.refused(dataplane.ReasonBreaker), 5+3+5+2+5)

		for gate, want := range map[dataplane.Gate]int{dataplane.GateClosed: 5, dataplane.GateOpen: 0} {
			l.check(l.SetVerdict(dataplane.EndpointID{Rule: l.name}, dataplane.Verdict{Gate: gate, Forced: true}))
			expect(l.t, "connections under a verdict for all", [2]int{l.connects(0), l.connects(1)}, [2]int{want, want})
		}
	})
}

func TestOutcomesCountForTheBreakerOnlyInTheirOwnGeneration(t *testing.T) {
	onPaths(t, egressPaths, "tcp", withBreaker, func(l lane) {
		late, _ := l.dial(0)
		l.check(l.SetVerdict(l.endpointID(0), dataplane.Verdict{Generation: 9}))
		l.answer(late, rst|ack)
		for _, flags := range []uint8{rst | ack, syn | ack, rst | ack, rst | ack, syn | ack} {
			p, _ := l.dial(0)
			l.answer(p, flags)
		}
		want := dataplane.Endpoint{ID: l.endpointID(0), Successes: 2, Failures: 3, Streak: 2, StreakGeneration: 9}
		want.Calls[slices.Index(dataplane.Outcomes[:], dataplane.OutcomeSuccess)] = 2
		want.Calls[slices.Index(dataplane.Outcomes[:], dataplane.OutcomeRefused)] = 4
		got, err := l.Endpoint(want.ID)
		l.check(err)
		expect(l.t, "the endpoint", got, want)
		all, err := l.Endpoints()
		l.check(err)
		expect(l.t, "it is the only one listed", slices.Equal(all, []dataplane.Endpoint{want}), true)

		l.check(l.Forget(want.ID))
		got, err = l.Endpoint(want.ID)
		l.check(err)
		expect(l.t, "a forgotten endpoint", got, dataplane.Endpoint{ID: want.ID})
		expect(l.t, "verdicts", len(l.verdicts()), 0)
	})
}

func TestAVerdictGoesWithItsBreaker(t *testing.T) {
	onPaths(t, egressPaths[:1], "tcp", withBreaker, func(l lane) {
		l.check(l.SetVerdict(l.endpointID(0), dataplane.Verdict{Gate: dataplane.GateOpen, Forced: true}))
		l.apply(l.rule(withBreaker + ", bulkhead: {max_connections: 100}"))
		expect(l.t, "connections while the rule has a breaker", l.connects(0), 0)
		l.apply(l.rule("timeouts: {connect: 1h}"))
		l.apply(l.rule(withBreaker))
		expect(l.t, "connections under a new breaker", l.connects(0), 5)
	})
}

// firstOf returns the first record of a ring, which provoke is repeated to cause.
func firstOf[R any](t *testing.T, follow func(context.Context, func(R)) error, provoke func()) R {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	records, ended := make(chan R, 1), make(chan error, 1)
	go func() {
		ended <- follow(ctx, func(record R) {
			if len(records) == 0 {
				records <- record
			}
		})
	}()
	labtest.Eventually(t, "a record", func() bool {
		provoke()
		return len(records) > 0
	})
	cancel()
	labtest.Check(t, <-ended)
	return <-records
}

func TestARefusalIsReportedWithItsTupleAndAFailureNudgesItsBreaker(t *testing.T) {
	r := newRig(t)
	limited, guarded := r.newLanes("udp", path{xdp, false})[0], r.newLanes("tcp", path{egress, true})[0]
	r.apply(limited.rule(onePacketAnHour), guarded.rule(withBreaker))

	event := firstOf(t, r.Events, func() { limited.offer(limited.from(0), 1) })
	expect(t, "the event", event, dataplane.Event{
		Kind: dataplane.EventRefusal, Rule: limited.name, Reason: string(tokenBucket),
		Caller: limited.caller(0), Endpoint: limited.endpoint(0), Weight: max(event.Weight, 1),
	})
	expect(t, "the nudge", firstOf(t, r.Nudges, func() {
		p, _ := guarded.dial(3)
		guarded.answer(p, rst|ack)
	}), guarded.endpointID(3))
}
