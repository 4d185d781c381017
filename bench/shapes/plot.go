package main

import (
	"bytes"
	"fmt"
	"time"
)

const (
	bin     = 100 * time.Millisecond
	bins    = int(length / bin)
	tallest = 30 // datagrams in a bin

	// In pixels.
	binWidth   = 16
	unitHeight = 3
	left       = 44
	top        = 36
	heading    = 36
	panel      = heading + tallest*unitHeight
	right      = left + bins*binWidth
	width      = right + 20

	ink, faint, grid, shadow = "#1f2328", "#57606a", "#d8dee4", "#e4e7eb"
)

// canvas is an SVG document in the making.
type canvas struct{ bytes.Buffer }

// plot draws a panel for each trace, on the same scales. The first trace is the shadow behind the others.
func plot(traces []trace) []byte {
	var c canvas
	bottom := top + len(traces)*panel
	fmt.Fprintf(&c, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %[1]d %[2]d" width="%[1]d" height="%[2]d" `+
		`font-family="Helvetica, Arial, sans-serif" font-size="13">`+"\n", width, bottom+32)
	c.rect(0, 0, width, bottom+32, "#fff")
	c.text(left, 24, "start", ink, fmt.Sprintf("Datagrams that reach the server in each %d ms. Pale bars show what was sent.", bin.Milliseconds()))
	for i, t := range traces {
		base := top + (i+1)*panel
		c.frame(t, base)
		c.bars(traces[0], base, shadow)
		c.bars(t, base, t.colour)
	}
	for at := time.Duration(0); at <= length; at += time.Second {
		c.text(left+int(at/bin)*binWidth, bottom+20, "middle", faint, fmt.Sprintf("%.0f s", at.Seconds()))
	}
	c.WriteString("</svg>\n")
	return c.Bytes()
}

func (c *canvas) frame(t trace, base int) {
	title := base - tallest*unitHeight - 9
	c.text(left, title, "start", t.colour, fmt.Sprintf(`<tspan font-weight="bold">%s</tspan>`, t.name))
	c.text(left+110, title, "start", faint, t.limit)
	c.text(right, title, "end", ink, t.summary())
	for count := 0; count <= tallest; count += 10 {
		c.rect(left, base-count*unitHeight, right-left, 1, grid)
		c.text(left-8, base-count*unitHeight+4, "end", faint, fmt.Sprint(count))
	}
}

func (c *canvas) bars(t trace, base int, colour string) {
	var counts [bins]int
	for _, a := range t.arrivals {
		counts[min(int(a.received/bin), bins-1)]++
	}
	for i, count := range counts {
		if count > 0 {
			c.rect(left+i*binWidth+1, base-count*unitHeight, binWidth-2, count*unitHeight, colour)
		}
	}
}

func (c *canvas) rect(x, y, w, h int, colour string) {
	fmt.Fprintf(c, `<rect x="%d" y="%d" width="%d" height="%d" fill="%s"/>`+"\n", x, y, w, h, colour)
}

func (c *canvas) text(x, y int, anchor, colour, markup string) {
	fmt.Fprintf(c, `<text x="%d" y="%d" text-anchor="%s" fill="%s">%s</text>`+"\n", x, y, anchor, colour, markup)
}
