// The life of a call: let in by the breaker, the limits and the bulkhead, then timed, then judged.
#pragma once

#include "bulkhead.h"
#include "conn.h"

#define PROBE_GRACE SECOND // for which a probe that has connected may wait to make its request
#define LINGER SECOND
#define ANSWER_LINGER (10 * SECOND)
#define REJECTION_INTERVAL MILLISECOND
#define REJECTION_BURST 1000

INLINE struct call *call_at(struct conn *conn, __u32 index)
{
	return &conn->calls[masked(conn->first_call + index, MAX_CALLS - 1)];
}

INLINE bool is_opening(struct conn *conn)
{
	return conn->call_count && call_at(conn, 0)->flags & CALL_OPENING;
}

INLINE void judge_first(struct job *job, struct conn *conn, enum outcome outcome)
{
	if (conn->call_count)
		judge(job, call_at(conn, 0), outcome, job->now - conn->started_at);
}

INLINE void await_response(const struct job *job, struct conn *conn)
{
	conn->deadline = job->rule.response_ns ? job->now + job->rule.response_ns : 0;
}

// finish_first ends the first outstanding call and its followers, which starts the clock of the next.
// Unless that is to end too, it is parted from its own followers, so as to have its own outcome.
GLOBAL int finish_first(struct job *job, struct conn *conn, __u32 next_too)
{
	if (!job || !conn || !conn->call_count)
		return 0;
	struct call *call = call_at(conn, 0);
	free_probe(job, call);
	if (call->flags & CALL_SLOT)
		free_slots(conn->slot, conn->key.rule_id, SLOT_REQUEST, conn->slot_keys[SLOT_REQUEST],
		           1 + call->followers);
	conn->first_call++;
	conn->responding = false;
	conn->started_at = job->now;
	conn->deadline = 0;
	if (!--conn->call_count) {
		conn->probe_until = 0;
		conn->slot_keys[SLOT_REQUEST] = 0;
		return 0;
	}
	await_response(job, conn);
	struct call *next = call_at(conn, 0);
	if (next->followers && !next_too) {
		next->followers--;
		*call = (struct call){.flags = next->flags, .generation = next->generation};
		conn->first_call--;
		conn->call_count++;
	}
	return 0;
}

INLINE void finish_call(struct job *job, struct conn *conn)
{
	finish_first(job, conn, false);
}

// finish_calls ends all outstanding calls, and counts none that has not been judged.
INLINE int finish_calls(struct job *job, struct conn *conn)
{
	for (int i = 0; i < MAX_CALLS && READ_ONCE(conn->call_count); i++)
		finish_first(job, conn, true);
	return 0;
}

INLINE void free_connection_slot(struct conn *conn)
{
	if (conn->slot_keys[SLOT_CONNECTION])
		free_slots(conn->slot, conn->key.rule_id, SLOT_CONNECTION, conn->slot_keys[SLOT_CONNECTION],
		           1);
	conn->slot_keys[SLOT_CONNECTION] = 0;
}

INLINE bool take_connection_slot(struct job *job, struct conn *conn, __u64 most)
{
	if (!job->rule.max_slots[SLOT_CONNECTION] || conn->slot_keys[SLOT_CONNECTION])
		return true;
	__u64 key = slot_key(job, SLOT_CONNECTION);
	if (!take_slot(job, SLOT_CONNECTION, key, most))
		return false;
	conn->slot_keys[SLOT_CONNECTION] = key;
	return true;
}

// leave moves a connection to a phase in which it has no calls, slots or deadlines.
GLOBAL int leave(struct job *job, struct conn *conn, __u32 phase)
{
	if (!job || !conn)
		return 0;
	finish_calls(job, conn);
	free_connection_slot(conn);
	conn->phase = phase;
	conn->deadline = conn->idle_at = conn->held_until = 0;
	conn->forget_at = job->now + (phase == PHASE_ANSWERED ? ANSWER_LINGER : LINGER);
	return 0;
}

// reset_end orders a reset at the end of what the other end has sent. If the receiver has had less, it
// answers with an acknowledgement, and the connection's entry resets that exactly.
INLINE void reset_end(struct job *job, struct conn *conn, enum end to)
{
	order(job, to, side_of(conn, other(to))->sent, side_of(conn, to)->sent, RST | ACK);
}

INLINE int abort_conn(struct job *job, struct conn *conn)
{
	reset_end(job, conn, CALLER);
	if (conn->phase != PHASE_STANDING_IN)
		reset_end(job, conn, ENDPOINT);
	return leave(job, conn, PHASE_ABORTED);
}

INLINE void order_answer(struct job *job, const struct conn *conn)
{
	order(job, CALLER, conn->sides[ENDPOINT].next, conn->sides[CALLER].sent, FIN | PSH | ACK);
	job->orders[CALLER].answer = conn->answer;
}

// answer sends the connection's answer in the endpoint's place, and resets the endpoint.
GLOBAL int answer(struct job *job, struct conn *conn)
{
	if (!job || !conn)
		return 0;
	order_answer(job, conn);
	if (conn->phase != PHASE_STANDING_IN)
		order(job, ENDPOINT, conn->sides[CALLER].next, conn->sides[ENDPOINT].sent, RST | ACK);
	return leave(job, conn, PHASE_ANSWERED);
}

INLINE void order_syn_ack(struct job *job, const struct conn *conn)
{
	order(job, CALLER, conn->sides[ENDPOINT].next - 1, conn->first_seq, SYN | ACK);
}

// stand_in takes the endpoint's place in a connection that has carried nothing, to answer its request.
GLOBAL int stand_in(struct job *job, struct conn *conn, __u32 reason)
{
	if (!job || !conn)
		return 0;
	if (conn->phase == PHASE_CONNECTING) {
		conn->sides[ENDPOINT].next = conn->sides[ENDPOINT].sent = bpf_get_prandom_u32();
		order_syn_ack(job, conn);
	}
	conn->answer = (struct answer_choice){.reason = reason};
	leave(job, conn, PHASE_STANDING_IN);
	conn->sides[CALLER].check_at = conn->sides[ENDPOINT].check_at = job->now + ANSWER_LINGER;
	return 0;
}

// may_reject tells whether an answer may go to a source that no handshake has vouched for.
GLOBAL int may_reject(const struct job *job)
{
	if (!job)
		return false;
	const struct tuple *flow = &job->key.flow;
	if (flow->v6 ? flow->destination.bytes[0] == 0xff : flow->destination.bytes[12] >= 224)
		return false;
	if (job->route.macs[ENDPOINT].bytes[0] & 1) // a broadcast
		return false;
	if (!job->rule.inbound || job->route.ifindex == LOOPBACK_IFINDEX)
		return true;
	struct gauges *gauges = gauges_of(job->rule.slot, job->rule.id);
	return gauges && pace(&gauges->rejections_full_at, job->now, REJECTION_INTERVAL, REJECTION_BURST);
}

// refuse counts a refusal by anything but a limit, and marks the charge as a limit would.
GLOBAL int refuse(struct job *job, struct charge *charge, __u32 reason)
{
	if (!job || !charge)
		return 0;
	count_refusal(&job->rule, &job->key.flow, reason, job->rule.shadow, 1);
	charge->shadowed = job->rule.shadow;
	charge->refused = !job->rule.shadow;
	charge->rejects = reason != REASON_BREAKER || job->rule.breaker_rejects;
	charge->reason = reason;
	charge->wait = 0;
	return 0;
}

INLINE bool turned_away(const struct charge *charge)
{
	return charge->refused || charge->shadowed;
}

// pay applies the limits to a charge, which may be refused, or give the job a departure time.
INLINE void pay(struct __sk_buff *skb, struct job *job, struct charge *charge)
{
	apply_limits(&job->rule, &job->key.flow, charge);
	if (unlikely(charge->queue) && !turned_away(charge))
		schedule(skb, job, charge);
}

// admit takes a call past the breaker and the limits. The call is not yet begun.
INLINE void admit(struct __sk_buff *skb, struct job *job, struct call *call, struct charge *charge, bool paid)
{
	if (job->rule.has_breaker && !pass_breaker(job, call))
		refuse(job, charge, REASON_BREAKER);
	else if (!paid)
		pay(skb, job, charge);
	if (turned_away(charge) || job->departure)
		free_probe(job, call);
}

// begin_call adds a call to those outstanding. One that a shadow rule would have refused has no outcome.
INLINE void begin_call(struct job *job, struct conn *conn, struct call call, const struct charge *charge)
{
	if (charge->shadowed)
		call.flags |= CALL_JUDGED;
	if (call.flags & CALL_PROBE)
		conn->probe_until = job->now + PROBE_GRACE;
	if (!conn->call_count)
		conn->started_at = job->now;
	struct call *last = call_at(conn, conn->call_count - 1);
	if (conn->call_count > 1 && last->flags == call.flags && last->generation == call.generation &&
	    !(call.flags & CALL_PROBE) && last->followers < 0xffff)
		last->followers++;
	else
		*call_at(conn, conn->call_count++) = call;
}

// begin_request lets a request in, or leaves the reason why not in job->request or job->departure.
GLOBAL int begin_request(struct __sk_buff *skb, struct job *job, struct conn *conn, __u32 flags,
                         __u32 skipped)
{
	if (!job || !conn)
		return false;
	struct charge *charge = &job->request;
	*charge = (struct charge){.amounts[UNIT_REQUESTS] = 1, .count = 1, .skipped = skipped};
	struct call call = {.flags = flags};
	if (is_opening(conn)) { // a new connection and its first request are one call
		struct call *opening = call_at(conn, 0);
		call.flags |= opening->flags & CALL_PROBE;
		call.generation = opening->generation;
		charge->shadowed = opening->flags & CALL_JUDGED;
		conn->call_count = 0;
	}
	if (!charge->shadowed)
		admit(skb, job, &call, charge, conn->paid || !has_unit(&job->rule, UNIT_REQUESTS));
	conn->paid = job->departure;
	if (job->departure)
		return false;

	if (job->rule.max_slots[SLOT_REQUEST] && !turned_away(charge)) {
		__u64 *key = &conn->slot_keys[SLOT_REQUEST];
		if (!*key)
			*key = slot_key(job, SLOT_REQUEST);
		if (take_slot(job, SLOT_REQUEST, *key, job->rule.max_slots[SLOT_REQUEST])) {
			call.flags |= CALL_SLOT;
		} else {
			refuse(job, charge, REASON_BULKHEAD);
			free_probe(job, &call);
		}
	}
	if (charge->refused) {
		give_back(&job->rule, &job->key.flow, &job->charge);
		return false;
	}
	if (job->rule.counted == UNIT_REQUESTS && !charge->shadowed)
		count_admitted(&job->rule, 1);
	if (!conn->call_count)
		conn->request_seq = conn->sides[CALLER].next;
	begin_call(job, conn, call, charge);
	return true;
}
