// Enforcing a rule that follows no connection. Most packets need only a pass or a drop, and end here.
#pragma once

#include "queue.h"
#include "syns.h"

// hides_header refuses a first fragment that leaves part of its TCP header to the next.
INLINE bool hides_header(const struct rule *rule, const struct packet *pkt)
{
	if (likely(pkt->l4_size || !pkt->fragment))
		return false;
	count_refusal(rule, &pkt->tuple, REASON_MALFORMED, rule->shadow, 1);
	return !rule->shadow;
}

enum ruling {
	RULING_PASS,
	RULING_DROP,
	RULING_MORE // the charge calls for a rejection or a wait, which only TC can carry out
};

INLINE void count_passed(const struct rule *rule, const struct charge *charge)
{
	count_admitted(rule, charge->amounts[rule->counted % UNITS]);
}

// A packet on its way through a hook.
struct passage {
	__u32 segment_size; // of a super-packet
	bool released;      // from a queue, so it has paid
};

INLINE enum ruling police(const struct state *state, const struct rule *rule, const struct packet *pkt,
                          struct passage passage, struct charge *charge)
{
	if (hides_header(rule, pkt))
		return RULING_DROP;
	charge_packet(charge, pkt, passage.segment_size);
	if (unlikely(passage.released)) {
		charge->amounts[UNIT_CONNECTIONS] = is_syn(pkt);
		count_passed(rule, charge);
		return RULING_PASS;
	}
	enum syn_is syn = unlikely(is_syn(pkt)) ? recall_syn(rule, pkt) : SYN_COPY;
	if (unlikely(syn == SYN_QUEUED))
		return RULING_DROP;
	charge->amounts[UNIT_CONNECTIONS] = syn == SYN_NEW;

	if (likely(rule->limit_count == 1))
		apply_limit(state, rule, &pkt->tuple, charge, 0);
	else
		apply_limits(rule, &pkt->tuple, charge);
	if (charge->refused)
		return charge->rejects ? RULING_MORE : RULING_DROP;
	if (unlikely(charge->shadowed))
		return RULING_PASS;
	if (unlikely(charge->queue) && (charge->wait || last_in_line(state, charge->queue)))
		return RULING_MORE;
	if (syn == SYN_NEW)
		remember_syn(rule, pkt, 0);
	count_passed(rule, charge);
	return RULING_PASS;
}
