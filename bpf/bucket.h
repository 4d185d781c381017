// Token and leaky buckets, as one algorithm (GCRA): a leaky bucket is one with no burst.
#pragma once

#include "keys.h"

INLINE __u64 bucket_charge(const struct limit *limit, __u32 amount)
{
	return amount * READ_ONCE(limit->cost) >> limit->cost_shift;
}

// bucket_wait returns how long a charge must wait. One that is larger than the whole burst goes when
// the bucket is full, and leaves the rest as debt.
INLINE __u64 bucket_wait(const struct limit *limit, __u64 debt, __u64 charge)
{
	__u64 room = limit->burst - min(charge, limit->burst);
	return debt > room ? debt - room : 0;
}

// bucket_take charges a bucket. It returns the nanoseconds to wait, or for a refusal, which writes
// nothing, minus those until it would not have been one.
INLINE __s64 bucket_take(const struct limit *limit, struct key *key, __u32 amount, __u64 now)
{
	__u64 charge = bucket_charge(limit, amount);
	__u64 word = READ_ONCE(key->word);
	__u64 debt = bucket_debt(limit, word, now);
	__u64 wait = bucket_wait(limit, debt, charge);
	if (wait <= limit->max_wait && unlikely(!swap_if(&key->word, word, now + debt + charge))) {
		// Another CPU has just brought the word up to date, so adding is enough, and cannot fail.
		wait = bucket_wait(limit, bucket_debt(limit, add(&key->word, charge), now), charge);
		if (wait > limit->max_wait)
			add(&key->word, -charge);
	}
	if (wait > limit->max_wait)
		return -1 - (__s64)((wait - limit->max_wait) >> limit->time_shift);
	return wait >> limit->time_shift;
}

INLINE void bucket_give_back(const struct limit *limit, struct key *key, __u32 amount)
{
	add(&key->word, -bucket_charge(limit, amount));
}
