package matcher

import (
	"cmp"
	"encoding/binary"
	"net/netip"
	"slices"
	"sort"
)

// The families, as Tables.Own orders them.
const (
	v4 = iota
	v6
	families
)

// firstWord is the word of an address at which each family starts to differ.
var firstWord = [families]level{v4: 1, v6: 0}

// A mark is a prefix in the tuple's form, which takes its addresses into a set or leaves them out.
type mark struct {
	words    [2]uint64
	bits     uint8
	excluded bool
}

func markOf(prefix netip.Prefix) (family int, m mark) {
	const mappedBits = 96
	address := prefix.Masked().Addr().As16()
	m.words = [2]uint64{binary.BigEndian.Uint64(address[:8]), binary.BigEndian.Uint64(address[8:])}
	switch {
	case prefix.Addr().Is6():
		m.bits = uint8(prefix.Bits())
		return v6, m
	case prefix.Bits() == 0:
		// The family alone settles this, so no word needs a test.
		return v4, mark{}
	}
	m.bits = uint8(mappedBits + prefix.Bits())
	return v4, m
}

// bitsIn returns how many bits the mark fixes from the start of a word on, which may pass its end.
func (m mark) bitsIn(word level) uint8 { return m.bits - min(m.bits, uint8(word)*wordBits) }

func (m mark) compare(other mark) int {
	if m.words[0] != other.words[0] {
		return cmp.Compare(m.words[0], other.words[0])
	}
	return cmp.Or(cmp.Compare(m.words[1], other.words[1]), cmp.Compare(m.bits, other.bits))
}

// marksOf sorts prefixes by family and then by address, each before those that it holds.
func marksOf(included, excluded []netip.Prefix) (marks [families][]mark) {
	for i, prefixes := range [][]netip.Prefix{included, excluded} {
		for _, prefix := range prefixes {
			if prefix.IsValid() {
				family, m := markOf(prefix)
				m.excluded = i == 1
				marks[family] = append(marks[family], m)
			}
		}
	}
	for family := range marks {
		slices.SortFunc(marks[family], mark.compare)
		marks[family] = slices.Compact(marks[family])
	}
	return marks
}

// A painter makes the diagram of a set of addresses, which leads to inside for its members.
type painter struct {
	*diagrams
	address level
	inside  diagram
}

// paint lays marks that agree before the given word over a background.
func (p painter) paint(marks []mark, word level, background diagram) diagram {
	if len(marks) == 0 || p.exhausted() {
		return background
	}
	first, at := marks[0], p.address+word
	value := first.words[word]
	shared := sharedBits(value, marks[len(marks)-1].words[word])
	switch bits := first.bitsIn(word); {
	case bits <= shared && first.excluded:
		return p.within(regionOf(at, value, bits), noRule, background)
	case bits <= shared:
		return p.within(regionOf(at, value, bits), p.paint(marks[1:], word, p.inside), background)
	case shared == wordBits:
		return p.within(regionOf(at, value, wordBits), p.paint(marks, word+1, background), background)
	}
	r := regionOf(at, value, shared)
	middle := sort.Search(len(marks), func(i int) bool { return r.side(marks[i].words[word]) == 1 })
	halves := [2]diagram{p.paint(marks[:middle], word, background), p.paint(marks[middle:], word, background)}
	return p.split(r, halves, background)
}
