package sheet

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Figure is one measurement of meshd.
type Figure struct {
	Name   string  `json:"name"`
	Value  float64 `json:"value"`
	Unit   string  `json:"unit"`
	Peers  []Peer  `json:"peers,omitempty"`
	Target Target  `json:"target,omitzero"`
	Note   string  `json:"note,omitempty"`
}

// Peer is what something else measured in the same run, in the figure's unit.
type Peer struct {
	Name  string  `json:"name"`
	Value float64 `json:"value"`
}

// Target is what a figure should reach, in words, and whether it does. The zero value is no target.
type Target struct {
	Text string `json:"text"`
	Met  bool   `json:"met"`
}

// AtMost returns the figure with an upper bound as its target.
func (f Figure) AtMost(bound float64) Figure {
	return f.Judged("at most "+Quantity(bound, f.Unit), f.Value <= bound)
}

// AtLeast returns the figure with a lower bound as its target.
func (f Figure) AtLeast(bound float64) Figure {
	return f.Judged("at least "+Quantity(bound, f.Unit), f.Value >= bound)
}

// AtMostTimes returns the figure with a multiple of its lowest peer as its target.
func (f Figure) AtMostTimes(factor float64) Figure {
	lowest := f.Peers[0]
	for _, p := range f.Peers {
		if p.Value < lowest.Value {
			lowest = p
		}
	}
	return f.Judged(fmt.Sprintf("at most %gx %s", factor, lowest.Name), f.Value <= factor*lowest.Value)
}

// Judged returns the figure with any target.
func (f Figure) Judged(target string, met bool) Figure {
	f.Target = Target{Text: target, Met: met}
	return f
}

// Missed reports whether the figure has a target and falls short of it.
func (f Figure) Missed() bool { return f.Target.Text != "" && !f.Target.Met }

// Quantity writes a value to three significant digits, or as a whole number if it has more.
func Quantity(value float64, unit string) string {
	decimals := 0
	if size := math.Abs(value); size > 0 && size < 100 {
		decimals = min(3, 2-int(math.Floor(math.Log10(size))))
	}
	text := strconv.FormatFloat(value, 'f', decimals, 64)
	if decimals > 0 {
		text = strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
	}
	if unit == "" || unit == "%" || unit == "x" || unit[0] == '/' {
		return text + unit
	}
	return text + " " + unit
}
