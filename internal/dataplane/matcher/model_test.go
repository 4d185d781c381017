package matcher_test

import (
	"encoding/binary"
	"math/bits"
	"net/netip"
	"slices"

	"github.com/meshd/meshd/internal/dataplane/matcher"
	"github.com/meshd/meshd/pkg/policy"
)

const (
	edgeToNode = 1 << 31
	leafBits   = 15
	maxDepth   = 48
	noSlot     = -1
)

type flow struct {
	source, destination netip.Addr
	port                uint16
	inbound, udp        bool
}

func holds(prefixes []netip.Prefix, address netip.Addr) bool {
	return slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(address) })
}

// firstMatch is the model: it tries each rule in turn.
func firstMatch(in matcher.Input, f flow) int {
	for i := range in.Rules {
		if rule := &in.Rules[i]; (rule.Protocol == policy.UDP) == f.udp && matches(in, rule, f) {
			return int(in.Slots[i])
		}
	}
	return noSlot
}

func matches(in matcher.Input, rule *policy.Rule, f flow) bool {
	if r := rule.Inbound; r != nil {
		addresses := r.Addresses
		if len(addresses) == 0 {
			addresses = in.Own
		}
		return f.inbound &&
			slices.ContainsFunc(r.Ports, func(p policy.PortRange) bool { return p.First <= f.port && f.port <= p.Last }) &&
			holds(addresses, f.destination) && (len(r.From) == 0 || holds(r.From, f.source)) && !holds(r.Except, f.source)
	}
	return !f.inbound && slices.ContainsFunc(rule.Outbound.To, func(to policy.Target) bool {
		named := slices.ContainsFunc(in.Names[to.Host], func(a netip.Addr) bool { return a.Unmap() == f.destination })
		return to.Port == f.port && (named || to.Prefix.Contains(f.destination))
	})
}

// kernel reads the tables as bpf/match.h does.
type kernel struct {
	*matcher.Tables
	generation uint32
}

func bit(set bool) int {
	if set {
		return 1
	}
	return 0
}

func (f flow) words() (words [5]uint64) {
	for i, address := range [][16]byte{f.source.As16(), f.destination.As16()} {
		words[2*i], words[2*i+1] = binary.BigEndian.Uint64(address[:8]), binary.BigEndian.Uint64(address[8:])
	}
	protocol := uint64(6 + 11*bit(f.udp))
	words[4] = uint64(bit(f.destination.Is6()))<<56 | protocol<<48 | uint64(^f.port)<<16 | uint64(f.port)
	return words
}

// position turns a map index into a position in the tables.
func (k kernel) position(index uint32) uint32 {
	if index%2 != k.generation {
		panic("the index belongs to the other generation")
	}
	return index / 2
}

func (k kernel) findLeaf(edge uint32, f flow) (leaf uint32, steps int) {
	words := f.words()
	for ; steps < maxDepth && edge&edgeToNode != 0; steps++ {
		node, branch := k.Nodes[k.position(edge&^edgeToNode)], uint32(0)
		if word := words[node.Word]; word >= node.Low {
			branch = 1 + uint32(min((word-node.Low)>>(node.SpanShift%64), uint64(node.Spans)))
		}
		edge = k.Edges[k.position(node.FirstEdge+branch*2)]
	}
	return edge, steps
}

func (k kernel) portEdge(f flow) uint32 {
	return k.Ports[(bit(f.inbound)<<1|bit(!f.udp))<<16|int(bits.ReverseBytes16(f.port))]
}

func (k kernel) isOwn(f flow) (own bool, steps int) {
	leaf, steps := k.findLeaf(k.Own[bit(f.destination.Is6())], f)
	return leaf != 0, steps
}

// match returns the flow's slot, and the steps that it took below the port.
func (k kernel) match(f flow) (slot, steps int) {
	leaf, steps := k.findLeaf(k.portEdge(f), f)
	if own, _ := k.isOwn(f); !own {
		return int(leaf>>leafBits) - 1, steps
	}
	return int(leaf&(1<<leafBits-1)) - 1, steps
}

// depth returns the length of the longest path from any root.
func (k kernel) depth() int {
	depths := make([]int, len(k.Nodes))
	var deepest func(edges []uint32) int
	deepest = func(edges []uint32) (most int) {
		for _, edge := range edges {
			if edge&edgeToNode == 0 {
				continue
			}
			i := k.position(edge &^ edgeToNode)
			if node := k.Nodes[i]; depths[i] == 0 {
				depths[i] = 1 + deepest(k.Edges[k.position(node.FirstEdge):][:int(node.Spans)+2])
			}
			most = max(most, depths[i])
		}
		return most
	}
	return max(deepest(k.Ports), deepest(k.Own[:]))
}

func (k kernel) bytes() int { return 16*len(k.Nodes) + 4*len(k.Edges) }
