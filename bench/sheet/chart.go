package sheet

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// The chart's measures, in pixels.
const (
	chartWidth = 680
	margin     = 16
	barsFrom   = 130
	longestBar = 400
	barHeight  = 18
	gap        = 14
)

// Chart returns an SVG image with a bar for each figure and each of its peers, on one linear scale.
func (t *Table) Chart(caption string) []byte {
	var most float64
	for _, f := range t.Figures {
		for _, bar := range f.bars() {
			most = max(most, bar.Value)
		}
	}

	var body strings.Builder
	text := func(x float64, y int, attributes, content string) {
		fmt.Fprintf(&body, "<text x=\"%.0f\" y=\"%d\"%s>%s</text>\n", x, y+barHeight-5, attributes, html.EscapeString(content))
	}
	text(margin, margin, ` font-weight="bold"`, t.Title+" (shorter is better)")
	y := margin + barHeight + gap
	for _, f := range t.Figures {
		text(margin, y, "", f.Name)
		color := "#1f6feb"
		for _, bar := range f.bars() {
			length := longestBar * max(bar.Value, 0) / most
			fmt.Fprintf(&body, "<rect x=\"%d\" y=\"%d\" width=\"%.1f\" height=\"%d\" fill=\"%s\"/>\n", barsFrom, y, length, barHeight-2, color)
			text(barsFrom+length+6, y, "", bar.Name+" "+Quantity(bar.Value, f.Unit))
			y, color = y+barHeight, "#afb8c1"
		}
		y += gap
	}
	text(margin, y, ` font-size="11" fill="#57606a"`, caption)

	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="white"/>
%s</svg>
`, chartWidth, y+barHeight+margin, body.String())
}

func (f Figure) bars() []Peer { return slices.Concat([]Peer{{"meshd", f.Value}}, f.Peers) }
