package sheet

import (
	"slices"
	"strings"
	"testing"
)

func TestPercentile(t *testing.T) {
	samples := []float64{5, 1, 4, 2, 3}
	for p, want := range map[float64]float64{0: 1, 20: 1, 21: 2, 50: 3, 99: 5, 100: 5} {
		if got := Percentile(samples, p); got != want {
			t.Errorf("percentile %v is %v, want %v", p, got, want)
		}
	}
}

func TestInterleaveRotatesTheOrderAndKeepsRoundsPaired(t *testing.T) {
	var clock int64
	tick := func() (int64, error) { clock++; return clock, nil }
	samples, err := Interleave(t.Context(), 3, tick, tick)
	if err != nil || !slices.Equal(samples[0], []int64{1, 4, 5}) || !slices.Equal(samples[1], []int64{2, 3, 6}) {
		t.Fatalf("got %v, %v", samples, err)
	}
	if got := Over(samples[1], samples[0]); got != 1 {
		t.Errorf("the median excess is %d, want 1", got)
	}
}

func TestMarkdownJudgesAgainstTheLowestPeerAndDropsEmptyColumns(t *testing.T) {
	s := Sheet{Suite: "flood", Error: "nft is missing"}
	s.Table("Unused")
	s.Table("Cost").Add(Figure{Name: "a", Value: 41.26, Unit: "ns", Peers: []Peer{{"slow", 1234.5}, {"fast", 80}}}.AtMostTimes(0.5))
	s.Table("Cost").Add(Figure{Name: "b", Value: 0.25, Unit: "%"}.AtMost(0.5))
	var got strings.Builder
	s.WriteMarkdown(&got)
	const want = `
### Cost

| Figure | meshd | slow | fast | Target | Result |
| --- | --- | --- | --- | --- | --- |
| a | 41.3 ns | 1234 ns | 80 ns | at most 0.5x fast | MISSED |
| b | 0.25% |  |  | at most 0.5% | met |

The suite flood did not finish: nft is missing
`
	if got.String() != want {
		t.Errorf("got:%s\nwant:%s", got.String(), want)
	}
}
