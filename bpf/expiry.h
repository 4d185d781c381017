// What falls due on a connection: timeouts, and asking whether a silent end is still there.
#pragma once

#include "requests.h"

#define PATIENCE (300 * SECOND)     // with a silent end
#define SLOT_PATIENCE (10 * SECOND) // the same, under a bulkhead
#define KEEPALIVE_INTERVAL SECOND
#define KEEPALIVE_PROBES 3

INLINE bool has_bulkhead(const struct rule *rule)
{
	return rule->max_slots[SLOT_CONNECTION] || rule->max_slots[SLOT_REQUEST];
}

INLINE void heard(const struct job *job, struct side *side)
{
	side->probes = 0;
	side->check_at =
		job->now + (has_bulkhead(&job->rule) && !job->rule.shadow ? SLOT_PATIENCE : PATIENCE);
}

// awaits_caller tells whether the endpoint has taken all of an unfinished request, and wants more.
INLINE bool awaits_caller(const struct job *job, const struct conn *conn)
{
	const struct side *caller = &conn->sides[CALLER], *endpoint = &conn->sides[ENDPOINT];
	return speaks_http(job, conn) && conn->phase == PHASE_ESTABLISHED && conn->call_count == 1 &&
	       !conn->held_until && !caller->finished && !http_between_messages(&conn->framers[CALLER]) &&
	       endpoint->acked == caller->sent && !endpoint->window_shut;
}

// time_out ends a connection at a deadline, and releases both of its ends.
GLOBAL int time_out(struct job *job, struct conn *conn, __u32 kind)
{
	if (!job || !conn)
		return 0;
	bool connecting = conn->phase == PHASE_CONNECTING;
	bool awaited = conn->call_count && (connecting || !is_opening(conn));
	struct call *call = call_at(conn, 0);
	if (awaited) {
		if (conn->responding) // a response that stalls fails, whatever its status said
			call->flags &= ~CALL_JUDGED;
		judge_first(job, conn, OUTCOME_TIMEOUT);
	}
	report(&job->rule, &job->key.flow, kind, REASON_TIMEOUT, job->rule.shadow);
	struct counters *counters = counters_of(&job->rule);
	if (counters && kind == EVENT_IDLE_TIMEOUT)
		counters->idle_timeouts++;
	if (job->rule.shadow) {
		conn->deadline = conn->idle_at = 0;
		return 0;
	}

	const struct side *caller = &conn->sides[CALLER];
	bool up_to_date = !job->rule.inbound || caller->acked == conn->sides[ENDPOINT].next;
	if (!speaks_http(job, conn) || !awaited || conn->responding || caller->finished || !up_to_date)
		return abort_conn(job, conn);
	if (connecting) {
		reset_end(job, conn, ENDPOINT);
		return stand_in(job, conn, REASON_TIMEOUT);
	}
	conn->answer = (struct answer_choice){.reason = REASON_TIMEOUT, .head_only = call->flags & CALL_HEAD};
	return answer(job, conn);
}

// check_deadlines runs at each packet as well as from the timer, so it holds with no agent.
INLINE void check_deadlines(struct job *job, struct conn *conn)
{
	if (unlikely(conn->deadline - 1 < job->now)) {
		if (awaits_caller(job, conn))
			conn->deadline = 0; // its next byte starts the clock again
		else
			time_out(job, conn,
			         conn->phase == PHASE_CONNECTING ? EVENT_CONNECT_TIMEOUT
			                                         : EVENT_RESPONSE_TIMEOUT);
	}
	if (unlikely(conn->idle_at - 1 < job->now)) {
		if (job->rule.idle_ns && !conn->held_until)
			time_out(job, conn, EVENT_IDLE_TIMEOUT);
		else
			conn->idle_at = job->rule.idle_ns ? job->now + job->rule.idle_ns : 0;
	}
}

// check_probes frees the places of a breaker's probes that no deadline is sure to end.
GLOBAL int check_probes(struct job *job, struct conn *conn)
{
	if (!job || !conn || conn->probe_until - 1 >= job->now)
		return 0;
	conn->probe_until = conn->deadline ? job->now + PROBE_GRACE : 0;
	for (int i = 0; i < MAX_CALLS && i < READ_ONCE(conn->call_count) && !READ_ONCE(conn->deadline); i++)
		free_probe(job, call_at(conn, i));
	return 0;
}

// prod sends an end a segment from before its window, which it must acknowledge.
INLINE void prod(struct job *job, struct conn *conn, enum end end)
{
	order(job, end, side_of(conn, end)->acked - 1, side_of(conn, other(end))->acked, ACK);
}

// check_end asks a silent end whether it is still there, and in the end gives it up.
GLOBAL int check_end(struct job *job, struct conn *conn, __u32 end)
{
	if (!job || !conn || is_over(conn))
		return 0;
	struct side *side = side_of(conn, end);
	if (side->check_at > job->now)
		return 0;
	if (conn->phase == PHASE_STANDING_IN)
		return abort_conn(job, conn);
	// Probes are traffic, which a shadow rule does not touch.
	if (side->probes < KEEPALIVE_PROBES && conn->phase != PHASE_CONNECTING && !job->rule.shadow) {
		side->probes++;
		side->check_at = job->now + KEEPALIVE_INTERVAL;
		prod(job, conn, end);
		// The next hop may have changed since the connection was last used.
		order_for(job, end)->routed = side->probes == 2 && end != near_end(job->rule.inbound);
		return 0;
	}
	if (conn->deadline) { // it is in good hands
		side->check_at = conn->deadline;
		return 0;
	}
	if (end == ENDPOINT && !is_opening(conn) && !job->rule.shadow)
		judge_first(job, conn, OUTCOME_UNREACHABLE);
	// If it were only forgotten, it could come back and exceed the bulkhead, or go unframed.
	if ((has_bulkhead(&job->rule) || job->rule.strict) && !job->rule.shadow &&
	    conn->phase != PHASE_CONNECTING)
		return abort_conn(job, conn);
	return leave(job, conn, PHASE_CLOSED);
}

INLINE void do_what_is_due(struct job *job, struct conn *conn)
{
	if (is_over(conn))
		return;
	check_deadlines(job, conn);
	check_probes(job, conn);
	if (job->fate != FATE_PASS)
		return;
	check_end(job, conn, CALLER);
	check_end(job, conn, ENDPOINT);
}
