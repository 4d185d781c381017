package control

import (
	"net/netip"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/dataplane"
	"github.com/meshd/meshd/internal/report"
)

func TestSlowListenerIsToldWhatItMissed(t *testing.T) {
	var feed Feed
	events, stop := feed.listen()
	defer stop()
	for range listenerBacklog + 10 {
		feed.Observe(dataplane.Event{Kind: dataplane.EventTimeout})
	}
	for range listenerBacklog {
		<-events
	}
	feed.Transition(dataplane.EndpointID{Rule: "db"}, report.Closed, report.Open, "forced")
	if e := <-events; e.Kind != EventMissed || e.Count != 10 {
		t.Errorf("got %+v, want 10 missed", e)
	}
	if e := <-events; e.Kind != EventTransition || e.To != report.Open {
		t.Errorf("got %+v, want the transition", e)
	}
}

func TestLikeRefusalsBecomeOneLine(t *testing.T) {
	var feed Feed
	events, stop := feed.listen()
	defer stop()
	for _, rule := range []string{"dns", "shop", "dns", "dns"} {
		feed.Observe(dataplane.Event{Kind: dataplane.EventRefusal, Rule: rule, Weight: 2})
	}
	feed.Observe(dataplane.Event{Kind: dataplane.EventTimeout})
	got := gather(<-events, events, nil)
	if len(got) != 3 || got[0].Count != 6 || got[1].Rule != "shop" || got[1].Count != 2 || got[2].Kind != dataplane.EventTimeout {
		t.Errorf("got %+v", got)
	}
	if lone := gather(got[0], events, time.After(0)); len(lone) != 1 || lone[0] != got[0] {
		t.Errorf("a lone refusal became %+v", lone)
	}
}

func refusal(at time.Time, caller int, count uint64) Event {
	address := netip.AddrFrom4([4]byte{10, byte(caller >> 16), byte(caller >> 8), byte(caller)})
	return Event{Time: at, Rule: "dns", Caller: netip.AddrPortFrom(address, 1), Count: count}
}

func TestHeavyCallerOutlastsAFloodOfLightOnes(t *testing.T) {
	var board leaderboard
	now := time.Now()
	for i := 1; i <= 20000; i++ {
		board.add(refusal(now, i, 1))
		if i > 10000 && i%100 == 0 {
			board.add(refusal(now, 0, 1))
		}
	}
	got := board.ranking(now)
	if len(got) != leaderboardSize || got[0].Caller.String() != "10.0.0.0" || got[0].Count != 100 || got[1].Count != 1 {
		t.Errorf("%d callers, led by %+v", len(got), got[:2])
	}
}

func TestCallersOfLongAgoGiveWay(t *testing.T) {
	var board leaderboard
	then := time.Now()
	for i := range leaderboardSize {
		board.add(refusal(then, i, 1e6))
	}
	now := then.Add(RefusalMemory + time.Second)
	if got := board.ranking(now); len(got) != 0 {
		t.Errorf("%d callers are still listed", len(got))
	}
	board.add(refusal(now, 5, 2))
	board.add(refusal(now, 1000, 3))
	if got := board.ranking(now); len(got) != 2 || got[0].Count != 3 || got[1].Count != 2 {
		t.Errorf("got %+v", got)
	}
}
