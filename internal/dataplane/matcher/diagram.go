package matcher

import "math"

// These mirror bpf/match.h.
const (
	edgeToNode = 1 << 31
	leafBits   = 15
	leafMask   = 1<<leafBits - 1
	maxDepth   = 48
)

// A level is a word of the tuple, numbered in the order in which diagrams test them. Destinations come
// before sources because they are few and seldom overlap, which keeps their product small.
type level uint8

const (
	familyLevel level = iota
	destinationLevel
	_
	sourceLevel
	_
	leafLevel
)

const wordBits = 64

var tupleWord = [leafLevel]uint8{4, 2, 3, 0, 1}

// A diagram maps flows to rules. It is the index of a fork or, like an edge, a leaf of two halves.
// The halves hold ranks instead of slots: the earlier the rule, the higher its rank.
type diagram uint32

const noRule diagram = 0

func (d diagram) isLeaf() bool { return d&edgeToNode == 0 }

func higher(a, b diagram) diagram {
	return max(a&leafMask, b&leafMask) | max(a&^leafMask, b&^leafMask)
}

func lower(a, b diagram) diagram {
	return min(a&leafMask, b&leafMask) | min(a&^leafMask, b&^leafMask)
}

// A region holds the values of one word that share their first bits with low.
type region struct {
	low   uint64
	level level
	bits  uint8
}

func regionOf(at level, word uint64, bits uint8) region {
	return region{word &^ (math.MaxUint64 >> bits), at, bits}
}

// side says in which half of the region a word lies.
func (r region) side(word uint64) uint64 { return word >> (wordBits - 1 - r.bits) & 1 }

// A fork sends the two halves of a region, and all that is outside it, three ways. A half may lead to
// a fork on a smaller region inside it; every other way leads to a later level. Forks never change,
// so diagrams share whatever they have in common.
type fork struct {
	region
	halves  [2]diagram
	outside diagram

	floor, ceiling diagram // bounds on the leaves below

	// These three describe the forks on the same level, from this one down.
	count  uint32
	height uint8
	finest uint8 // the number of the word's bits that they look at
}

const (
	pageSize = 1 << 10
	// The limits on memory and on time, each a few times what the largest file of plain lists needs.
	maxForks = MaxEdges
	maxWork  = 16 * MaxEdges
)

// diagrams holds the forks of all diagrams. Once it is exhausted, its results mean nothing.
type diagrams struct {
	pages  []*[pageSize]fork
	forks  int
	work   int
	merged map[string]diagram
	stack  []diagram
	key    []byte
}

func newDiagrams() *diagrams { return &diagrams{merged: map[string]diagram{}} }

func (s *diagrams) exhausted() bool { return s.forks > maxForks || s.work > maxWork }

func (d diagram) index() int { return int(d &^ edgeToNode) }

func (s *diagrams) at(d diagram) *fork { return &s.pages[d.index()/pageSize][d.index()%pageSize] }

// forkOn returns d's first fork if that is on the given level, and otherwise nil.
func (s *diagrams) forkOn(at level, d diagram) *fork {
	if d.isLeaf() || s.at(d).level != at {
		return nil
	}
	return s.at(d)
}

func (s *diagrams) bounds(d diagram) (floor, ceiling diagram) {
	if d.isLeaf() {
		return d, d
	}
	f := s.at(d)
	return f.floor, f.ceiling
}

// within returns the diagram that is inside in a region and outside elsewhere.
func (s *diagrams) within(r region, inside, outside diagram) diagram {
	if r.bits == 0 {
		return inside
	}
	parent, halves := regionOf(r.level, r.low, r.bits-1), [2]diagram{outside, outside}
	halves[parent.side(r.low)] = inside
	return s.split(parent, halves, outside)
}

// split returns a diagram that does what such a fork would, without the tests that decide nothing.
func (s *diagrams) split(r region, halves [2]diagram, outside diagram) diagram {
	for side, half := range halves {
		if f := s.forkOn(r.level, half); f != nil && f.bits == r.bits {
			halves[side] = f.halves[side]
		}
	}
	if halves[0] == halves[1] {
		if halves[0] == outside {
			return outside
		}
		return s.within(r, halves[0], outside)
	}
	for side, half := range halves {
		if f := s.forkOn(r.level, half); f != nil && f.outside == outside && halves[1-side] == outside {
			return half
		}
	}
	return s.add(r, halves, outside)
}

func (s *diagrams) add(r region, halves [2]diagram, outside diagram) diagram {
	if s.forks%pageSize == 0 {
		s.pages = append(s.pages, new([pageSize]fork))
	}
	d := diagram(s.forks) | edgeToNode
	s.forks++
	f := s.at(d)
	*f = fork{region: r, halves: halves, outside: outside, count: 1, height: 1, finest: r.bits + 1}
	f.floor, f.ceiling = s.bounds(outside)
	for _, half := range halves {
		floor, ceiling := s.bounds(half)
		f.floor, f.ceiling = lower(f.floor, floor), higher(f.ceiling, ceiling)
		if below := s.forkOn(r.level, half); below != nil {
			f.count += below.count
			f.height, f.finest = max(f.height, below.height+1), max(f.finest, below.finest)
		}
	}
	return d
}
