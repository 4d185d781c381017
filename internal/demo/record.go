package demo

import (
	"slices"
	"sync"
	"time"
)

// outcome is what a user of service A got.
type outcome int

const (
	answered outcome = iota
	fellBack
	failed
)

// tally counts requests by outcome.
type tally [failed + 1]int

func (t tally) total() int { return t[answered] + t[fellBack] + t[failed] }

func (t tally) share(o outcome) float64 { return float64(t[o]) / float64(max(t.total(), 1)) }

func (t tally) commonest() outcome { return outcome(slices.Index(t[:], slices.Max(t[:]))) }

// lane records the requests for one page, by the cell of the timeline in which each was due.
type lane struct {
	mu    sync.Mutex
	cells [cells]tally
}

func (l *lane) add(due time.Duration, o outcome) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cells[due/cellTime][o]++
}

// between sums the cells of a span, and reports whether all of its requests have ended.
func (l *lane) between(from, to time.Duration) (sum tally, settled bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, cell := range l.cells[from/cellTime : to/cellTime] {
		for o, n := range cell {
			sum[o] += n
		}
	}
	return sum, sum.total() == int((to-from)/requestEvery)
}

// The states of a breaker, as metrics name them.
const (
	closed   = "closed"
	open     = "open"
	halfOpen = "half_open"
)

// pages is the record of one chain.
type pages struct {
	home, suggestions lane
}

// record is everything that the cascade measures.
type record struct {
	without, with pages

	mu     sync.Mutex
	states []string // of the breaker, at the end of each cell so far
}

func (r *record) addState(state string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.states = append(r.states, state)
}

func (r *record) breaker() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.states
}
