package matcher

import (
	"fmt"
	"math/bits"
	"slices"
)

const portCount = 1 << 16

func (w *writer) fillPorts(class trafficClass, claims []claim) error {
	if len(claims) == 0 {
		return nil
	}
	cuts := make([]int, 0, 2*len(claims))
	for _, c := range claims {
		cuts = append(cuts, int(c.First), int(c.Last)+1)
	}
	slices.Sort(cuts)
	return w.fillBetween(class, slices.Compact(cuts), claims, noRule)
}

// fillBetween fills the ports from the first cut up to the last. A claim is merged in as soon as it
// covers them all, so a wide range is merged a few times, not once for each rule that it overlaps.
// It reorders the claims.
func (w *writer) fillBetween(class trafficClass, cuts []int, claims []claim, inherited diagram) error {
	first, last := cuts[0], cuts[len(cuts)-1]-1
	covering, partial := append(make([]diagram, 0, 8), inherited), 0
	for i, c := range claims {
		switch {
		case int(c.First) <= first && last <= int(c.Last):
			covering = append(covering, c.flows)
		case int(c.First) <= last && first <= int(c.Last):
			claims[i], claims[partial] = claims[partial], c
			partial++
		}
	}
	// Sorted, equal lists look equal to merge however they came about.
	slices.Sort(covering)
	flows := w.diagrams.merge(covering)
	if partial > 0 && !w.exhausted() {
		middle := len(cuts) / 2
		if err := w.fillBetween(class, cuts[:middle+1], claims[:partial], flows); err != nil {
			return err
		}
		return w.fillBetween(class, cuts[middle:], claims[:partial], flows)
	}
	edge := w.edge(flows)
	if w.exhausted() {
		return fmt.Errorf("%s, at port %d: %w", class, first, ErrTooComplex)
	}
	if edge != 0 {
		table := w.tables.Ports[class*portCount:]
		for port := first; port <= last; port++ {
			table[bits.ReverseBytes16(uint16(port))] = edge
		}
	}
	return nil
}
