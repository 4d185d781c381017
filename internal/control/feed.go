package control

import (
	"net/netip"
	"sync"
	"time"

	"github.com/meshd/meshd/internal/dataplane"
	"github.com/meshd/meshd/internal/report"
)

// The kinds of event that do not come from the kernel.
const (
	EventTransition dataplane.EventKind = "transition" // a breaker changed state
	EventMissed     dataplane.EventKind = "missed"     // the listener read too slowly, and missed Count events
)

// Event is one line of `meshd events`.
type Event struct {
	Time     time.Time           `json:"time"`
	Kind     dataplane.EventKind `json:"kind"`
	Rule     string              `json:"rule,omitempty"`
	Reason   string              `json:"reason,omitempty"`
	Shadow   bool                `json:"shadow,omitempty"`
	Caller   netip.AddrPort      `json:"caller,omitzero"`
	Endpoint netip.AddrPort      `json:"endpoint,omitzero"`
	Count    uint64              `json:"count,omitempty"` // how many like it this sample stands for
	From     report.State        `json:"from,omitempty"`
	To       report.State        `json:"to,omitempty"`
}

const (
	// listenerBacklog is how many events may wait for one listener.
	listenerBacklog = 1024
	// gatherFor is how long a refusal waits for others like it.
	gatherFor = 50 * time.Millisecond
)

// Feed hands events to listeners and remembers who was refused most. It never blocks its
// publisher. The zero value is ready to use.
type Feed struct {
	mu        sync.Mutex
	listeners map[*listener]struct{}
	refused   leaderboard
}

type listener struct {
	events chan Event
	missed uint64
}

// Observe publishes an event from the kernel.
func (f *Feed) Observe(e dataplane.Event) {
	f.publish(Event{
		Time: time.Now(), Kind: e.Kind, Rule: e.Rule, Reason: e.Reason, Shadow: e.Shadow,
		Caller: e.Caller, Endpoint: e.Endpoint, Count: max(e.Weight, 1),
	})
}

// Transition publishes a breaker's change of state. The zero address stands for all of a rule's endpoints.
func (f *Feed) Transition(id dataplane.EndpointID, from, to report.State, cause string) {
	f.publish(Event{
		Time: time.Now(), Kind: EventTransition, Rule: id.Rule, Reason: cause, Endpoint: id.Addr, From: from, To: to,
	})
}

func (f *Feed) publish(e Event) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if e.Kind == dataplane.EventRefusal {
		f.refused.add(e)
	}
	for l := range f.listeners {
		if l.missed > 0 && l.offer(Event{Time: e.Time, Kind: EventMissed, Count: l.missed}) {
			l.missed = 0
		}
		if l.missed > 0 || !l.offer(e) {
			l.missed++
		}
	}
}

func (l *listener) offer(e Event) bool {
	select {
	case l.events <- e:
		return true
	default:
		return false
	}
}

// listen returns the events published from now until stop is called.
func (f *Feed) listen() (events <-chan Event, stop func()) {
	l := &listener{events: make(chan Event, listenerBacklog)}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.listeners == nil {
		f.listeners = map[*listener]struct{}{}
	}
	f.listeners[l] = struct{}{}
	return l.events, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.listeners, l)
	}
}

// gather returns an event and, if it is a refusal, those that follow it until the deadline or one of
// another kind. Refusals that differ only in time become one, so that a burst does not fill the screen.
func gather(next Event, events <-chan Event, deadline <-chan time.Time) (gathered []Event) {
	places := map[Event]int{}
	for next.Kind == dataplane.EventRefusal {
		like := next
		like.Time, like.Count = time.Time{}, 0
		if place, seen := places[like]; seen {
			gathered[place].Count += next.Count
		} else {
			places[like], gathered = len(gathered), append(gathered, next)
		}
		select {
		case next = <-events:
		case <-deadline:
			return gathered
		}
	}
	return append(gathered, next)
}

func (f *Feed) mostRefused(now time.Time) []RefusedCaller {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.refused.ranking(now)
}
