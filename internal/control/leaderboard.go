package control

import (
	"cmp"
	"net/netip"
	"slices"
	"time"
)

const (
	leaderboardSize = 256
	// RefusalMemory is how long a caller stays among the most refused after its last refusal.
	RefusalMemory = 5 * time.Minute
)

// RefusedCaller is a caller that one rule has refused for one reason.
type RefusedCaller struct {
	Caller netip.Addr `json:"caller"`
	Rule   string     `json:"rule"`
	Reason string     `json:"reason"`
	Shadow bool       `json:"shadow"`
	Count  uint64     `json:"count"` // estimated from sampled events
	Last   time.Time  `json:"last"`
}

// leaderboard finds the most refused callers in bounded memory, by the Space-Saving algorithm: a
// newcomer takes the lowest place and inherits its score, so a heavy caller outlasts any number of
// light ones. The inherited part ranks a caller for eviction but is never shown.
type leaderboard struct {
	places []place
}

type place struct {
	RefusedCaller
	score uint64
}

func (b *leaderboard) add(e Event) {
	p := b.placeOf(e)
	p.Count += e.Count
	p.score += e.Count
	p.Last = e.Time
}

func (b *leaderboard) placeOf(e Event) *place {
	caller := RefusedCaller{Caller: e.Caller.Addr(), Rule: e.Rule, Reason: e.Reason, Shadow: e.Shadow}
	cutoff := e.Time.Add(-RefusalMemory)
	var lowest *place
	for i := range b.places {
		p := &b.places[i]
		if p.Last.Before(cutoff) {
			p.Count, p.score = 0, 0
		}
		if p.Caller == caller.Caller && p.Rule == caller.Rule && p.Reason == caller.Reason && p.Shadow == caller.Shadow {
			return p
		}
		if lowest == nil || p.score < lowest.score {
			lowest = p
		}
	}
	if len(b.places) < leaderboardSize {
		b.places = append(b.places, place{RefusedCaller: caller})
		return &b.places[len(b.places)-1]
	}
	lowest.RefusedCaller = caller
	return lowest
}

// ranking lists the callers refused lately, the most refused first.
func (b *leaderboard) ranking(now time.Time) []RefusedCaller {
	callers := make([]RefusedCaller, 0, len(b.places))
	for _, p := range b.places {
		if now.Sub(p.Last) <= RefusalMemory {
			callers = append(callers, p.RefusedCaller)
		}
	}
	slices.SortStableFunc(callers, func(a, b RefusedCaller) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), a.Caller.Compare(b.Caller))
	})
	return callers
}
