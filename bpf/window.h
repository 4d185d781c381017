// Sliding windows. A key's word holds the sum of its cells, so one compare-and-swap admits a packet.
// The cells form a ring, packed several to a word. Race: a charge that another CPU makes in the instant
// that the window slides may be retired with the cell before it, and so be counted for a shorter time.
#pragma once

#include "keys.h"

#define MAX_CELLS 60
#define WINDOW_TRIES 32

TABLE(meshd_cells, __u64, 1);

// One key's window at one moment.
struct window {
	__u64 cell; // the current cell's number
	__u32 place;
	__u32 amount;
};

struct lane {
	__u64 *word;
	__u32 shift;
};

INLINE __u32 first_word_of(const struct limit *limit, __u32 place)
{
	return limit->first_word + (place - limit->first_set * WAYS) * limit->words_per_key;
}

INLINE struct lane lane_of(const struct limit *limit, __u32 place, __u64 cell)
{
	__u32 bit = (__u32)(cell % limit->cell_count) << limit->lane_shift;
	return (struct lane){at(&meshd_cells, first_word_of(limit, place) + bit / 64), bit % 64};
}

INLINE __u64 lane_count(const struct limit *limit, struct lane lane)
{
	return lane.word ? READ_ONCE(*lane.word) >> lane.shift & ~0ULL >> (64 - (1 << limit->lane_shift)) : 0;
}

INLINE __u64 cell_read(const struct limit *limit, __u32 place, __u64 cell)
{
	return lane_count(limit, lane_of(limit, place, cell));
}

// cells_sum sums the `count` cells that end with the current one.
GLOBAL __u64 cells_sum(const struct limit *limit, const struct window *w, __u32 count)
{
	__u64 sum = 0;
	for (__u32 i = 0; limit && w && i < MAX_CELLS && i < count; i++)
		sum += cell_read(limit, w->place, w->cell + limit->cell_count - i);
	return sum;
}

// cells_retire empties those cells, and leaves their neighbours in the word as they are.
GLOBAL int cells_retire(const struct limit *limit, const struct window *w, __u32 count)
{
	for (__u32 i = 0; limit && w && i < MAX_CELLS && i < count; i++) {
		struct lane lane = lane_of(limit, w->place, w->cell + limit->cell_count - i);
		__u64 held = lane_count(limit, lane);
		if (held)
			add(lane.word, -(held << lane.shift));
	}
	return 0;
}

// cells_clear empties the ring of a key whose cells have all passed, or were another key's. Race: a CPU
// that is late may empty another's first charge, which window_slide then finds missing.
GLOBAL int cells_clear(const struct limit *limit, const struct window *w, const struct key *key, __u64 word)
{
	if (!limit || !w || !key)
		return 0;
	for (int i = 0; i < MAX_CELLS && i < limit->words_per_key; i++) {
		__u64 *cells = at(&meshd_cells, first_word_of(limit, w->place) + i);
		if (cells && *cells && READ_ONCE(key->word) == word)
			*cells = 0;
	}
	return 0;
}

// window_slide brings a word up to the current cell, and retires those that have left the window.
INLINE void window_slide(const struct limit *limit, const struct window *w, struct key *key, __u64 word)
{
	__u64 age = window_age(limit, word, w->cell), count = window_count(limit, word);
	if (age >= limit->cell_count) {
		cells_clear(limit, w, key, word); // before the swap, which lets other CPUs add
		swap_if(&key->word, word, window_word(limit, w->cell, 0));
		return;
	}
	__u64 leaving = cells_sum(limit, w, age);
	count -= min(count, leaving);
	if (count >= limit->threshold) // never stay shut on a count that the cells do not bear out
		count = min(count, cells_sum(limit, w, limit->cell_count) - leaving);
	if (swap_if(&key->word, word, window_word(limit, w->cell, count)) && leaving)
		cells_retire(limit, w, age);
}

// window_retry returns the cells that must pass before the window admits again.
GLOBAL __u64 window_retry(const struct limit *limit, const struct window *w, __u64 count)
{
	if (!limit || !w)
		return 0;
	for (int i = 1; i < MAX_CELLS && i < limit->cell_count; i++) {
		count -= min(count, cell_read(limit, w->place, w->cell + i));
		if (count < limit->threshold)
			return i;
	}
	return limit->cell_count;
}

INLINE void cell_add(const struct limit *limit, const struct window *w, __u64 amount)
{
	struct lane lane = lane_of(limit, w->place, w->cell);
	if (lane.word)
		add(lane.word, amount << lane.shift);
}

enum attempt {
	ATTEMPT_ADMITTED,
	ATTEMPT_REFUSED,
	ATTEMPT_LOST, // to another CPU
	ATTEMPT_STALE // the window has to slide first
};

INLINE enum attempt window_attempt(const struct limit *limit, struct window *w, struct key *key, __u64 word)
{
	__s64 age = window_age(limit, word, w->cell);
	if (unlikely(age > 0))
		return ATTEMPT_STALE;
	w->cell -= age;
	if (window_count(limit, word) >= limit->threshold)
		return ATTEMPT_REFUSED;
	if (unlikely(!swap_if(&key->word, word, word + w->amount)))
		return ATTEMPT_LOST;
	cell_add(limit, w, w->amount);
	return ATTEMPT_ADMITTED;
}

// A cell that holds the threshold shuts the window until it leaves, so more than that need not fit.
INLINE struct window window_of(const struct limit *limit, __u32 place, __u64 cell, __u32 amount)
{
	return (struct window){.cell = cell, .place = place, .amount = min(amount, limit->threshold)};
}

GLOBAL int window_contend(const struct limit *limit, struct window *w, struct key *key)
{
	if (!limit || !w || !key)
		return ATTEMPT_REFUSED;
	for (int i = 0; i < WINDOW_TRIES; i++) {
		__u64 word = READ_ONCE(key->word);
		enum attempt attempt = window_attempt(limit, w, key, word);
		if (attempt <= ATTEMPT_REFUSED)
			return attempt;
		if (attempt == ATTEMPT_STALE)
			window_slide(limit, w, key, word);
	}
	return ATTEMPT_REFUSED;
}

// window_take charges a window, and answers as bucket_take does. Only requests need to know when to retry.
INLINE __s64 window_take(const struct limit *limit, struct key *key, struct window w, __u64 now)
{
	enum attempt attempt = window_attempt(limit, &w, key, READ_ONCE(key->word));
	if (unlikely(attempt > ATTEMPT_REFUSED))
		attempt = window_contend(limit, &w, key);
	if (attempt == ATTEMPT_ADMITTED)
		return 0;
	if (limit->unit != UNIT_REQUESTS)
		return -1;
	__u64 opens = w.cell + window_retry(limit, &w, window_count(limit, key->word));
	return -1 - (__s64)(opens * limit->cell_ns - now);
}

// window_give_back undoes a charge of a moment ago. Race: if the window slid meanwhile, it stays.
INLINE void window_give_back(const struct limit *limit, struct key *key, struct window w)
{
	if (!window_age(limit, READ_ONCE(key->word), w.cell) &&
	    cell_read(limit, w.place, w.cell) >= w.amount) {
		add(&key->word, -(__u64)w.amount);
		cell_add(limit, &w, -(__u64)w.amount);
	}
}
