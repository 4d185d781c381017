// The kernel's half of the breakers: it counts outcomes, and enforces the agent's verdicts.
#pragma once

#include "job.h"

#define PROBE_TRIES 64
#define DURATION_BUCKETS 48

enum outcome {
	OUTCOME_SUCCESS,
	OUTCOME_REFUSED,
	OUTCOME_UNREACHABLE,
	OUTCOME_TIMEOUT,
	OUTCOME_RESET,
	OUTCOME_STATUS,
	OUTCOME_ABANDONED,
	OUTCOME_CANCELLED,
	OUTCOMES,
};

enum gate {
	GATE_CLOSED,
	GATE_OPEN,
	GATE_HALF_OPEN
};

// Only the agent writes these. One for the zero endpoint of a rule overrides those of the others.
struct verdict {
	enum gate gate;
	__u32 generation;
	__u32 probes;
	bool forced;
	__u64 lapses_at; // so that a dead agent leaves nothing open
	__u64 open_for;
};

// Only the kernel writes these. A word that is "of a generation" has that in its high half.
struct outcomes {
	__u64 calls[OUTCOMES];
	__u64 successes, failures, slow; // of the calls that began and ended in one generation
	__u64 streak, longest_streak;    // of a generation
	__u64 probes;                    // of a generation
};

// Two buckets to each doubling, the first of them up to 3 << 12 ns.
struct durations {
	__u64 counts[DURATION_BUCKETS];
	__u64 sum_ns;
};

MAP(meshd_verdicts, HASH, struct endpoint_key, struct verdict, 1, BPF_F_NO_PREALLOC);
MAP(meshd_outcomes, HASH, struct endpoint_key, struct outcomes, 1, BPF_F_NO_PREALLOC);
MAP(meshd_durations, PERCPU_ARRAY, __u32, struct durations, 1, 0);
// Endpoints whose breaker may have to change. This only wakes the agent: the maps hold the truth.
RING(meshd_nudges, struct endpoint_key, 64 << 10);

enum call_flag {
	CALL_OPENING = 1 << 0, // a connection that has yet to make its first request
	CALL_PROBE = 1 << 1,   // it holds a place among the half-open breaker's probes
	CALL_SLOT = 1 << 2,    // it holds a request slot
	CALL_JUDGED = 1 << 3,  // its outcome has been counted, or never will be
	CALL_STALE = 1 << 4,   // its outcome means nothing to the breaker
	CALL_HEAD = 1 << 5,
	CALL_CONNECT = 1 << 6,
};

struct call {
	__u8 flags;
	__u8 generation; // its low bits
	__u16 followers; // calls just like it, pipelined behind it
};

INLINE struct endpoint_key endpoint_of(const struct job *job)
{
	return (struct endpoint_key){
		.address = job->key.flow.destination,
		.rule_id = job->key.rule_id,
		.port = job->key.flow.destination_port,
	};
}

static const struct outcomes no_outcomes;

INLINE struct outcomes *outcomes_of(const struct endpoint_key *key)
{
	struct outcomes *outcomes = bpf_map_lookup_elem(&meshd_outcomes, key);
	if (likely(outcomes))
		return outcomes;
	bpf_map_update_elem(&meshd_outcomes, key, &no_outcomes, BPF_NOEXIST);
	outcomes = bpf_map_lookup_elem(&meshd_outcomes, key);
	if (!outcomes)
		COUNT_TOTAL(untracked);
	return outcomes;
}

// in_generation returns the count in a word of a generation, which is 0 in any other.
INLINE __u32 in_generation(__u64 word, __u32 generation)
{
	return word >> 32 == generation ? word : 0;
}

GLOBAL int take_probe(struct job *job, __u32 generation, __u32 allowed)
{
	if (!job)
		return false;
	struct endpoint_key endpoint = endpoint_of(job);
	struct outcomes *outcomes = outcomes_of(&endpoint);
	if (!outcomes)
		return false;
	for (int i = 0; i < PROBE_TRIES; i++) {
		__u64 word = READ_ONCE(outcomes->probes);
		__u32 taken = in_generation(word, generation);
		if (taken >= allowed)
			return false;
		if (swap_if(&outcomes->probes, word, (__u64)generation << 32 | (taken + 1)))
			return true;
	}
	return false;
}

GLOBAL int give_back_probe(struct job *job, struct call *call)
{
	if (!job || !call)
		return 0;
	call->flags = (call->flags & ~CALL_PROBE) | CALL_STALE;
	struct endpoint_key endpoint = endpoint_of(job);
	struct outcomes *outcomes = outcomes_of(&endpoint);
	if (!outcomes)
		return 0;
	for (int i = 0; i < PROBE_TRIES; i++) {
		__u64 word = READ_ONCE(outcomes->probes);
		if ((__u8)(word >> 32) != call->generation || !(__u32)word ||
		    swap_if(&outcomes->probes, word, word - 1))
			break;
	}
	return 0;
}

// free_probe gives a call's place among the probes, if it has one, to the next caller.
INLINE int free_probe(struct job *job, struct call *call)
{
	return unlikely(call->flags & CALL_PROBE) ? give_back_probe(job, call) : 0;
}

// pass_breaker tells whether a call may go ahead, and notes in it under which verdict.
GLOBAL int pass_breaker(struct job *job, struct call *call)
{
	if (!job || !call)
		return true;
	struct endpoint_key endpoint = endpoint_of(job);
	const struct verdict *verdict = bpf_map_lookup_elem(&meshd_verdicts, &endpoint);
	__u32 generation = verdict ? verdict->generation : 0;
	bool has_place = call->flags & CALL_PROBE && call->generation == (__u8)generation;
	call->flags &= ~(CALL_PROBE | CALL_STALE);
	call->generation = generation;

	endpoint = (struct endpoint_key){.rule_id = job->key.rule_id};
	const struct verdict *for_all = bpf_map_lookup_elem(&meshd_verdicts, &endpoint);
	if (for_all)
		return for_all->gate == GATE_CLOSED;
	if (!verdict || verdict->gate == GATE_CLOSED || job->now >= verdict->lapses_at)
		return true;
	if (verdict->gate == GATE_OPEN || !(has_place || take_probe(job, generation, verdict->probes)))
		return false;
	call->flags |= CALL_PROBE;
	return true;
}

INLINE void count_duration(__u32 slot, __u64 ns)
{
	struct durations *durations = at(&meshd_durations, slot);
	if (!durations)
		return;
	// With its top bit at 13 + n, a duration is in bucket 2n or 2n + 1, as the next bit says.
	__u64 rest = min(max(ns, (1 << 13) + 1) - 1, (1ULL << 37) - 1) >> 12, doublings = 0;
#pragma unroll
	for (int step = 16; step; step /= 2) {
		__u64 shift = (__u64)((__s64)((2ULL << step) - 1 - rest) >> 63) & step;
		rest >>= shift;
		doublings += shift;
	}
	__u64 bucket = doublings * 2 + (rest & 1);
	barrier_var(bucket);
	if (bucket < DURATION_BUCKETS)
		durations->counts[bucket]++;
	durations->sum_ns += ns;
}

// Race: of two outcomes counted at one moment, either may be taken as the later in the streak.
INLINE void count_streak(struct outcomes *outcomes, __u32 generation, bool failed)
{
	__u64 word = READ_ONCE(outcomes->streak), none = (__u64)generation << 32;
	if (word != none && (!failed || !in_generation(word, generation)))
		swap_if(&outcomes->streak, word, none);
	if (!failed)
		return;
	word = add(&outcomes->streak, 1) + 1;
	if ((__u32)word > in_generation(outcomes->longest_streak, generation))
		outcomes->longest_streak = word;
}

// judge counts a call's outcome, once.
GLOBAL int judge(struct job *job, struct call *call, __u64 outcome, __u64 duration)
{
	if (!job || !call || call->flags & CALL_JUDGED || outcome >= OUTCOMES)
		return 0;
	call->flags |= CALL_JUDGED;
	struct endpoint_key endpoint = endpoint_of(job);
	struct outcomes *outcomes = outcomes_of(&endpoint);
	if (!outcomes)
		return 0;
	add(&outcomes->calls[outcome], 1);
	if (outcome == OUTCOME_CANCELLED)
		return free_probe(job, call);
	count_duration(job->rule.slot, duration);

	bool probe = call->flags & CALL_PROBE;
	call->flags &= ~CALL_PROBE; // its place stays taken
	if (!job->rule.has_breaker || call->flags & CALL_STALE)
		return 0;
	const struct verdict *verdict = bpf_map_lookup_elem(&meshd_verdicts, &endpoint);
	__u32 generation = verdict ? verdict->generation : 0;
	if (call->generation != (__u8)generation)
		return 0;
	bool failed = outcome != OUTCOME_SUCCESS, slow = job->rule.slow_ns && duration > job->rule.slow_ns;
	// The agent may read at any moment, so what qualifies a call is counted before the call.
	if (slow)
		add(&outcomes->slow, 1);
	count_streak(outcomes, generation, failed);
	add(failed ? &outcomes->failures : &outcomes->successes, 1);
	if (failed || slow || probe)
		bpf_ringbuf_output(&meshd_nudges, &endpoint, sizeof(endpoint), 0);
	return 0;
}
