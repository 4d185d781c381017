package matcher

import (
	"encoding/binary"
	"math/bits"
)

// merge returns the diagram that gives each flow the best rank that any in the list gives it. It takes
// the whole list at once, because merging by pairs would build many forks only to drop them. It
// overwrites the list.
func (s *diagrams) merge(list []diagram) diagram { return s.mergeBelow(leafLevel, list) }

// mergeBelow merges for a fork on the given level. Many ways lead to the same forks at the top of a
// level, so that is where results are remembered.
func (s *diagrams) mergeBelow(parent level, list []diagram) diagram {
	s.work += len(list)
	list = s.contenders(list)
	switch {
	case len(list) == 0 || s.exhausted():
		return noRule
	case len(list) == 1:
		return list[0]
	}
	r := s.commonRegion(list)
	if r.level == parent {
		return s.mergeIn(r, list)
	}
	s.key = s.key[:0]
	for _, d := range list {
		s.key = binary.LittleEndian.AppendUint32(s.key, uint32(d))
	}
	if known, ok := s.merged[string(s.key)]; ok {
		return known
	}
	const entryBytes = 32
	key := string(s.key)
	s.work += entryBytes + len(key)
	merged := s.mergeIn(r, list)
	s.merged[key] = merged
	return merged
}

// contenders drops the diagrams that can win nowhere, and folds the leaves into one.
func (s *diagrams) contenders(list []diagram) []diagram {
	var leaf, assured, assuredBy diagram
	for _, d := range list {
		if d.isLeaf() {
			leaf = higher(leaf, d)
		} else if floor := s.at(d).floor; floor != assured && higher(floor, assured) == floor {
			assured, assuredBy = floor, d
		}
	}
	kept, bar := list[:0], higher(leaf, assured)
	for _, d := range list {
		if d.isLeaf() || len(kept) > 0 && kept[len(kept)-1] == d {
			continue
		}
		if d == assuredBy && higher(s.at(d).ceiling, leaf) != leaf || higher(s.at(d).ceiling, bar) != bar {
			kept = append(kept, d)
		}
	}
	if higher(leaf, assured) != assured || len(kept) == 0 && leaf != noRule {
		kept = append(kept, leaf)
	}
	return kept
}

// commonRegion returns the smallest region that holds the list's first forks on the earliest level.
func (s *diagrams) commonRegion(list []diagram) region {
	common := region{level: leafLevel}
	for _, d := range list {
		if d.isLeaf() {
			continue
		}
		if f := s.at(d); f.level < common.level {
			common = f.region
		} else if f.level == common.level {
			common.bits = min(common.bits, f.bits, sharedBits(common.low, f.low))
		}
	}
	return regionOf(common.level, common.low, common.bits)
}

func sharedBits(a, b uint64) uint8 { return uint8(bits.LeadingZeros64(a ^ b)) }

func (s *diagrams) mergeIn(r region, list []diagram) diagram {
	// Those that ignore this word are merged once here, instead of once for each of its cases.
	base, forks := len(s.stack), list[:0]
	for _, d := range list {
		if s.forkOn(r.level, d) != nil {
			forks = append(forks, d)
		} else {
			s.stack = append(s.stack, d)
		}
	}
	rest := s.mergeStack(r.level, base)

	const outsideWay = 2
	var ways [3]diagram
	for way := range ways {
		s.stack = append(s.stack, rest)
		for _, d := range forks {
			switch f := s.at(d); {
			case way != outsideWay && f.bits == r.bits:
				s.stack = append(s.stack, f.halves[way])
			case f.bits > r.bits && r.side(f.low) == uint64(way):
				s.stack = append(s.stack, d)
			case f.outside != noRule:
				s.stack = append(s.stack, f.outside)
			}
		}
		ways[way] = s.mergeStack(r.level, base)
	}

	halves, outside := [2]diagram(ways[:]), ways[outsideWay]
	for _, d := range forks {
		if f := s.at(d); f.region == r && f.halves == halves && f.outside == outside {
			return d
		}
	}
	return s.split(r, halves, outside)
}

// mergeStack pops and merges all that lies on the stack from base on.
func (s *diagrams) mergeStack(parent level, base int) diagram {
	merged := s.mergeBelow(parent, s.stack[base:])
	s.stack = s.stack[:base]
	return merged
}
