// Package agent measures the real binary: how long its commands take, and what the daemon uses.
package agent

import (
	"context"
	"fmt"
	"slices"

	"github.com/meshd/meshd/bench/sheet"
	"github.com/meshd/meshd/pkg/policy"
)

// Suites holds the one suite.
var Suites = []sheet.Suite{{Name: "agent", Run: run}}

// trial is some measures of a scenario, and of one a tenth of its size if that is given.
type trial struct {
	title, name string
	scenarios   []scenario
	measures    []measure
	targets     map[string]float64 // by measure
}

func trials(s *sheet.Sheet) []trial {
	const (
		rules   = "The agent, by rules of all kinds"
		limits  = "The agent, by limits"
		tenfold = "The agent with ten times the state"
	)
	all := []measure{memory, resident, idle, status, scrape, check, reloadOne, reloadAll, handOver, start}
	brief := []measure{memory, status, scrape, check, reloadOne, start}
	loaded := []measure{memory, status, scrape, reloadOne, handOver}
	both := func(of func(int) scenario, n int) []scenario {
		n = sheet.Pick(s, n, n/10)
		return []scenario{of(n), of(n / 10)}
	}
	return []trial{
		{limits, "limits/1", []scenario{limitsOnly(1)}, []measure{memory, resident, idle},
			map[string]float64{memory.name: 30, idle.name: 0.5}},
		{limits, "limits/1000", []scenario{limitsOnly(1000)}, []measure{memory, resident, idle},
			map[string]float64{memory.name: 60, idle.name: 0.5}},
		{rules, "rules/10", []scenario{mixedRules(10)}, brief, nil},
		{rules, "rules/1000", []scenario{mixedRules(1000)}, all,
			map[string]float64{idle.name: 0.5, start.name: 1000, reloadOne.name: 100, reloadAll.name: 100, scrape.name: 50}},
		{rules, "rules/4096", []scenario{mixedRules(policy.MaxRules)}, brief, nil},
		{tenfold, "endpoints", both(endpoints, 10_000), slices.Insert(slices.Clone(loaded), 1, idle),
			map[string]float64{idle.name: 0.5}},
		{tenfold, "keys", both(keys, 500_000), loaded, nil},
		{tenfold, "connections", both(connections, 9000), loaded, nil}, // two descriptors each
	}
}

func run(ctx context.Context, s *sheet.Sheet) error {
	for _, t := range trials(s) {
		if len(t.scenarios) > 1 {
			t.name = fmt.Sprint(t.name, "/", t.scenarios[0].count)
		}
		t.measures = slices.DeleteFunc(slices.Clone(t.measures), func(m measure) bool { return !s.Wants(t.cell(m)) })
		if len(t.measures) == 0 {
			continue
		}
		if err := t.run(ctx, s); err != nil {
			return fmt.Errorf("%s: %w", t.name, err)
		}
	}
	return measureRefusals(ctx, s)
}

func (t trial) cell(m measure) string { return "agent/" + t.name + "/" + m.name }

func (t trial) run(ctx context.Context, s *sheet.Sheet) error {
	hosts := make([]host, len(t.scenarios))
	for i := range hosts {
		defer hosts[i].close()
		if err := hosts[i].open(s, t.scenarios[i]); err != nil {
			return err
		}
		if err := hosts[i].bringUp(ctx); err != nil {
			return err
		}
	}
	for _, m := range t.measures {
		var turns []func() (float64, error)
		for i := range hosts {
			turns = append(turns, func() (float64, error) { return m.take(ctx, &hosts[i]) })
		}
		samples, err := sheet.Interleave(ctx, sheet.Pick(s, m.rounds, 1), turns...)
		if err != nil {
			return fmt.Errorf("%s: %w", m.name, err)
		}
		f := sheet.Figure{Name: t.cell(m), Value: sheet.Median(samples[0]), Unit: m.unit, Note: hosts[0].takeNote()}
		if len(hosts) > 1 {
			f.Peers = []sheet.Peer{{Name: "a tenth of it", Value: sheet.Median(samples[1])}}
			f = f.AtMostTimes(10)
		}
		if most, ok := t.targets[m.name]; ok {
			f = f.AtMost(most)
		}
		s.Table(t.title).Add(f)
	}
	// Last, since a scrape swells the heap.
	for i := range hosts {
		if err := hosts[i].verify(ctx); err != nil {
			return err
		}
	}
	return nil
}
