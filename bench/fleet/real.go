package fleet

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/meshd/meshd/bench/sheet"
	"github.com/meshd/meshd/internal/lab/fleetlab"
)

const (
	realHosts = 5

	// Together they offer nearly twice the limit. An even split would admit 60% of it.
	modestRate = fleetlab.Limit / 10
	busyRate   = 15 * modestRate
)

func measureRealAgents(ctx context.Context, s *sheet.Sheet) ([]sheet.Figure, error) {
	fleet, err := fleetlab.Start(ctx, s.Binary, realHosts)
	if err != nil {
		return nil, err
	}
	defer fleet.Close()

	if _, err := shiftTo(ctx, fleet, 0); err != nil {
		return nil, err
	}
	time.Sleep(time.Second) // spends the burst that a full bucket allows
	rate := fleet.Rate(window(s))

	shifts := sheet.Pick(s, 4, 1)
	var slowest time.Duration
	start, before := time.Now(), fleet.Admitted()
	for i := range shifts {
		took, err := shiftTo(ctx, fleet, (i+1)%realHosts)
		if err != nil {
			return nil, err
		}
		slowest = max(slowest, took)
		time.Sleep(time.Second)
	}
	shifting := float64(fleet.Admitted()-before) / time.Since(start).Seconds()

	return []sheet.Figure{
		accuracy(s, realHosts, rate, fleetlab.Limit),
		sheet.Figure{
			Name: "settling", Value: slowest.Seconds(), Unit: "s",
			Note: fmt.Sprint("after the busy host changes; the slowest of ", shifts),
		}.AtMost(1),
		{Name: "admitted-while-shifting", Value: shifting, Unit: "/s", Note: "across those changes"},
	}, nil
}

// shiftTo makes one host the busy one, and returns how long it takes until every host's share is
// within the tolerance of its fair one.
func shiftTo(ctx context.Context, fleet *fleetlab.Fleet, busy int) (time.Duration, error) {
	rates := slices.Repeat([]int64{modestRate}, realHosts)
	fair := slices.Repeat([]float64{float64(modestRate) / fleetlab.Limit}, realHosts)
	rates[busy], fair[busy] = busyRate, 1-(realHosts-1)*fair[0]

	start := time.Now()
	fleet.Offer(rates...)
	for settled := false; !settled; {
		time.Sleep(20 * time.Millisecond)
		settled = true
		for i, h := range fleet.Hosts {
			share, err := h.Share(ctx)
			if err != nil {
				return 0, fmt.Errorf("wait for the shares to settle: %w", err)
			}
			settled = settled && math.Abs(share-fair[i]) <= tolerance
		}
	}
	return time.Since(start), nil
}
