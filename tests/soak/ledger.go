package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

const (
	// meterCell is the grain of the spans over which a limit is checked.
	meterCell = 250 * time.Millisecond
	// kernelTick is the most by which the kernel's coarse clock lags.
	kernelTick = 10 * time.Millisecond
)

// meter checks a limit over every span of whole cells. It counts only what was both sent and received
// within a span, and so was surely admitted in it. No delay can therefore look like an excess.
type meter struct {
	allowance func(time.Duration) float64
	bySent    []float64 // what has arrived so far, by the cell in which it was sent
	cell      int       // of the latest arrival
	peak      float64   // the largest part of an allowance that was used
	peakWas   string
}

func (m *meter) add(sent, arrived time.Duration, amount int) {
	if cell := int(arrived / meterCell); cell > m.cell {
		m.closeCell()
		m.cell = cell
	}
	for len(m.bySent) <= m.cell {
		m.bySent = append(m.bySent, 0)
	}
	m.bySent[sent/meterCell] += float64(amount)
}

// closeCell checks the spans that end with the cell of the latest arrival.
func (m *meter) closeCell() {
	var sum float64
	for first, amount := range slices.Backward(m.bySent) {
		sum += amount
		span := time.Duration(m.cell-first+1) * meterCell
		if allowed := m.allowance(span + kernelTick); sum/allowed > m.peak {
			m.peak = sum / allowed
			m.peakWas = fmt.Sprintf("%.0f of %.0f in the %s from %s on", sum, allowed, span, time.Duration(first)*meterCell)
		}
	}
}

// occupancy collects spans in each of which a bulkhead's slot was surely held.
type occupancy []step

type step struct {
	at     time.Duration
	change int
}

func (o *occupancy) add(from, to time.Duration) {
	if from < to {
		*o = append(*o, step{from, 1}, step{to, -1})
	}
}

// peak returns the most spans that overlap, and when they first did.
func (o occupancy) peak() (most int, at time.Duration) {
	slices.SortFunc(o, func(a, b step) int { return cmp.Or(cmp.Compare(a.at, b.at), a.change-b.change) })
	held := 0
	for _, s := range o {
		if held += s.change; held > most {
			most, at = held, s.at
		}
	}
	return most, at
}

// ledger is what a service's callers and its endpoint saw.
type ledger struct {
	meter                 meter
	connections, requests occupancy

	calls, served, verified int
	corrupted               int
	firstCorruption         error
	lastServed, longestGap  time.Duration
}

// books guards a ledger.
type books struct {
	mu sync.Mutex
	ledger
}

func (b *books) update(change func(*ledger)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change(&b.ledger)
}

// received notes the result of reading a message.
func (b *books) received(m message, err error) {
	b.update(func(l *ledger) {
		if err == nil {
			l.verified += len(m.payload)
		} else if errors.Is(err, errCorrupt) {
			l.corrupted++
			l.firstCorruption = cmp.Or(l.firstCorruption, fmt.Errorf("at %s: %w", now().Round(time.Millisecond), err))
		}
	})
}

func (l *ledger) serve() {
	at := now()
	l.served++
	l.lastServed, l.longestGap = at, max(l.longestGap, at-l.lastServed)
}
