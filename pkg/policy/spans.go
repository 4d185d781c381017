package policy

import (
	"cmp"
	"encoding/binary"
	"math"
	"math/bits"
	"net/netip"
	"slices"
)

// point is a 128-bit number on one of several lines, such as that of IPv4 addresses.
type point struct {
	line, high, low uint64
}

func (p point) before(q point) bool {
	if p.line != q.line {
		return p.line < q.line
	}
	return p.high < q.high || p.high == q.high && p.low < q.low
}

func (p point) compare(q point) int {
	return cmp.Or(cmp.Compare(p.line, q.line), cmp.Compare(p.high, q.high), cmp.Compare(p.low, q.low))
}

// next returns the point after p, which after the end of a line is the start of the next.
func (p point) next() point {
	low, carry := bits.Add64(p.low, 1, 0)
	high, carry := bits.Add64(p.high, 0, carry)
	return point{p.line + carry, high, low}
}

// span holds the points from start up to, but not including, end.
type span struct {
	start, end point
}

func wholeLine(line uint64) span { return span{point{line: line}, point{line: line + 1}} }

func numbers(line, first, last uint64) span {
	return span{point{line: line, low: first}, point{line: line, low: last}.next()}
}

// prefixSpan puts an IPv4 address in the top bits, so that either family fills its line.
func prefixSpan(line uint64, prefix netip.Prefix) span {
	var address [16]byte
	copy(address[:], prefix.Addr().AsSlice())
	start := point{line, binary.BigEndian.Uint64(address[:8]), binary.BigEndian.Uint64(address[8:])}
	last := start
	last.high |= math.MaxUint64 >> prefix.Bits()
	last.low |= math.MaxUint64 >> max(prefix.Bits()-64, 0)
	return span{start, last.next()}
}

// spans is a set of points: in order, with a gap between any two spans.
type spans []span

func unite(all []span) spans {
	all = slices.Clone(all)
	slices.SortFunc(all, func(a, b span) int { return a.start.compare(b.start) })
	united := all[:0]
	for _, s := range all {
		switch last := len(united) - 1; {
		case last < 0 || united[last].end.before(s.start):
			united = append(united, s)
		case united[last].end.before(s.end):
			united[last].end = s.end
		}
	}
	return united
}

// after drops the spans that end at or before p.
func (s spans) after(p point) spans {
	if len(s) == 0 || p.before(s[0].end) {
		return s
	}
	i, _ := slices.BinarySearchFunc(s[1:], p.next(), func(s span, p point) int { return s.end.compare(p) })
	return s[1+i:]
}

func (s spans) without(holes spans) spans {
	var rest spans
	for _, part := range s {
		holes = holes.after(part.start)
		for _, hole := range holes {
			if !hole.start.before(part.end) {
				break
			}
			if part.start.before(hole.start) {
				rest = append(rest, span{part.start, hole.start})
			}
			part.start = hole.end
		}
		if part.start.before(part.end) {
			rest = append(rest, part)
		}
	}
	return rest
}

func (s spans) overlaps(other spans) bool {
	for len(s) > 0 {
		if other = other.after(s[0].start); len(other) > 0 && other[0].start.before(s[0].end) {
			return true
		}
		s, other = other, s
	}
	return false
}

func (s spans) covers(other spans) bool {
	for _, part := range other {
		if s = s.after(part.start); len(s) == 0 || part.start.before(s[0].start) || s[0].end.before(part.end) {
			return false
		}
	}
	return true
}
