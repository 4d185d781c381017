package matcher

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/meshd/meshd/pkg/policy"
)

// A trafficClass is a direction and a transport protocol, numbered as in Tables.Ports.
type trafficClass int

const (
	tcpClass trafficClass = 1 << iota
	inboundClass
	classes
)

func (c trafficClass) String() string {
	return [classes]string{"outbound udp", "outbound tcp", "inbound udp", "inbound tcp"}[c]
}

// A claim is what one rule matches on a range of ports.
type claim struct {
	policy.PortRange
	flows diagram
}

var everyAddress = []netip.Prefix{
	netip.PrefixFrom(netip.IPv4Unspecified(), 0),
	netip.PrefixFrom(netip.IPv6Unspecified(), 0),
}

func (s *diagrams) claims(in Input) (claims [classes][]claim) {
	for i := range in.Rules {
		rule, rank := &in.Rules[i], diagram(len(in.Rules)-i)
		class := tcpClass
		if rule.Protocol == policy.UDP {
			class = 0
		}
		if rule.Inbound != nil {
			class |= inboundClass
			flows := s.inbound(rule.Inbound, rank)
			for _, ports := range rule.Inbound.Ports {
				claims[class] = append(claims[class], claim{ports, flows})
			}
		} else if rule.Outbound != nil {
			claims[class] = append(claims[class], s.outbound(rule.Outbound, in.Names, rank)...)
		}
	}
	return claims
}

func anyDestination(rank diagram) diagram { return rank | rank<<leafBits }

func (s *diagrams) inbound(in *policy.Inbound, rank diagram) diagram {
	leaf, addresses, from := anyDestination(rank), in.Addresses, in.From
	if len(addresses) == 0 {
		leaf, addresses = rank, everyAddress
	}
	if len(from) == 0 {
		from = everyAddress
	}
	callers := s.sets(sourceLevel, marksOf(from, in.Except), [families]diagram{leaf, leaf})
	return s.byFamily(s.sets(destinationLevel, marksOf(addresses, nil), callers))
}

func (s *diagrams) outbound(out *policy.Outbound, names map[string][]netip.Addr, rank diagram) []claim {
	byPort := map[uint16][]netip.Prefix{}
	for _, target := range out.To {
		if target.Host == "" {
			byPort[target.Port] = append(byPort[target.Port], target.Prefix)
			continue
		}
		for _, address := range names[target.Host] {
			address = address.Unmap()
			byPort[target.Port] = append(byPort[target.Port], netip.PrefixFrom(address, address.BitLen()))
		}
	}
	claims, leaf := make([]claim, 0, len(byPort)), anyDestination(rank)
	for _, port := range slices.Sorted(maps.Keys(byPort)) {
		endpoints := s.sets(destinationLevel, marksOf(byPort[port], nil), [families]diagram{leaf, leaf})
		claims = append(claims, claim{policy.PortRange{First: port, Last: port}, s.byFamily(endpoints)})
	}
	return claims
}

// sets returns for each family the diagram that leads to inside when the address is among the marks.
func (s *diagrams) sets(address level, marks [families][]mark, inside [families]diagram) (sets [families]diagram) {
	for family := range sets {
		sets[family] = painter{s, address, inside[family]}.paint(marks[family], firstWord[family], noRule)
	}
	return sets
}

func (s *diagrams) byFamily(flows [families]diagram) diagram {
	const familyBits = 8
	return s.within(regionOf(familyLevel, 0, familyBits), flows[v4], flows[v6])
}
