package agent

import (
	"context"
	"log/slog"
	"net/netip"
	"time"

	"github.com/meshd/meshd/internal/dataplane"
	"github.com/meshd/meshd/internal/report"
	"github.com/meshd/meshd/pkg/breaker"
)

const (
	// newsBacklog is how many transitions may wait to be logged. Beyond it they are only counted.
	newsBacklog = 1024
	// troubleEvery spaces out the logging of errors that every nudge could repeat.
	troubleEvery = 10 * time.Second
)

type transition struct {
	id       dataplane.EndpointID
	from, to report.State
	cause    breaker.Cause
}

// announce needs mu. It never waits, so a stalled log cannot hold up a verdict.
func (b *breakers) announce(r *trackedRule, t transition) {
	if r.forced != "" && t.id.Addr.IsValid() {
		return // hidden beneath the verdict on the whole rule
	}
	switch t.to {
	case t.from:
	case report.Closed:
		r.entered.Closed++
	case report.Open:
		r.entered.Open++
	case report.HalfOpen:
		r.entered.HalfOpen++
	}
	select {
	case b.news <- t:
	default:
	}
}

// complain passes on an error that the next poll will try to get past.
func (b *breakers) complain(err error) {
	if err == nil {
		return
	}
	select {
	case b.trouble <- err:
	default:
	}
}

// announceBreakers tells the log and the event feed what the breakers did, until ctx ends.
func (a *agent) announceBreakers(ctx context.Context) {
	var complained time.Time
	for {
		select {
		case t := <-a.breakers.news:
			a.feed.Transition(t.id, t.from, t.to, string(t.cause))
			level := slog.LevelInfo
			if t.to == report.Open {
				level = slog.LevelWarn
			}
			a.Log.Log(ctx, level, "breaker changed", "rule", t.id.Rule, "endpoint", endpointName(t.id.Addr),
				"from", t.from, "to", t.to, "cause", t.cause)
		case err := <-a.breakers.trouble:
			if time.Since(complained) >= troubleEvery {
				complained = time.Now()
				a.Log.Error("cannot drive a breaker", "error", err)
			}
		case <-ctx.Done():
			return
		}
	}
}

func endpointName(addr netip.AddrPort) string {
	if !addr.IsValid() {
		return "all"
	}
	return addr.String()
}
