// Bulkheads: exact counts of what is open, which unlike a limit's keys are never forgotten.
#pragma once

#include "job.h"

#define SLOT_TRIES 128
#define SLOT_COUNT_BITS 24
#define SLOT_COUNT_MASK ((1ULL << SLOT_COUNT_BITS) - 1)
#define UNBOUNDED SLOT_COUNT_MASK

// The slots that each key holds, where a bulkhead has keys. A count has the high bits of its key above
// it, since the kernel reuses a deleted entry at once, while another CPU may still point to it.
MAP(meshd_slots, HASH, __u64, __u64, 1, BPF_F_NO_PREALLOC);

INLINE __u64 slot_key(const struct job *job, enum slot_kind kind)
{
	const struct state *state = the_state();
	if (!state || job->rule.bulkhead.per == PER_TOTAL)
		return TOTAL_TAG;
	__u64 tag = tag_of(state, &job->rule.bulkhead, &job->key.flow);
	return scatter(tag + 2 * (job->rule.id * 2ULL + kind)) | 1ULL << 63;
}

INLINE __u64 *slot_gauge(__u32 slot, __u32 rule_id, __u32 kind)
{
	struct gauges *gauges = gauges_of(slot, rule_id);
	return gauges ? &gauges->slots[masked(kind, 1)] : NULL;
}

INLINE bool slots_full(const struct job *job, enum slot_kind kind)
{
	__u64 key = slot_key(job, kind);
	const __u64 *count = key == TOTAL_TAG ? slot_gauge(job->rule.slot, job->rule.id, kind)
	                                      : bpf_map_lookup_elem(&meshd_slots, &key);
	return count && (*count & SLOT_COUNT_MASK) >= job->rule.max_slots[kind];
}

// take_slot takes one of a key's slots, unless `most` are taken.
GLOBAL int take_slot(const struct job *job, __u32 kind, __u64 key, __u64 most)
{
	__u64 *gauge = job ? slot_gauge(job->rule.slot, job->rule.id, kind) : NULL;
	if (!gauge)
		return false;
	__u64 mark = key & ~SLOT_COUNT_MASK, first = mark + 1, lookup = key;
	for (int i = 0; i < SLOT_TRIES; i++) {
		__u64 *count = key == TOTAL_TAG ? gauge : bpf_map_lookup_elem(&meshd_slots, &lookup);
		if (count) {
			__u64 word = READ_ONCE(*count);
			if ((word & ~SLOT_COUNT_MASK) != mark)
				continue;
			if (word - mark >= most)
				return false;
			if (!swap_if(count, word, word + 1))
				continue;
		} else if (bpf_map_update_elem(&meshd_slots, &lookup, &first, BPF_NOEXIST)) {
			continue;
		}
		if (key != TOTAL_TAG)
			add(gauge, 1);
		return true;
	}
	return false;
}

// free_slots needs no rule, since a connection may outlast its own.
GLOBAL int free_slots(__u32 slot, __u32 rule_id, __u32 kind, __u64 key, __u64 freed)
{
	__u64 *gauge = slot_gauge(slot, rule_id, kind);
	if (gauge)
		add(gauge, -freed);
	__u64 mark = key & ~SLOT_COUNT_MASK, lookup = key;
	__u64 *count = key == TOTAL_TAG ? NULL : bpf_map_lookup_elem(&meshd_slots, &lookup);
	if (count && add(count, -freed) == mark + freed && swap_if(count, mark, 0))
		bpf_map_delete_elem(&meshd_slots, &lookup);
	return 0;
}
