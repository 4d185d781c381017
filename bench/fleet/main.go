// Command fleet measures how closely a fleet keeps to a shared limit, and prints a Markdown table.
// It needs root and redis-server.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math"
	"os"
	"time"

	"github.com/meshd/meshd/internal/lab"
)

const (
	window    = 5 * time.Second // over which an admitted rate is measured
	tolerance = 0.05            // of the limit
)

// row is one line of the table.
type row struct{ what, measured, target string }

func main() {
	binary := flag.String("meshd", cmp.Or(os.Getenv("MESHD_BINARY"), "bin/meshd"), "the meshd `binary` to measure")
	agents := flag.Int("agents", 1000, "how many agents to simulate")
	flag.Parse()
	if err := run(*binary, *agents); err != nil {
		fmt.Fprintln(os.Stderr, "fleet:", err)
		os.Exit(1)
	}
}

func run(binary string, agents int) error {
	if agents < 10 || agents > 5000 {
		return fmt.Errorf("cannot simulate %d agents; give 10 to 5000", agents)
	}
	if err := lab.Isolate(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()

	few, err := measureRealAgents(ctx, binary)
	if err != nil {
		return fmt.Errorf("real agents: %w", err)
	}
	many, err := measureSimulatedAgents(ctx, agents)
	if err != nil {
		return fmt.Errorf("simulated agents: %w", err)
	}
	fmt.Println("| Fleet | Measured | Target |\n|---|---|---|")
	for _, r := range append(few, many...) {
		fmt.Printf("| %s | %s | %s |\n", r.what, r.measured, r.target)
	}
	return nil
}

func accuracy(what string, rate, limit float64) row {
	deviation := rate/limit - 1
	return row{
		what:     fmt.Sprintf("%s, demand skewed 15:1: admitted over %v", what, window),
		measured: fmt.Sprintf("%.0f/s of %.0f/s (%+.1f%%)", rate, limit, 100*deviation),
		target:   judge("within 5%", math.Abs(deviation) <= tolerance),
	}
}

func judge(target string, met bool) string {
	if met {
		return target + ": met"
	}
	return target + ": **missed**"
}
