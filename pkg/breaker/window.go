package breaker

import "time"

// Cells is the number of steps in which a window slides. Observing once in each step keeps every
// call in its own cell or the next.
const Cells = 10

type tally struct {
	calls, failures, slow uint64
}

func (t *tally) add(u tally) {
	t.calls += u.calls
	t.failures += u.failures
	t.slow += u.slow
}

// window is a ring of cells, laid out from the time of its first call.
type window struct {
	cells  [Cells]tally
	origin time.Time
	newest int64 // in cells since origin
}

// add slides the window up to now and counts t there. A time that steps back slides nothing.
func (w *window) add(now time.Time, length time.Duration, t tally) {
	if w.origin.IsZero() {
		w.origin = now
	}
	current := max(w.newest, int64(now.Sub(w.origin)/max(length/Cells, 1)))
	for i := range min(current-w.newest, Cells) {
		w.cells[(current-i)%Cells] = tally{}
	}
	w.newest = current
	w.cells[current%Cells].add(t)
}

func (w *window) sum() tally {
	var total tally
	for _, cell := range w.cells {
		total.add(cell)
	}
	return total
}
