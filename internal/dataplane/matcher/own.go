package matcher

import (
	"encoding/binary"
	"math"
	"net/netip"
	"slices"

	"github.com/meshd/meshd/gen"
)

// ownLeaf is the leaf for this host's addresses. No rule has so high a rank.
const ownLeaf diagram = leafMask

const (
	// A window is a node that settles one address, and its neighbours within windowReach, in one step.
	windowReach = 1 << 10
	// Past this many windows on a word, a tree of wide nodes is as quick.
	maxWindows = 3
	// A walk passes at most this many windows on a word before it comes to such a tree.
	windowDepth = 4
)

// ownTree returns the root of the tree that tells one family's own addresses.
func (w *writer) ownTree(family int, marks []mark) uint32 {
	return w.searchOwn(outermost(marks), firstWord[family], windowDepth)
}

// outermost drops the marks that lie inside another.
func outermost(marks []mark) []mark {
	kept := marks[:0]
	for _, m := range marks {
		if len(kept) == 0 || !kept[len(kept)-1].holds(m) {
			kept = append(kept, m)
		}
	}
	return kept
}

func (m mark) holds(other mark) bool {
	shared := sharedBits(m.words[0], other.words[0])
	if shared == wordBits {
		shared += sharedBits(m.words[1], other.words[1])
	}
	return m.bits <= shared
}

// searchOwn puts a window on the addresses that are likeliest to be called, and searches on either side.
func (w *writer) searchOwn(marks []mark, word level, depth int) uint32 {
	if len(marks) > 0 && marks[0].bitsIn(word) == 0 {
		return w.edge(ownLeaf)
	}
	windows := likeliestWindows(marks, word)
	if len(windows) == 0 || len(windows) > maxWindows || depth == 0 {
		return w.edge(painter{w.diagrams, destinationLevel, ownLeaf}.paint(marks, word, noRule))
	}
	chosen := windows[(len(windows)-1)/2]
	inside := marks[chosen.start:chosen.end]
	node := gen.MeshdNode{Low: inside[0].words[word], SpanShift: inside[0].shiftIn(word), Word: tupleWord[destinationLevel+word]}
	spanOf := func(m mark) uint64 { return (m.words[word] - node.Low) >> node.SpanShift }
	spans := make([]uint32, spanOf(inside[len(inside)-1])+1)
	for len(inside) > 0 {
		span, count := spanOf(inside[0]), 1
		for count < len(inside) && spanOf(inside[count]) == span {
			count++
		}
		spans[span], inside = w.searchOwn(inside[:count], word+1, windowDepth), inside[count:]
	}
	below, above := w.searchOwn(marks[:chosen.start], word, depth-1), w.searchOwn(marks[chosen.end:], word, depth-1)
	return w.node(node, below, spans, above)
}

// shiftIn returns how many of a word's bits the mark leaves open.
func (m mark) shiftIn(word level) uint8 { return wordBits - min(m.bitsIn(word), wordBits) }

// A window is a run of marks of one size that lie close together.
type window struct {
	start, end int
	likelihood likelihood
}

func likeliestWindows(marks []mark, word level) []window {
	var windows []window
	best := seldom
	for start := 0; start < len(marks); {
		first, run := marks[start], window{start: start, end: start}
		for _, m := range marks[start:] {
			if shift := m.shiftIn(word); shift != first.shiftIn(word) || (m.words[word]-first.words[word])>>shift >= windowReach {
				break
			}
			run.end, run.likelihood = run.end+1, max(run.likelihood, m.likelihood())
		}
		windows, best, start = append(windows, run), max(best, run.likelihood), run.end
	}
	return slices.DeleteFunc(windows, func(run window) bool { return run.likelihood < best })
}

// likelihood ranks addresses by how much traffic they can be expected to receive.
type likelihood int

const (
	seldom likelihood = iota
	linkLocal
	loopback
	ordinary
)

func (m mark) likelihood() likelihood {
	var bytes [16]byte
	binary.BigEndian.PutUint64(bytes[:8], m.words[0])
	binary.BigEndian.PutUint64(bytes[8:], m.words[1])
	address := netip.AddrFrom16(bytes).Unmap()
	broadcast, routerAnycast := address.Is4() && bytes[15] == math.MaxUint8, m.words[1] == 0
	switch {
	case address.IsLoopback():
		return loopback
	case m.bits == 2*wordBits && (broadcast || routerAnycast):
		return seldom
	case address.IsGlobalUnicast():
		return ordinary
	case address.IsLinkLocalUnicast():
		return linkLocal
	}
	return seldom
}
