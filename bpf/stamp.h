// A packet can cross several attached interfaces, so what has been done with it travels in
// skb->tc_index, which unlike skb->mark nothing routes or filters by. The values start at a random
// one, so that a data plane in another namespace does not take them for its own.
#pragma once

#include "rule.h"

enum stamp {
	STAMP_PAST_ALL,    // made here for this host's own end of a call: no hook looks at it
	STAMP_PAST_EGRESS, // made here for the far end, whose own rule sees it if that is on loopback
	STAMP_RELEASED_IN, // back from an inbound queue, on loopback by way of egress
	STAMP_RELEASED_OUT,
	STAMP_SEEN, // plus twice the slot of the rule that has seen it, plus one if as a reply
};

INLINE __u16 stamp_of(const struct state *state, const struct __sk_buff *skb)
{
	return skb->tc_index - state->stamp;
}

INLINE void stamp(const struct state *state, struct __sk_buff *skb, __u16 value)
{
	skb->tc_index = (__u16)(state->stamp + value);
}

INLINE __u16 seen_by(const struct rule *rule, bool reply)
{
	return STAMP_SEEN + rule->slot * 2 + reply;
}

INLINE bool exempt(__u16 stamped, bool ingress)
{
	return ingress ? stamped == STAMP_PAST_ALL : stamped <= STAMP_RELEASED_IN;
}
