// Package packet measures what a packet costs: by BPF_PROG_TEST_RUN beside the textbook token bucket,
// and on a flooded veth beside nftables and iptables.
package packet

import (
	"context"
	"fmt"
	"time"

	"github.com/meshd/meshd/bench/sheet"
)

// Headline is the title of the table that compares meshd with the textbook program.
const Headline = "A packet in XDP, beside the textbook token bucket"

// Suites are the headline comparison, the whole matrix, and the flood.
var Suites = []sheet.Suite{
	{Name: "textbook", Run: timed(40*time.Millisecond, 11, section{Headline, textbookCells})},
	{Name: "matrix", Run: timed(10*time.Millisecond, 5,
		section{"Each algorithm and unit, on one key", limitCells},
		section{"Packets that no rule names", unmatchedCells},
		section{"Many rules, refusing", ruleCells},
		section{"Many keys, in XDP", keyCells},
		section{"Two CPUs on one key: the time on each", cpuCells},
		section{"A limit that a fleet shares", clusterCells},
	)},
	{Name: "flood", Run: measureFloods},
}

// section is one table of a sheet.
type section struct {
	title string
	cells func() []cell
}

// cell is one figure: meshd under some traffic, and what it is compared with.
type cell struct {
	name  string
	meshd subject
	peers []subject
	judge func(sheet.Figure) sheet.Figure // nil without a target
}

// timed returns a suite that gives each subject so many turns, of about this length each.
func timed(turn time.Duration, rounds int, sections ...section) func(context.Context, *sheet.Sheet) error {
	return func(ctx context.Context, s *sheet.Sheet) error {
		r := &rig{turn: sheet.Pick(s, turn, time.Millisecond), rounds: sheet.Pick(s, rounds, 1), planes: planes{}}
		defer r.planes.keepOnly(nil)
		for _, section := range sections {
			for _, c := range section.cells() {
				if !s.Wants(c.name) {
					continue
				}
				figure, err := r.measure(ctx, c)
				if err != nil {
					return fmt.Errorf("%s: %w", c.name, err)
				}
				s.Table(section.title).Add(figure)
			}
		}
		return nil
	}
}
