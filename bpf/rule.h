// Rules and limits, as the agent compiles them.
#pragma once

#include "packet.h"
#include "state.h"

#define MAX_LIMITS 8

enum protocol {
	PROTOCOL_UDP,
	PROTOCOL_TCP,
	PROTOCOL_REQUEST_REPLY,
	PROTOCOL_HTTP
} __attribute__((packed));

enum unit {
	UNIT_PACKETS,
	UNIT_BYTES,
	UNIT_CONNECTIONS,
	UNIT_REQUESTS
} __attribute__((packed));
#define UNITS 4

enum reason {
	REASON_TOKEN_BUCKET,
	REASON_LEAKY_BUCKET,
	REASON_SLIDING_WINDOW,
	REASON_BULKHEAD,
	REASON_BREAKER,
	REASON_MALFORMED,
	REASON_TIMEOUT, // names an answer, but is no refusal
} __attribute__((packed));
#define REFUSALS REASON_TIMEOUT

enum per {
	PER_TOTAL,
	PER_SOURCE,
	PER_DESTINATION,
	PER_CONNECTION
} __attribute__((packed));

// A grouping says which flows share a key.
struct grouping {
	enum per per;
	__be64 v4_mask; // for the second half of a source address
	__be64 v6_mask[2];
};

struct limit {
	enum reason algorithm;
	enum unit unit;
	bool shadow, rejects;
	bool coarse;     // it can do with the coarse clock
	bool shared;     // with a fleet: the agent changes cost, and 0 admits nothing
	__u8 time_shift; // a bucket's times are in nanoseconds << time_shift
	__u8 cost_shift;
	__u32 first_set, set_count; // its slice of meshd_keys

	__u64 cost;     // the time that refills one unit, << cost_shift
	__u64 burst;    // the debt that may be run up without waiting
	__u64 max_wait; // 0 without a queue
	__u64 horizon;  // no debt is greater, so a time that seems further ahead has passed

	struct grouping grouping;

	__u64 cell_ns, threshold;
	__u32 first_word; // its slice of meshd_cells
	__u8 cell_count, words_per_key;
	__u8 lane_shift; // a cell has 1 << lane_shift bits
	__u8 count_bits;

	__u64 fingerprint; // by which the agent knows an unchanged limit
	__u64 padding[2];
};

enum slot_kind {
	SLOT_CONNECTION,
	SLOT_REQUEST
};

struct rule {
	__u32 id;    // never used twice
	__u16 slot;  // its index in the tables of counters
	__u16 index; // in meshd_rules
	enum protocol protocol;
	enum unit counted; // what counters.admitted counts
	__u8 units;        // a bit for each unit that some limit has
	__u8 limit_count;
	bool inbound, shadow;
	bool drop_only; // it only ever passes or drops, so XDP can enforce it
	bool tracked;   // it follows connections
	bool strict;    // it limits the requests of callers that cannot be trusted
	bool has_breaker, breaker_rejects;
	__u16 limits[MAX_LIMITS]; // indexes into meshd_limits

	__u32 max_slots[2]; // by slot_kind; 0 for no bound
	struct grouping bulkhead;
	__u64 connect_ns, response_ns, idle_ns, slow_ns;
	__u64 http; // its key in meshd_http and meshd_answers
	char name[64];
	__u64 padding;
};

_Static_assert(sizeof(struct limit) % 64 == 0 && sizeof(struct rule) % 64 == 0, "each begins a cache line");

// Both generations share this table: a rule is at slot * 2 + generation.
TABLE(meshd_rules, struct rule, 1);
// A limit is never changed in place, but for the cost of a shared one.
TABLE(meshd_limits, struct limit, 1);

INLINE bool has_unit(const struct rule *rule, enum unit unit)
{
	return rule->units & 1 << unit;
}

INLINE bool has_requests(const struct rule *rule)
{
	return rule->protocol >= PROTOCOL_REQUEST_REPLY;
}

// fold is one term of an NH hash, under which inputs collide no more than by chance without the seed.
INLINE __u64 fold(__u64 word, __u64 seed)
{
	return (__u64)(__u32)(word + seed) * (__u32)((word >> 32) + (seed >> 32));
}

// scatter spreads a sum of folds over all 64 bits. The result is odd, so 0 can mean no key.
INLINE __u64 scatter(__u64 sum)
{
	sum = (sum ^ sum >> 32) * 0x9e3779b97f4a7c15;
	return (sum ^ sum >> 32) | 1;
}

#define TOTAL_TAG 1

// tag_of names the key to which a flow belongs.
INLINE __u64 tag_of(const struct state *state, const struct grouping *g, const struct tuple *flow)
{
	const __u64 *seeds = state->seeds;
	if (g->per == PER_TOTAL)
		return TOTAL_TAG;
	__u64 high = flow->source.halves[0], low = flow->source.halves[1];
	if (g->per == PER_SOURCE)
		return scatter(fold(high & g->v6_mask[0], seeds[0]) +
		               fold(low & (flow->v6 ? g->v6_mask[1] : g->v4_mask), seeds[1]));

	__u64 sum = fold(flow->destination.halves[1], seeds[3]);
	if (flow->v6)
		sum += fold(flow->destination.halves[0], seeds[2]) +
		       (g->per == PER_CONNECTION ? fold(high, seeds[0]) : 0);
	__u64 ports = flow->destination_port;
	if (g->per == PER_CONNECTION) {
		sum += fold(low, seeds[1]);
		ports |= (__u64)flow->source_port << 16;
	}
	return scatter(sum + fold(ports, seeds[4]));
}

// flow_tag names a flow together with a number.
INLINE __u64 flow_tag(const struct state *state, const struct tuple *flow, __u64 number)
{
	__u64 tag = tag_of(state, &(struct grouping){.per = PER_CONNECTION}, flow);
	return scatter(tag + fold(number, state->seeds[0]));
}
