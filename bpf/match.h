// Finding a flow's rule. The agent compiles the rules' order, ports and prefixes into a table by port
// and a radix tree below it, so the work depends on how the addresses are spread, not on their number.
#pragma once

#include "rule.h"

// An edge leads to a node, or is a leaf. A leaf holds two rule slots, each plus one so that 0 means
// none: the rule for a destination that is this host's own, and above it the rule for any other.
#define EDGE_TO_NODE (1U << 31)
#define LEAF_BITS 15
#define LEAF_MASK ((1 << LEAF_BITS) - 1)
#define MAX_DEPTH 48

// A node splits one big-endian word of the tuple into `spans` equal spans from `low` on. Its edges
// are one for what lies below, one for each span, and one for what lies above.
struct node {
	__u64 low;
	__u32 first_edge;
	__u16 spans;
	__u8 span_shift;
	__u8 word;
};

struct port {
	__u32 udp, tcp; // edges
};

// Indexed by generation, direction and port, the last in network order.
TABLE(meshd_ports, struct port, 4 << 16);
// The generations take the even and the odd entries of these two, so that both can grow.
TABLE(meshd_nodes, struct node, 1);
TABLE(meshd_edges, __u32, 1);

INLINE __u32 descend(__u32 edge, const struct tuple *flow)
{
	const struct node *node = at(&meshd_nodes, edge & ~EDGE_TO_NODE);
	if (unlikely(!node))
		return 0;
	__u64 index = node->word;
	if (unlikely(index >= TUPLE_WORDS))
		return 0;
	__u64 word = bpf_be64_to_cpu(tuple_word(flow, index));
	__u32 branch = word < node->low ? 0 : 1 + min((word - node->low) >> node->span_shift, node->spans);
	const __u32 *next = at(&meshd_edges, node->first_edge + branch * 2);
	return likely(next) ? *next : 0;
}

INLINE __u32 find_leaf(__u32 edge, const struct tuple *flow)
{
#pragma nounroll
	for (int depth = 0; depth < MAX_DEPTH && edge & EDGE_TO_NODE; depth++)
		edge = descend(edge, flow);
	return edge;
}

INLINE bool is_own(const struct state *state, __u32 generation, const struct tuple *flow)
{
	return find_leaf(flow->v6 ? state->own[generation][1] : state->own[generation][0], flow);
}

INLINE __u32 port_edge(__u32 generation, bool inbound, bool tcp, __be16 port)
{
	const struct port *edges = at(&meshd_ports, (generation << 1 | inbound) << 16 | port);
	if (unlikely(!edges))
		return 0;
	return tcp ? edges->tcp : edges->udp;
}

// rule_below follows a port's edge, for a flow that runs from caller to endpoint.
INLINE const struct rule *rule_below(const struct state *state, __u32 generation, __u32 edge,
                                     const struct tuple *flow)
{
	edge = find_leaf(edge, flow);
	__u32 choice = edge & LEAF_MASK, foreign = edge >> LEAF_BITS;
	if (choice != foreign && unlikely(!is_own(state, generation, flow)))
		choice = foreign;
	return choice ? at(&meshd_rules, (choice - 1) * 2 + generation) : NULL;
}

INLINE __u32 generation_of(const struct state *state)
{
	return READ_ONCE(state->generation) & 1;
}

INLINE const struct rule *match(const struct state *state, bool inbound, const struct tuple *flow)
{
	__u32 generation = generation_of(state);
	__u32 edge = port_edge(generation, inbound, flow->protocol == IPPROTO_TCP, flow->destination_port);
	return edge ? rule_below(state, generation, edge, flow) : NULL;
}
