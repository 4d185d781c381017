// Package fleet measures how closely a fleet keeps to a shared limit.
package fleet

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/meshd/meshd/bench/sheet"
)

// Suites holds the one suite.
var Suites = []sheet.Suite{{Name: "fleet", Run: run}}

const tolerance = 0.05 // of the limit

func run(ctx context.Context, s *sheet.Sheet) error {
	for _, c := range []struct {
		name    string
		measure func(context.Context, *sheet.Sheet) ([]sheet.Figure, error)
	}{{"fleet/real", measureRealAgents}, {"fleet/simulated", measureSimulatedAgents}} {
		if !s.Wants(c.name) {
			continue
		}
		if err := sheet.Need("redis-server", "redis-server"); err != nil {
			return err
		}
		figures, err := c.measure(ctx, s)
		if err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
		for _, f := range figures {
			f.Name = c.name + "/" + f.Name
			s.Table("A fleet that shares a limit, with demand skewed 15 to 1").Add(f)
		}
	}
	return nil
}

// window returns the time over which an admitted rate is measured.
func window(s *sheet.Sheet) time.Duration { return sheet.Pick(s, 5*time.Second, time.Second) }

func accuracy(s *sheet.Sheet, agents int, rate, limit float64) sheet.Figure {
	deviation := rate/limit - 1
	return sheet.Figure{
		Name: "admitted", Value: rate, Unit: "/s",
		Note: fmt.Sprintf("%+.1f%%; %d agents, over %v", 100*deviation, agents, window(s)),
	}.Judged("within 5% of "+sheet.Quantity(limit, "/s"), math.Abs(deviation) <= tolerance)
}
