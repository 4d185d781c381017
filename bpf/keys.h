// The table in which every limit keeps one word for each of its keys.
//
// A key may live in either of two sets, each a cache line. One that owes nothing is as good as absent,
// so nothing sweeps the table, and a newcomer takes the place of whichever neighbour owes least.
//
// Race: a key that is evicted while another CPU charges it leaves that one charge to its successor.
#pragma once

#include "counters.h"

#define WAYS 4

struct key {
	__u64 tag;
	__u64 word; // a bucket's time, or a window's cell and count
};

struct key_set {
	struct key keys[WAYS];
};

TABLE(meshd_keys, struct key_set, 1);

// A bucket's word is the time at which it will be full again. Its debt is how far off that is.
INLINE __u64 bucket_debt(const struct limit *limit, __u64 word, __u64 now)
{
	__u64 debt = word - now;
	return debt > limit->horizon ? 0 : debt;
}

// A window's word holds the low bits of its latest cell's number, above the count of all its cells. That is
// stored plus one, so that a word of 0 is one never written.
INLINE __u64 window_word(const struct limit *limit, __u64 cell, __u64 count)
{
	return cell << limit->count_bits | (count + 1);
}

INLINE __u64 window_count(const struct limit *limit, __u64 word)
{
	return (word - 1) & ((1ULL << limit->count_bits) - 1);
}

// window_age returns how many cells ago the word was written. It is negative if the clock stepped
// back, or if another CPU read it a moment later.
INLINE __s64 window_age(const struct limit *limit, __u64 word, __u64 cell)
{
	__s64 age = (__s64)((cell - (word >> limit->count_bits)) << limit->count_bits) >> limit->count_bits;
	return word && age >= -(__s64)limit->horizon ? age : limit->cell_count;
}

// owed tells what a key owes at `now`, which for a window is a cell's number.
INLINE __u64 owed(const struct limit *limit, __u64 word, __u64 now)
{
	if (limit->algorithm != REASON_SLIDING_WINDOW)
		return bucket_debt(limit, word, now);
	return window_age(limit, word, now) < limit->cell_count ? window_count(limit, word) : 0;
}

INLINE __u32 set_index(const struct limit *limit, __u32 bits)
{
	return limit->first_set + ((__u64)bits * limit->set_count >> 32);
}

INLINE struct key *key_at(__u32 place)
{
	struct key_set *set = at(&meshd_keys, place / WAYS);
	return set ? &set->keys[masked(place, WAYS - 1)] : NULL;
}

#define NO_PLACE (~0U)
#define EVICTED (1ULL << 32)

// settle finds a key that is not in its first set, or makes room for it. It returns the key's place,
// with EVICTED if a key that owed something was forgotten.
GLOBAL __u64 settle(const struct limit *limit, __u64 tag, __u64 now)
{
	if (!limit)
		return NO_PLACE;
	__u32 first = set_index(limit, tag >> 32), second = set_index(limit, tag);
	struct key_set *sets[2] = {at(&meshd_keys, first), at(&meshd_keys, second)};
	if (!sets[0] || !sets[1])
		return NO_PLACE;
	// A set fills in order, and sends no key to another until it is full. Until then a newcomer also
	// spares the idle keys, which may soon want their places back.
	bool has_room = !READ_ONCE(sets[0]->keys[WAYS - 1].tag);
#pragma unroll
	for (int way = 0; way < WAYS; way++)
		if (!has_room && sets[1]->keys[way].tag == tag)
			return second * WAYS + way;

	__u64 least = NEVER;
	__u32 place = 0;
#pragma unroll
	for (int i = 0; i < 2 * WAYS; i++) {
		const struct key *key = &sets[i / WAYS]->keys[i % WAYS];
		__u64 held = READ_ONCE(key->tag);
		__u64 debt = held ? owed(limit, READ_ONCE(key->word), now) + has_room : 0;
		__u32 here = (i < WAYS ? first : second) * WAYS + i % WAYS;
		if (unlikely(held == tag)) // another CPU has just settled it
			return here;
		if (debt < least) {
			least = debt;
			place = here;
		}
		if (!debt)
			break;
	}

	struct key *key = key_at(place);
	if (!key)
		return NO_PLACE;
	// Two CPUs that meet a new key choose the same place, and only the first of them clears it.
	__u64 word = READ_ONCE(key->word);
	if (READ_ONCE(key->tag) == tag)
		return place;
	READ_ONCE(key->tag) = tag;
	if (least || !word)
		swap_if(&key->word, word, limit->algorithm == REASON_SLIDING_WINDOW ? 0 : now);
	return least ? place | EVICTED : place;
}

// find_key returns a key's entry and its place in the table, making one if need be.
INLINE struct key *find_key(const struct rule *rule, const struct limit *limit, __u64 tag, __u64 now,
                            __u32 *place)
{
	__u32 first = set_index(limit, tag >> 32);
	struct key_set *set = at(&meshd_keys, first);
	if (unlikely(!set))
		return NULL;
#pragma unroll
	for (int way = 0; way < WAYS; way++) {
		if (set->keys[way].tag == tag) {
			*place = first * WAYS + way;
			return &set->keys[way];
		}
	}
	__u64 settled = settle(limit, tag, now);
	if (settled & EVICTED) {
		struct counters *counters = counters_of(rule);
		if (counters)
			counters->evictions++;
	}
	*place = settled;
	return key_at(settled);
}
