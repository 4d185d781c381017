package report

import (
	"time"

	"github.com/meshd/meshd/internal/dataplane"
)

// Quantile estimates the duration within which the share q of calls ended, taking the calls in a
// cell to be evenly spread. It returns 0 if there were none.
func Quantile(h *dataplane.Histogram, q float64) time.Duration {
	var total uint64
	for _, n := range h.Counts {
		total += n
	}
	if total == 0 {
		return 0
	}
	rank := q * float64(total)
	var lower time.Duration
	for i, n := range h.Counts[:len(h.Counts)-1] {
		upper := dataplane.DurationBound(i)
		if n > 0 && rank <= float64(n) {
			return lower + time.Duration(float64(upper-lower)*rank/float64(n))
		}
		rank -= float64(n)
		lower = upper
	}
	return lower
}
