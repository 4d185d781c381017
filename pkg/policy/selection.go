package policy

import (
	"iter"
	"math"
	"net/netip"
	"slices"
)

// The lines on which a selection's points lie. Each port of an outbound rule has a set of its own.
const (
	lineV4 = iota
	lineV6
	lineNames // DNS names by number, and as number 0 this host's own addresses
	lineCount
)

// class tells apart rules that never compete for a packet.
type class struct {
	inbound, udp bool
}

// selection is the traffic that a rule names, in a form that is quick to compare.
type selection struct {
	class
	lowestPort, highestPort uint16

	ports, callers spans
	endpoints      spans // as they are written
	reach          spans // and what they may stand for, once addresses and names are known
}

var everyAddress = spans{{point{line: lineV4}, point{line: lineNames}}}

func selections(rules []Rule) []selection {
	names := map[string]uint64{}
	all := make([]selection, len(rules))
	for i := range rules {
		s := &all[i]
		s.udp, s.lowestPort = rules[i].is(UDP), math.MaxUint16
		if in := rules[i].Inbound; in != nil {
			s.selectInbound(in)
		} else if out := rules[i].Outbound; out != nil {
			s.selectOutbound(out, names)
		}
		s.ports, s.endpoints = unite(s.ports), unite(s.endpoints)
		s.reach = unite(append(s.reach, s.endpoints...))
	}
	return all
}

func (s *selection) addPorts(ports PortRange) {
	s.ports = append(s.ports, numbers(0, uint64(ports.First), uint64(ports.Last)))
	s.lowestPort, s.highestPort = min(s.lowestPort, ports.First), max(s.highestPort, ports.Last)
}

func (s *selection) selectInbound(in *Inbound) {
	s.inbound = true
	for _, ports := range in.Ports {
		s.addPorts(ports)
	}
	s.callers = everyAddress
	if len(in.From) > 0 {
		s.callers = addressSpans(in.From)
	}
	s.callers = s.callers.without(addressSpans(in.Except))
	if len(in.Addresses) == 0 {
		s.endpoints, s.reach = spans{numbers(lineNames, 0, 0)}, slices.Clone(everyAddress)
		return
	}
	s.endpoints = addressSpans(in.Addresses)
	for _, line := range []uint64{lineV4, lineV6} {
		if family := (spans{wholeLine(line)}); !s.endpoints.overlaps(family) {
			s.callers = s.callers.without(family)
		}
	}
}

func (s *selection) selectOutbound(out *Outbound, names map[string]uint64) {
	s.callers = everyAddress
	for _, target := range out.To {
		s.addPorts(PortRange{target.Port, target.Port})
		base := uint64(target.Port) * lineCount
		if target.Host == "" {
			s.endpoints = append(s.endpoints, prefixSpan(base+lineOf(target.Prefix), target.Prefix))
			if target.Prefix.Bits() == 0 {
				s.reach = append(s.reach, wholeLine(base+lineNames))
			}
			continue
		}
		if names[target.Host] == 0 {
			names[target.Host] = uint64(len(names) + 1)
		}
		s.endpoints = append(s.endpoints, numbers(base+lineNames, names[target.Host], names[target.Host]))
	}
}

func lineOf(prefix netip.Prefix) uint64 {
	if prefix.Addr().Is4() {
		return lineV4
	}
	return lineV6
}

func addressSpans(prefixes []netip.Prefix) spans {
	all := make([]span, len(prefixes))
	for i, prefix := range prefixes {
		all[i] = prefixSpan(lineOf(prefix), prefix)
	}
	return unite(all)
}

// near settles most pairs of rules in a few instructions.
func (s *selection) near(other *selection) bool {
	return s.lowestPort <= other.highestPort && other.lowestPort <= s.highestPort && s.class == other.class
}

// overlaps reports whether some call may match both.
func (s *selection) overlaps(other *selection) bool {
	return s.reach.overlaps(other.reach) && s.callers.overlaps(other.callers) && s.ports.overlaps(other.ports)
}

// covers reports whether every call that matches other surely matches s.
func (s *selection) covers(other *selection) bool {
	return s.endpoints.covers(other.endpoints) && s.callers.covers(other.callers) && s.ports.covers(other.ports)
}

// unions returns for each class a selection that overlaps whatever one of the chosen does. It clears
// most rules in one comparison, where comparing long lists pair by pair would take seconds.
func unions(all []selection, chosen []int) map[class]*selection {
	byClass := map[class]*selection{}
	for _, i := range chosen {
		s := &all[i]
		if byClass[s.class] == nil {
			byClass[s.class] = &selection{}
		}
		u := byClass[s.class]
		u.ports, u.callers, u.reach = append(u.ports, s.ports...), append(u.callers, s.callers...), append(u.reach, s.reach...)
	}
	for _, u := range byClass {
		u.ports, u.callers, u.reach = unite(u.ports), unite(u.callers), unite(u.reach)
	}
	return byClass
}

// hiddenByShadow yields each shadow rule that takes traffic from a later enforcing rule, and the
// first such rule, by their indexes.
func hiddenByShadow(rules []Rule) iter.Seq2[int, int] {
	return func(yield func(shadow, hidden int) bool) {
		var shadows, enforcing []int
		for i := range rules {
			switch {
			case rules[i].Protocol == "":
			case rules[i].Mode == Shadow:
				shadows = append(shadows, i)
			case rules[i].Mode == Enforce && len(shadows) > 0:
				enforcing = append(enforcing, i)
			}
		}
		if len(enforcing) == 0 {
			return
		}
		all := selections(rules)
		enforced := unions(all, enforcing)
		for _, i := range shadows {
			if union := enforced[all[i].class]; union == nil || !all[i].overlaps(union) {
				continue
			}
			later, _ := slices.BinarySearch(enforcing, i)
			found := slices.IndexFunc(enforcing[later:], func(j int) bool { return all[i].near(&all[j]) && all[i].overlaps(&all[j]) })
			if found >= 0 && !yield(i, enforcing[later+found]) {
				return
			}
		}
	}
}
