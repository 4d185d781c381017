package matcher

import (
	"math/bits"
	"slices"

	"github.com/meshd/meshd/gen"
)

const (
	// One step tells the family, and the four words of the addresses share the rest.
	stepsPerWord = (maxDepth - 1) / 4

	// A node looks at `stride` bits. They are many until the tables hold roomyEdges. After that they
	// are few, so that trees which differ in a few prefixes share all but a few small nodes.
	roomyEdges   = 1 << 18
	widestStride = 15
	narrowStride = 4
)

// A writer turns diagrams into the kernel's nodes and edges.
type writer struct {
	diagrams   *diagrams
	tables     *Tables
	generation uint32
	halves     []uint32 // half of a leaf, by rank
	written    []subtree
	byHash     map[uint64]int // the index of a node
	stack      []uint32
}

// A subtree is a fork as it was written, with the most steps that it takes on its own level.
type subtree struct {
	edge  uint32
	steps uint8 // 0 until it is written
}

func newWriter(diagrams *diagrams, in Input) *writer {
	halves := make([]uint32, len(in.Slots)+1)
	for i, slot := range in.Slots {
		halves[len(in.Slots)-i] = uint32(slot) + 1
	}
	return &writer{
		diagrams:   diagrams,
		tables:     &Tables{Ports: make([]uint32, classes*portCount)},
		generation: in.Generation,
		halves:     halves,
		byHash:     map[uint64]int{},
	}
}

func (w *writer) exhausted() bool { return len(w.tables.Edges) > MaxEdges || w.diagrams.exhausted() }

// edge returns the edge that decides as the diagram does.
func (w *writer) edge(d diagram) uint32 {
	switch {
	case d == ownLeaf:
		return 1
	case d.isLeaf():
		return w.halves[d&leafMask] | w.halves[d>>leafBits]<<leafBits
	}
	return w.write(d, stepsPerWord).edge
}

// write writes a fork and all below it, taking at most the given steps on its level.
func (w *writer) write(d diagram, steps uint8) subtree {
	if w.exhausted() {
		return subtree{}
	}
	if d.index() >= len(w.written) {
		w.written = append(w.written, make([]subtree, 2*w.diagrams.forks-len(w.written))...)
	}
	if known := w.written[d.index()]; known.steps > 0 && known.steps <= steps {
		return known
	}
	tree := w.writeAnew(d, steps)
	w.written[d.index()] = tree
	return tree
}

// writeAnew tests for the middle one of two or three lone prefixes first, with the others below and
// above it. That takes fewer steps and less room than a node to tell them apart, and then one for each.
func (w *writer) writeAnew(d diagram, steps uint8) subtree {
	const mostForks = 5 // three, and the two that join them
	f := w.diagrams.at(d)
	outside := w.edge(f.outside)
	if f.height > 1 && f.height <= steps && f.count <= mostForks {
		if lone, ok := w.diagrams.loneForks(make([]diagram, 0, mostForks), d, f); ok {
			below, above := w.write(lone[0], 1).edge, outside
			if len(lone) > 2 {
				above = w.write(lone[2], 1).edge
			}
			return subtree{w.writeNode(w.diagrams.at(lone[1]), 1, below, above).edge, 2}
		}
	}
	return w.writeNode(f, steps, outside, outside)
}

// loneForks lists in order the last forks of top's level from d down, if all else leads outside top.
func (s *diagrams) loneForks(list []diagram, d diagram, top *fork) (_ []diagram, ok bool) {
	f := s.forkOn(top.level, d)
	switch {
	case f == nil || f.outside != top.outside:
		return nil, false
	case f.height == 1:
		return append(list, d), true
	}
	if list, ok = s.loneForks(list, f.halves[0], top); !ok {
		return nil, false
	}
	return s.loneForks(list, f.halves[1], top)
}

// writeNode writes the node for a fork's region, without the spans at its ends that say nothing new.
func (w *writer) writeNode(f *fork, steps uint8, below, above uint32) subtree {
	c := cut{writer: w, level: f.level, bits: f.bits + w.stride(f, steps), steps: steps - 1}
	base := len(w.stack)
	c.pushHalves(f)

	spans, low, shift, outside := w.stack[base:], f.low, wordBits-c.bits, w.edge(f.outside)
	for len(spans) > 1 && spans[0] == outside {
		spans, low = spans[1:], low+1<<shift
	}
	for len(spans) > 1 && spans[len(spans)-1] == outside {
		spans = spans[:len(spans)-1]
	}
	tree := subtree{edge: outside, steps: c.deepest + 1}
	if spans[0] != outside || below != outside || above != outside {
		tree.edge = w.node(gen.MeshdNode{Low: low, SpanShift: shift, Word: tupleWord[f.level]}, below, spans, above)
	}
	w.stack = w.stack[:base]
	return tree
}

func (w *writer) stride(f *fork, steps uint8) uint8 {
	// Twice as many spans as forks leave most prefixes alone in theirs. A few times more are worth
	// their room if they finish the word.
	const finishingBits = 3
	needed, stride := f.finest-f.bits, uint8(bits.Len32(f.count))
	switch {
	case len(w.tables.Edges) >= roomyEdges:
		stride = min(stride, narrowStride)
	case needed <= stride+1+finishingBits:
		stride = needed
	default:
		stride++
	}
	if f.height > steps {
		stride = max(stride, (needed+steps-1)/steps)
	}
	return min(stride, needed, widestStride)
}

// A cut lists the spans of one node, each of which fixes the word's first bits, on the writer's stack.
type cut struct {
	*writer
	level   level
	bits    uint8
	steps   uint8 // allowed below the node
	deepest uint8 // taken below the node
}

func (c *cut) pushHalves(f *fork) {
	for _, half := range f.halves {
		c.push(half, 1<<(c.bits-f.bits-1))
	}
}

// push lists the count spans of a region for which d decides.
func (c *cut) push(d diagram, count int) {
	f := c.diagrams.forkOn(c.level, d)
	if f == nil {
		c.repeat(d, count)
		return
	}
	end := len(c.stack) + count
	c.repeat(f.outside, int(f.low>>(wordBits-c.bits))&(count-1))
	if f.bits < c.bits {
		c.pushHalves(f)
	} else {
		below := c.write(d, c.steps)
		c.stack, c.deepest = append(c.stack, below.edge), max(c.deepest, below.steps)
	}
	c.repeat(f.outside, end-len(c.stack))
}

func (w *writer) repeat(d diagram, count int) {
	if count == 0 {
		return
	}
	edge := w.edge(d)
	for range count {
		w.stack = append(w.stack, edge)
	}
}

// node returns the edge to a node with these edges, which it adds unless there is an equal one.
func (w *writer) node(node gen.MeshdNode, below uint32, spans []uint32, above uint32) uint32 {
	t, first := w.tables, len(w.tables.Edges)
	t.Edges = append(append(append(t.Edges, below), spans...), above)
	node.Spans = uint16(len(spans))
	hash := hashNode(node, t.Edges[first:])
	if i, ok := w.byHash[hash]; ok {
		node.FirstEdge = t.Nodes[i].FirstEdge
		if t.Nodes[i] == node && slices.Equal(t.Edges[node.FirstEdge/2:][:len(spans)+2], t.Edges[first:]) {
			t.Edges = t.Edges[:first]
			return edgeToNode | w.mapIndex(i)
		}
	}
	node.FirstEdge, w.byHash[hash] = w.mapIndex(first), len(t.Nodes)
	t.Nodes = append(t.Nodes, node)
	return edgeToNode | w.mapIndex(len(t.Nodes)-1)
}

func (w *writer) mapIndex(i int) uint32 { return 2*uint32(i) + w.generation }

// hashNode needs no seed, since a collision only stores a node twice.
func hashNode(node gen.MeshdNode, edges []uint32) uint64 {
	const goldenRatio = 0x9e3779b97f4a7c15
	mix := func(hash, value uint64) uint64 { return bits.RotateLeft64((hash^value)*goldenRatio, 29) }
	hash := mix(mix(0, node.Low), uint64(node.SpanShift)<<8|uint64(node.Word))
	for _, edge := range edges {
		hash = mix(hash, uint64(edge))
	}
	return hash
}
