package sheet

import (
	"context"
	"math"
	"slices"
	"time"
)

// Sample is a kind of value that has percentiles.
type Sample interface{ ~float64 | ~int64 }

// Percentile returns the least sample that p percent of all are at or below. There must be one.
func Percentile[T Sample](samples []T, p float64) T {
	rank := int(math.Ceil(p * float64(len(samples)) / 100))
	return slices.Sorted(slices.Values(samples))[max(rank, 1)-1]
}

// Median is the 50th percentile.
func Median[T Sample](samples []T) T { return Percentile(samples, 50) }

// Micros returns a duration in microseconds.
func Micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// Millis returns a duration in milliseconds.
func Millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// Interleave takes one sample from each subject in turn, for several rounds, so that a change in the
// machine's speed falls on all alike. Each round starts one subject later. It returns each one's samples.
func Interleave[T any](ctx context.Context, rounds int, subjects ...func() (T, error)) ([][]T, error) {
	samples := make([][]T, len(subjects))
	for round := range rounds {
		for turn := range subjects {
			if err := ctx.Err(); err != nil {
				return nil, err
			}
			i := (round + turn) % len(subjects)
			sample, err := subjects[i]()
			if err != nil {
				return nil, err
			}
			samples[i] = append(samples[i], sample)
		}
	}
	return samples, nil
}

// Over returns the median of what each sample exceeds the base's sample of the same round by.
func Over[T Sample](samples, base []T) T {
	excess := make([]T, len(samples))
	for i := range samples {
		excess[i] = samples[i] - base[i]
	}
	return Median(excess)
}
