package tests

import (
	"context"
	"time"

	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/lab/labtest"
)

const (
	admittedMetric = "meshd_admitted_total"
	refusedMetric  = "meshd_refused_total"
	callsMetric    = "meshd_calls_total"
	stateMetric    = "meshd_breaker_state"
	slotsMetric    = "meshd_bulkhead_slots"
	depthMetric    = "meshd_queue_depth"
	queuedMetric   = "meshd_queued_total"
	unframedMetric = "meshd_unframed_total"
)

// quiet is how long a test watches for something that must not happen. A slow machine can only make
// such a check pass.
const quiet = 200 * time.Millisecond

// metric returns the sum of the rule's series that have the labels.
func (s *stage) metric(name string, labels ...string) int {
	s.t.Helper()
	return int(labtest.Metric(s.t, s.daemon, name, append(labels, "rule="+s.rule)...))
}

// awaitMetric ends the test unless the metric comes to the wanted value.
func (s *stage) awaitMetric(want int, name string, labels ...string) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), labtest.Patience)
	defer cancel()
	var got int
	reached := func() bool {
		got = s.metric(name, labels...)
		return got == want
	}
	if lab.Await(ctx, reached) != nil {
		s.t.Fatalf("%s%v is %d, want %d", name, labels, got, want)
	}
}

// expectMetric ends the test unless the metric has the wanted value now.
func (s *stage) expectMetric(want int, name string, labels ...string) {
	s.t.Helper()
	if got := s.metric(name, labels...); got != want {
		s.t.Fatalf("%s%v is %d, want %d", name, labels, got, want)
	}
}

func (s *stage) expectCounts(admitted, refused int) {
	s.t.Helper()
	s.awaitMetric(admitted, admittedMetric)
	s.awaitMetric(refused, refusedMetric)
}

func (s *stage) awaitState(state string) {
	s.t.Helper()
	s.awaitMetric(1, stateMetric, "endpoint="+s.address(), "state="+state)
}

// expectStateHolds gives the agent time to react, and ends the test if the breaker has moved.
func (s *stage) expectStateHolds(state string) {
	s.t.Helper()
	s.awaitState(state)
	time.Sleep(quiet)
	s.expectMetric(1, stateMetric, "endpoint="+s.address(), "state="+state)
}

func (s *stage) expectNotBefore(start time.Time, least time.Duration) {
	s.t.Helper()
	// The kernel's coarse clock may be a tick behind.
	if took := time.Since(start); took < least-10*time.Millisecond {
		s.t.Fatalf("it took %v, want at least %v", took, least)
	}
}

func (s *stage) command(args ...string) string {
	s.t.Helper()
	output, err := s.daemon.Run(args...)
	s.check(err)
	return output
}

func (s *stage) eventually(what string, done func() bool) {
	s.t.Helper()
	labtest.Eventually(s.t, what, done)
}
