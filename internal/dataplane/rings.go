package dataplane

import (
	"context"
	"errors"
	"os"
	"runtime"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sync/errgroup"

	"github.com/meshd/meshd/gen"
)

var timeoutNames = map[gen.MeshdEventKind]string{
	gen.MeshdEventKindEVENT_CONNECT_TIMEOUT:  "connect",
	gen.MeshdEventKindEVENT_RESPONSE_TIMEOUT: "response",
	gen.MeshdEventKindEVENT_IDLE_TIMEOUT:     "idle",
}

// mostErrandRunners bounds the CPUs that a crowd of timeouts may take.
const mostErrandRunners = 4

// follow passes each of a ring's records to take, from so many goroutines, until ctx ends. No reload
// replaces a ring.
func follow[R any](ctx context.Context, p *Plane, takers int, which func(*tables) *ebpf.Map, take func(*R) error) error {
	var ring *ebpf.Map
	err := p.use(func(t *tables) (err error) {
		ring, err = which(t).Clone()
		return err
	})
	if err != nil {
		return err
	}
	defer ring.Close()
	reader, err := ringbuf.NewReader(ring)
	if err != nil {
		return err
	}
	defer reader.Close()
	group, running := errgroup.WithContext(ctx)
	context.AfterFunc(running, func() { reader.Close() })
	for range takers {
		group.Go(func() (err error) {
			var raw ringbuf.Record
			for record := new(R); err == nil; {
				if err = reader.ReadInto(&raw); err == nil {
					copy(bytesOf(record), raw.RawSample)
					err = take(record)
				}
			}
			return err
		})
	}
	if err = group.Wait(); ctx.Err() != nil && errors.Is(err, os.ErrClosed) {
		return nil
	}
	return err
}

// Nudges names each endpoint whose breaker may have to change, until ctx ends. Some may be lost.
func (p *Plane) Nudges(ctx context.Context, nudge func(EndpointID)) error {
	return follow(ctx, p, 1, func(t *tables) *ebpf.Map { return t.MeshdNudges }, func(key *gen.MeshdEndpointKey) error {
		if id, ok := p.roster.Load().idOf(*key); ok {
			nudge(id)
		}
		return nil
	})
}

// Events passes on the kernel's samples, until ctx ends.
func (p *Plane) Events(ctx context.Context, observe func(Event)) error {
	return follow(ctx, p, 1, func(t *tables) *ebpf.Map { return t.MeshdEvents }, func(raw *gen.MeshdEvent) error {
		rule := p.roster.Load().byID[raw.RuleId]
		if rule == nil {
			return nil
		}
		event := Event{
			Kind: EventTimeout, Rule: rule.name, Reason: timeoutNames[raw.Kind], Shadow: raw.Shadow, Weight: raw.Weight,
			Caller:   addrPort(raw.Flow.Source, raw.Flow.SourcePort),
			Endpoint: addrPort(raw.Flow.Destination, raw.Flow.DestinationPort),
		}
		switch raw.Kind {
		case gen.MeshdEventKindEVENT_REFUSAL:
			event.Kind, event.Reason = EventRefusal, string(Reasons[raw.Reason])
		case gen.MeshdEventKindEVENT_UNFRAMED:
			event.Kind, event.Reason = EventUnframed, string(ReasonMalformed)
		}
		observe(event)
		return nil
	})
}

// Errands has send write to the wire each frame that the kernel's timers ask for, until ctx ends.
// A timer asks again for one that is lost.
func (p *Plane) Errands(ctx context.Context, send func(frame []byte) error) error {
	// A write also delivers its reset, which is most of the work.
	runners := min(runtime.GOMAXPROCS(0), mostErrandRunners)
	return follow(ctx, p, runners, func(t *tables) *ebpf.Map { return t.MeshdErrands }, func(errand *gen.MeshdErrand) error {
		return send(bytesOf(errand))
	})
}
