// Applying a rule's limits together.
#pragma once

#include "bucket.h"
#include "window.h"

// A charge asks a rule's limits for some units, and holds their answer.
struct charge {
	__u32 amounts[UNITS]; // limits in a unit with none are passed over
	__u32 count;          // how many packets or calls a refusal counts as
	__u8 skipped;         // a bit for each limit whose `only` does not match

	__u8 taken; // a bit for each limit that was charged
	bool refused, rejects;
	bool shadowed; // a shadow rule would have refused
	enum reason reason;
	__u64 wait;  // nanoseconds in the queue, or after a refusal, until a retry could succeed
	__u64 queue; // names the key's queue, if a limit has one
};

// charge_packet asks for one frame, which as a super-packet stands for its segments.
INLINE void charge_packet(struct charge *charge, const struct packet *pkt, __u32 segment_size)
{
	__u32 segments = 1, bytes = pkt->length;
	__u32 headers = pkt->l4 - pkt->l3 + pkt->l4_size;
	if (unlikely(segment_size) && bytes > headers) {
		segments = min((bytes - headers + segment_size - 1) / segment_size, 0xffff);
		bytes = min(bytes + (segments - 1) * headers, 1 << 20);
	} else if (unlikely(pkt->fragment)) {
		// Later fragments have no ports, so the first pays for all. Only UDP says how much that is.
		__u32 stated = pkt->tuple.protocol == IPPROTO_UDP ? bpf_ntohl(pkt->sequence) >> 16 : 0;
		bytes = stated ? max(bytes, pkt->l4 - pkt->l3 + stated) : IP_MAX_LENGTH;
	}
	*charge = (struct charge){.amounts = {[UNIT_PACKETS] = segments, [UNIT_BYTES] = bytes},
	                          .count = segments};
}

INLINE const struct limit *limit_of(const struct rule *rule, __u32 index)
{
	return at(&meshd_limits, rule->limits[index]);
}

INLINE __u32 amount_for(const struct limit *limit, const struct charge *charge)
{
	return charge->amounts[limit->unit % UNITS];
}

// take charges one limit, and answers as bucket_take does.
INLINE __s64 take(const struct state *state, const struct rule *rule, const struct limit *limit, __u64 tag,
                  __u32 amount)
{
	__u64 now = clock_now(state, limit->coarse);
	bool window = limit->algorithm == REASON_SLIDING_WINDOW;
	__u64 moment = window ? now / limit->cell_ns : now << limit->time_shift;
	__u32 place;
	struct key *key = find_key(rule, limit, tag, moment, &place);
	if (unlikely(!key))
		return 0;
	if (window)
		return window_take(limit, key, window_of(limit, place, moment, amount), now);
	return bucket_take(limit, key, amount, moment);
}

GLOBAL int give_back_one(const struct rule *rule, const struct tuple *flow, const struct charge *charge,
                         __u32 index)
{
	const struct state *state = the_state();
	if (!state || !rule || !flow || !charge || !(charge->taken >> index & 1))
		return 0;
	const struct limit *limit = limit_of(rule, masked(index, MAX_LIMITS - 1));
	if (!limit)
		return 0;
	__u64 now = clock_now(state, limit->coarse);
	bool window = limit->algorithm == REASON_SLIDING_WINDOW;
	__u64 moment = window ? now / limit->cell_ns : now << limit->time_shift;
	__u32 place, amount = amount_for(limit, charge);
	struct key *key = find_key(rule, limit, tag_of(state, &limit->grouping, flow), moment, &place);
	if (key && window)
		window_give_back(limit, key, window_of(limit, place, moment, amount));
	else if (key)
		bucket_give_back(limit, key, amount);
	return 0;
}

// give_back returns what a charge took. Race: until then, another CPU sees those units as spent.
INLINE void give_back(const struct rule *rule, const struct tuple *flow, struct charge *charge)
{
	if (!charge->taken)
		return;
	for (int i = 0; i < MAX_LIMITS; i++)
		give_back_one(rule, flow, charge, i);
	charge->taken = 0;
}

// offer counts the demand on a shared limit, and tells whether this host has any share of it.
INLINE bool offer(const struct rule *rule, const struct limit *limit, __u32 index, __u32 amount)
{
	struct counters *counters = counters_of(rule);
	if (counters)
		counters->offered[index] += amount;
	return READ_ONCE(limit->cost);
}

INLINE void apply_limit(const struct state *state, const struct rule *rule, const struct tuple *flow,
                        struct charge *charge, __u32 index)
{
	const struct limit *limit = limit_of(rule, index);
	if (unlikely(!limit))
		return;
	__u32 amount = amount_for(limit, charge);
	if (!amount)
		return;
	__u64 tag = tag_of(state, &limit->grouping, flow);
	__s64 wait = -1;
	if (likely(!limit->shared) || offer(rule, limit, index, amount))
		wait = take(state, rule, limit, tag, amount);

	if (wait >= 0) {
		charge->taken |= 1 << index;
		if (unlikely(limit->max_wait) && !limit->shadow && wait >= charge->wait) {
			charge->wait = wait;
			charge->queue = scatter(tag + limit->first_set * 2);
			charge->reason = limit->algorithm;
			charge->rejects = limit->rejects;
		}
		return;
	}
	count_refusal(rule, flow, limit->algorithm, limit->shadow, charge->count);
	if (unlikely(limit->shadow)) {
		charge->shadowed = rule->shadow;
		return;
	}
	charge->refused = true;
	charge->reason = limit->algorithm;
	charge->rejects = limit->rejects;
	charge->wait = -1 - wait;
}

GLOBAL int apply_one_limit(const struct rule *rule, const struct tuple *flow, struct charge *charge,
                           __u32 index)
{
	const struct state *state = the_state();
	if (state && rule && flow && charge && !(charge->skipped >> index & 1))
		apply_limit(state, rule, flow, charge, masked(index, MAX_LIMITS - 1));
	return 0;
}

// apply_limits charges all of a rule's limits, or none.
INLINE void apply_limits(const struct rule *rule, const struct tuple *flow, struct charge *charge)
{
	for (int i = 0; i < MAX_LIMITS && i < rule->limit_count; i++) {
		apply_one_limit(rule, flow, charge, i);
		if (charge->refused || charge->shadowed) {
			give_back(rule, flow, charge);
			return;
		}
	}
}
