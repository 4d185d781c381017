package packet

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/cilium/ebpf"

	"github.com/meshd/meshd/bench/sheet"
	"github.com/meshd/meshd/gen/baseline"
)

// subject is a limiter under some traffic.
type subject struct {
	name    string
	config  string // meshd's; empty for the textbook program
	traffic traffic
	outcome outcome
}

func (s subject) planeKey() planeKey { return planeKey{s.config, s.traffic.hook} }

// textbook returns the textbook program in the subject's place.
func (s subject) textbook() subject {
	return subject{name: "textbook", traffic: s.traffic, outcome: s.outcome}
}

// rig times cells by BPF_PROG_TEST_RUN.
type rig struct {
	turn   time.Duration
	rounds int
	planes planes
}

// measure gives turns to meshd, its peers and the driver alone, and takes the driver's time off the others'.
func (r *rig) measure(ctx context.Context, c cell) (f sheet.Figure, err error) {
	subjects := append([]subject{c.meshd}, c.peers...)
	r.planes.keepOnly(subjects)
	probes := make([]probe, len(subjects)+1)
	turns := make([]func() (float64, error), len(probes))
	for i := range probes {
		p := &probes[i]
		defer p.close()
		if i < len(subjects) {
			err = p.open(subjects[i], r.planes)
		} else {
			err = p.openEmpty(c.meshd.traffic)
		}
		if err != nil {
			return f, err
		}
		if err := p.warmUp(r.turn); err != nil {
			return f, err
		}
		turns[i] = p.takeTurn
	}
	times, err := sheet.Interleave(ctx, r.rounds, turns...)
	if err != nil {
		return f, err
	}

	var shares []string
	for i, s := range subjects {
		v, err := probes[i].check(s.outcome)
		if err != nil {
			return f, fmt.Errorf("%s: %w", cmp.Or(s.name, "meshd"), err)
		}
		if s.outcome == metered {
			shares = append(shares, fmt.Sprintf("%.0f%%", v.percentAdmitted()))
		}
		cost := sheet.Over(times[i], times[len(subjects)])
		if i == 0 {
			f = sheet.Figure{Name: c.name, Value: cost, Unit: "ns"}
		} else {
			f.Peers = append(f.Peers, sheet.Peer{Name: s.name, Value: cost})
		}
	}
	if shares != nil {
		f.Note = "admitted: " + strings.Join(shares, ", ")
	}
	if c.judge != nil {
		f = c.judge(f)
	}
	return f, nil
}

// probe is a subject behind a driver of its own.
type probe struct {
	driver   *driver
	owned    []io.Closer
	verdicts func() (verdicts, error)
	prepare  func() // for each run

	packets int // in a turn, on each CPU
	sent    offer
	began   time.Time
	before  verdicts
}

func (p *probe) openEmpty(t traffic) (err error) {
	if p.driver, err = newDriver(t); err != nil {
		return err
	}
	p.owned = append(p.owned, p.driver)
	p.sent.flows, p.prepare = t.flows, func() {}
	p.verdicts = func() (verdicts, error) { return verdicts{}, nil }
	return p.aimAt(p.driver.empty)
}

func (p *probe) open(s subject, ps planes) error {
	if err := p.openEmpty(s.traffic); err != nil {
		return err
	}
	if s.config == "" {
		return p.openTextbook(s.outcome)
	}
	plane, err := ps.get(s.planeKey())
	if err != nil {
		return err
	}
	p.verdicts, p.prepare = plane.verdicts, plane.Heartbeat
	return p.aimAt(plane.program(s.traffic.hook))
}

func (p *probe) openTextbook(o outcome) error {
	textbook, err := loadTextbook()
	if err != nil {
		return err
	}
	p.owned = append(p.owned, textbook)
	p.verdicts = func() (verdicts, error) { return textbookVerdicts(textbook) }
	return cmp.Or(textbook.Limits.Put(uint32(servicePort), textbookLimit(o)), p.aimAt(textbook.Textbook))
}

func textbookVerdicts(o *baseline.TextbookObjects) (v verdicts, err error) {
	const xdpDrop, xdpPass uint32 = 1, 2
	var drops, passes []uint64
	if err := cmp.Or(o.Verdicts.Lookup(xdpDrop, &drops), o.Verdicts.Lookup(xdpPass, &passes)); err != nil {
		return v, fmt.Errorf("read the verdicts: %w", err)
	}
	for cpu := range drops {
		v.admitted, v.refused = v.admitted+passes[cpu], v.refused+drops[cpu]
	}
	return v, nil
}

func (p *probe) aimAt(program *ebpf.Program) error {
	if err := p.driver.slot.Put(uint32(0), program); err != nil {
		return fmt.Errorf("put %v behind the driver: %w", program, err)
	}
	return nil
}

// warmUp lets the subject meet nearly every flow, or fill its table, and finds how many packets make a turn.
// Many flows get longer turns, because each turn begins with the caches full of another subject's.
func (p *probe) warmUp(turn time.Duration) error {
	p.prepare()
	flows := int(p.sent.flows)
	ns, err := p.driver.run(min(max(8*flows, 20_000), 1<<20))
	if err != nil {
		return err
	}
	p.packets, p.began = max(int(float64(turn)/max(ns, 1)), min(64*flows, 1<<18)), time.Now()
	p.before, err = p.verdicts()
	return err
}

func (p *probe) takeTurn() (float64, error) {
	p.prepare()
	ns, err := p.driver.run(p.packets)
	p.sent.packets += uint64(p.packets * p.driver.cpus)
	p.sent.span = time.Since(p.began)
	return ns, err
}

// check returns the verdicts on the packets of all turns.
func (p *probe) check(o outcome) (verdicts, error) {
	after, err := p.verdicts()
	if err != nil {
		return after, err
	}
	v := after.since(p.before)
	return v, o.check(v, p.sent)
}

func (p *probe) close() {
	for _, c := range p.owned {
		c.Close()
	}
}
