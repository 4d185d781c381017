package report_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/dataplane"
	"github.com/meshd/meshd/internal/report"
)

func TestQuantileLiesInTheCellOfTheTrueOne(t *testing.T) {
	cellOf := func(d time.Duration) (cell int) {
		for d > dataplane.DurationBound(cell) {
			cell++
		}
		return cell
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var h dataplane.Histogram
		calls := make([]time.Duration, 1+random.IntN(300))
		for i := range calls {
			calls[i] = 1 + time.Duration(random.Int64N(1<<(10+random.IntN(25))))
			h.Counts[cellOf(calls[i])]++
		}
		slices.Sort(calls)
		for _, q := range []float64{0.5, 0.99} {
			exact := calls[int(math.Ceil(q*float64(len(calls))))-1]
			if got := report.Quantile(&h, q); cellOf(got) != cellOf(exact) {
				t.Fatalf("quantile %v of %d calls is %v, estimated as %v", q, len(calls), exact, got)
			}
		}
	}
}

func TestQuantileAtTheEnds(t *testing.T) {
	var h dataplane.Histogram
	if got := report.Quantile(&h, 0.5); got != 0 {
		t.Errorf("with no calls: %v", got)
	}
	last := len(h.Counts) - 1
	h.Counts[last] = 3
	if got, want := report.Quantile(&h, 0.5), dataplane.DurationBound(last-1); got != want {
		t.Errorf("in the unbounded cell: %v, want its lower bound %v", got, want)
	}
}
