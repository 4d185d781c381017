// Package matcher compiles the rules' order, ports and prefixes into the tables that bpf/match.h reads.
//
// Each rule becomes a binary decision diagram over a flow's addresses. The diagrams of the rules that
// share a port are merged into one, whose leaves name the first rule that matches. That is then cut
// into nodes many bits wide, so that the kernel takes few steps.
package matcher

import (
	"fmt"
	"net/netip"

	"github.com/meshd/meshd/gen"
	"github.com/meshd/meshd/pkg/policy"
)

// MaxEdges bounds the tables. Only lists of addresses that multiply one another come near it.
const MaxEdges = 1 << 22

// ErrTooComplex says that the rules need more than MaxEdges edges, or as much work to combine.
var ErrTooComplex = fmt.Errorf("the rules' addresses combine into too many cases (the limit is about %d million); "+
	"where rules share a port, each one's list is repeated for every other's, so give the rules with long "+
	"from, except, address or to lists ports of their own, or join addresses into shorter prefixes", MaxEdges>>20)

// Input is all that decides which rule a flow meets.
type Input struct {
	Rules      []policy.Rule
	Slots      []uint16                // the slot of each rule
	Own        []netip.Prefix          // this host's addresses
	Names      map[string][]netip.Addr // the addresses of outbound targets' names
	Generation uint32                  // 0 or 1
}

// Tables is one generation of the kernel's tables. Nodes[i] belongs at map index 2*i+Generation and
// Edges[j] at 2*j+Generation, and both refer to each other by those indexes.
type Tables struct {
	Ports []uint32 // indexed by (inbound<<1|tcp)<<16 | port, the port in network order
	Nodes []gen.MeshdNode
	Edges []uint32
	Own   [2]uint32 // the roots for IPv4 and IPv6, below which a leaf other than 0 means this host
}

// Compile builds the tables. Equal inputs give equal tables.
func Compile(in Input) (*Tables, error) {
	if err := in.check(); err != nil {
		return nil, err
	}
	diagrams := newDiagrams()
	out := newWriter(diagrams, in)
	// These go first, while there is room for wide nodes, since nearly every inbound flow walks them.
	for family, own := range marksOf(in.Own, nil) {
		out.tables.Own[family] = out.ownTree(family, own)
	}
	for class, claims := range diagrams.claims(in) {
		if err := out.fillPorts(trafficClass(class), claims); err != nil {
			return nil, err
		}
	}
	if out.exhausted() {
		return nil, ErrTooComplex
	}
	return out.tables, nil
}

func (in *Input) check() error {
	switch {
	case in.Generation > 1:
		return fmt.Errorf("generation %d is neither 0 nor 1", in.Generation)
	case len(in.Rules) > policy.MaxRules:
		return fmt.Errorf("%d rules are more than the limit of %d", len(in.Rules), policy.MaxRules)
	case len(in.Slots) != len(in.Rules):
		return fmt.Errorf("%d slots were given for %d rules", len(in.Slots), len(in.Rules))
	}
	for i, slot := range in.Slots {
		if slot >= leafMask {
			return fmt.Errorf("rule %q: slot %d is past the last, %d", in.Rules[i].Name, slot, leafMask-1)
		}
	}
	return nil
}
