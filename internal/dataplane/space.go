package dataplane

import (
	"cmp"
	"slices"
)

// space hands out stretches of a table, first fit.
type space struct {
	used, gaps []stretch
	end        uint64
}

type stretch struct {
	first, length uint32
}

func (s *space) occupy(first, length uint32) {
	if length > 0 {
		s.used = append(s.used, stretch{first, length})
	}
}

func (s *space) findGaps() {
	slices.SortFunc(s.used, func(a, b stretch) int { return cmp.Compare(a.first, b.first) })
	for _, used := range s.used {
		if end := uint32(s.end); used.first > end {
			s.gaps = append(s.gaps, stretch{end, used.first - end})
		}
		s.end = uint64(used.first + used.length)
	}
}

func (s *space) take(length uint32) uint32 {
	if length == 0 {
		return 0
	}
	for len(s.gaps) > 0 && s.gaps[0].length == 0 {
		s.gaps = s.gaps[1:]
	}
	if i := slices.IndexFunc(s.gaps, func(gap stretch) bool { return gap.length >= length }); i >= 0 {
		first := s.gaps[i].first
		s.gaps[i] = stretch{first + length, s.gaps[i].length - length}
		return first
	}
	s.end += uint64(length)
	return uint32(s.end) - length
}
