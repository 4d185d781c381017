package packet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/meshd/meshd/bench/sheet"
	"github.com/meshd/meshd/internal/lab"
)

// A turn is short, so that a limiter and its base are timed under the same conditions.
const floodTurn = 8192

// target is the far end of a veth, where a limiter or its base drops every packet.
type target struct {
	*lab.Pair
	limited bool
	binary  string

	owned    []io.Closer
	verdicts func() (verdicts, error) // admitted counts what the limit let on to the drop
	injector *lab.Injector
	frames   [][]byte
	sent     offer
}

func measureFloods(ctx context.Context, s *sheet.Sheet) error {
	for _, flows := range []uint32{1, 1024, 65536} {
		name := fmt.Sprint("flood/", flows)
		if !s.Wants(name) {
			continue
		}
		if err := errors.Join(sheet.Need("nft", "nftables"), sheet.Need("iptables", "iptables")); err != nil {
			return err
		}
		f, err := measureFlood(ctx, s, flows)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		f.Name = name
		s.Table("A flood on a veth, by flows: what a limit for each adds to dropping all at the same hook").Add(f.AtMostTimes(0.5))
	}
	return nil
}

func measureFlood(ctx context.Context, s *sheet.Sheet, flows uint32) (f sheet.Figure, err error) {
	var targets []*target // each limiter's, and then its base's
	var turns []func() (float64, error)
	for _, l := range limiters {
		for _, limited := range []bool{true, false} {
			t := &target{limited: limited, binary: s.Binary}
			defer t.close()
			if err := t.open(ctx, l, flows); err != nil {
				return f, fmt.Errorf("set up %s: %w", l.name, err)
			}
			targets, turns = append(targets, t), append(turns, func() (float64, error) { return t.takeTurn(ctx) })
		}
	}
	began := time.Now()
	warmUp := 1 + int(flows)/floodTurn // in which each flow gets its entry
	times, err := sheet.Interleave(ctx, warmUp+sheet.Pick(s, 60, 2), turns...)
	if err != nil {
		return f, err
	}
	span := time.Since(began)

	var bases, shares []string
	for i, l := range limiters {
		limited, base := times[2*i][warmUp:], times[2*i+1][warmUp:]
		v, limitedErr := targets[2*i].check(metered, span)
		_, baseErr := targets[2*i+1].check(admitted, span)
		if err := cmp.Or(limitedErr, baseErr); err != nil {
			return f, fmt.Errorf("%s: %w", l.name, err)
		}
		f.Peers = append(f.Peers, sheet.Peer{Name: l.name, Value: sheet.Over(limited, base)})
		bases = append(bases, fmt.Sprintf("%.0f", sheet.Median(base)))
		shares = append(shares, fmt.Sprintf("%.0f%%", v.percentAdmitted()))
	}
	f.Value, f.Peers, f.Unit = f.Peers[0].Value, f.Peers[1:], "ns"
	f.Note = fmt.Sprintf("over %s ns; admitted: %s", strings.Join(bases, ", "), strings.Join(shares, ", "))
	return f, nil
}

func (t *target) open(ctx context.Context, l limiter, flows uint32) (err error) {
	if t.Pair, err = lab.NewPair(lab.Veth); err != nil {
		return err
	}
	t.owned = append(t.owned, t.Pair)
	if t.injector, err = t.Client.NewInjector(lab.Device); err != nil {
		return err
	}
	t.owned = append(t.owned, t.injector)
	device, err := t.Server.Link(lab.Device)
	if err != nil {
		return err
	}
	t.sent.flows = flows
	for _, n := range rand.Perm(max(int(flows), floodTurn)) {
		frame, err := callers(tc, ipv4, flows).frame(uint32(n)%flows, device.Attrs().HardwareAddr)
		if err != nil {
			return err
		}
		t.frames = append(t.frames, frame)
	}
	return l.install(ctx, t)
}

// takeTurn returns the nanoseconds for one packet. A veth delivers in the sender's system call, so
// that includes the far end's work.
func (t *target) takeTurn(ctx context.Context) (float64, error) {
	frames := t.frames[t.sent.packets%uint64(len(t.frames)):][:floodTurn]
	began := time.Now()
	sent, err := t.injector.Flood(ctx, frames, len(frames))
	t.sent.packets += uint64(sent)
	return float64(time.Since(began)) / floodTurn, err
}

func (t *target) check(o outcome, span time.Duration) (verdicts, error) {
	v, err := t.verdicts()
	if err != nil {
		return v, err
	}
	t.sent.span = span
	return v, o.check(v, t.sent)
}

func (t *target) close() {
	for _, c := range slices.Backward(t.owned) {
		c.Close()
	}
}
