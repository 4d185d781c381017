// The caller's payload: where requests begin, and how much of a segment may pass.
#pragma once

#include "calls.h"

#define MAX_EVENTS (1 << 20) // in one segment
#define MAX_HELD_BEHIND (1 << 20)
#define HOLD_SLACK SECOND // past its departure, after which a held segment is taken for lost

// What an http rule needs besides its struct rule.
struct http_rule {
	struct http_filters filters;
	__u8 failures[1024 / 8]; // a bit for each status
};

MAP(meshd_http, HASH, __u64, struct http_rule, 1, BPF_F_NO_PREALLOC);

INLINE const struct http_rule *http_of(const struct job *job)
{
	return bpf_map_lookup_elem(&meshd_http, &(__u64){job->rule.http});
}

// What the loops over a segment's messages work on.
struct framing {
	struct __sk_buff *skb;
	struct job *job;
	struct conn *conn;
	const struct http_rule *http;
};

INLINE bool speaks_http(const struct job *job, const struct conn *conn)
{
	return job->rule.protocol == PROTOCOL_HTTP && !conn->opaque;
}

INLINE void report_unframed(struct job *job, struct conn *conn)
{
	struct counters *counters = counters_of(&job->rule);
	if (conn->reported || !counters)
		return;
	conn->reported = true;
	counters->unframed++;
	report(&job->rule, &job->key.flow, EVENT_UNFRAMED, REASON_MALFORMED, job->rule.shadow);
}

// give_up_http lets a connection that is not HTTP pass as plain TCP, or where that would be a way
// round a limit, resets it.
GLOBAL int give_up_http(struct job *job, struct conn *conn)
{
	if (!job || !conn)
		return 0;
	report_unframed(job, conn);
	if (job->rule.strict) {
		refuse(job, &job->request, REASON_MALFORMED);
		if (job->request.refused)
			return abort_conn(job, conn);
	}
	if (is_opening(conn))
		judge_first(job, conn, OUTCOME_SUCCESS);
	conn->opaque = true;
	return finish_calls(job, conn);
}

// lose_frame notes that an end's bytes went by unseen, so that its calls can no longer be followed.
GLOBAL int lose_frame(struct job *job, struct conn *conn, __u32 end)
{
	if (!job || !conn)
		return 0;
	if (end == CALLER) {
		conn->sides[CALLER].framed = false;
		conn->framers[CALLER].state = HTTP_UNFRAMED;
		conn->adopted = true;
	}
	conn->sides[ENDPOINT].framed = false;
	return is_opening(conn) ? 0 : finish_calls(job, conn);
}

// reach moves an end's framer up to the segment in hand, and tells whether it can go on from there.
// It cannot reassemble, so a segment beyond a gap is dropped, unless the gap is all body.
INLINE bool reach(struct job *job, struct conn *conn)
{
	struct side *side = side_of(conn, job->from);
	const struct segment *seg = &job->seg;
	if (after(seg->seq, side->next)) {
		if (!http_skip_body(framer_of(conn, job->from), seg->seq - side->next)) {
			if (job->rule.shadow)
				lose_frame(job, conn, job->from);
			else
				job->fate = FATE_DROP;
			return false;
		}
		side->next = seg->seq;
	}
	job->scan.offset = seg->payload + (side->next - seg->seq);
	job->scan.end = seg->payload + seg->length;
	job->scan.response = job->from == ENDPOINT;
	return true;
}

static long frame_request(__u32 index, struct framing *f)
{
	struct job *job = f->job;
	struct conn *conn = f->conn;
	struct side *caller = &conn->sides[CALLER];
	__u32 start = job->scan.offset;
	job->rollback = conn->framers[CALLER];
	int event = http_frame(f->skb, &conn->framers[CALLER], &job->scan, &f->http->filters);
	if (event == HTTP_BROKEN) {
		if (caller->framed)
			give_up_http(job, conn);
		return 1;
	}
	if (event == HTTP_REQUEST_LINE) {
		if (conn->call_count >= MAX_CALLS && job->rule.shadow) { // it may hold nothing back
			lose_frame(job, conn, CALLER);
			return 1;
		}
		caller->framed = true;
		__u32 flags = job->scan.to_head * CALL_HEAD | job->scan.to_connect * CALL_CONNECT;
		if (conn->call_count >= MAX_CALLS ||
		    !begin_request(f->skb, job, conn, flags, ~job->scan.matched)) {
			conn->framers[CALLER] = job->rollback;
			job->trim = true;
			return 1;
		}
		if (!conn->sides[ENDPOINT].framed) {
			conn->framers[ENDPOINT] = (struct http_framer){};
			conn->sides[ENDPOINT].framed = true;
		}
	}
	caller->next += job->scan.offset - start;
	return event == HTTP_MORE || job->scan.offset == job->scan.end;
}

// pass_admitted lets only what has been admitted reach the endpoint, with the acknowledgement.
INLINE void pass_admitted(struct job *job, const struct conn *conn)
{
	__u32 next = conn->sides[CALLER].next;
	job->keep = after(next, job->seg.seq) ? min(next - job->seg.seq, job->seg.length) : 0;
	job->trim = job->keep < job->seg.length || job->seg.flags & FIN;
}

// drain answers a refused request, once the caller has every response that was ahead of it.
GLOBAL int drain(struct job *job, struct conn *conn)
{
	if (!job || !conn)
		return 0;
	const struct side *endpoint = &conn->sides[ENDPOINT];
	bool quiet =
		!conn->call_count && (!endpoint->framed || http_between_messages(&conn->framers[ENDPOINT]));
	if (endpoint->finished && conn->sides[CALLER].acked == endpoint->next)
		return abort_conn(job, conn);
	if (quiet && conn->sides[CALLER].acked == endpoint->next)
		return answer(job, conn);
	pass_admitted(job, conn);
	return 0;
}

// stop_at_request deals with a segment that holds a request which cannot go ahead now.
INLINE void stop_at_request(struct job *job, struct conn *conn, bool progress)
{
	const struct charge *charge = &job->request;
	if (charge->refused && charge->rejects) {
		if (job->rule.protocol != PROTOCOL_HTTP) {
			// The endpoint will not see this segment, so its reset must come before it.
			abort_conn(job, conn);
			job->orders[ENDPOINT].seq = conn->sides[CALLER].next;
			return;
		}
		conn->phase = PHASE_DRAINING;
		conn->answer = (struct answer_choice){
			.reason = charge->reason,
			.head_only = job->scan.to_head,
			.retry_after =
				charge->reason < REASON_BULKHEAD ? min(charge->wait / SECOND + 1, 999999) : 0,
		};
		drain(job, conn);
		return;
	}
	if (job->departure) {
		if (!conn->held_until || after(end_of(&job->seg), conn->held_end))
			conn->held_end = end_of(&job->seg);
		conn->held_until = job->departure;
	}
	pass_admitted(job, conn);
	// The caller sends again what is not held.
	if (!progress)
		job->fate = job->departure ? FATE_HELD : FATE_DROP;
}

// wait_in_line keeps a connection's segments behind its request in a queue. It tells whether this
// one may go on.
GLOBAL int wait_in_line(struct __sk_buff *skb, struct job *job, struct conn *conn)
{
	if (!job || !conn)
		return false;
	const struct segment *seg = &job->seg;
	__u32 next = conn->sides[CALLER].next;
	if (!before(next, conn->held_end) || job->now > conn->held_until + HOLD_SLACK) {
		conn->held_until = 0;
		return true;
	}
	// An agent that stops releases everything early.
	bool due = job->now >= conn->held_until || (job->released && !agent_alive(job->now));
	if (due && !after(seg->seq, next))
		return true;
	bool follows = job->released ? !due && after(seg->seq, next) : seg->seq == conn->held_end;
	job->fate = FATE_DROP;
	if (follows && end_of(seg) - next <= MAX_HELD_BEHIND && can_hold(skb, job)) {
		if (after(end_of(seg), conn->held_end))
			conn->held_end = end_of(seg);
		job->departure = conn->held_until;
		job->fate = FATE_HELD;
	}
	return false;
}

INLINE void frame_requests(struct __sk_buff *skb, struct job *job, struct conn *conn)
{
	struct side *caller = &conn->sides[CALLER];
	const struct http_rule *http = http_of(job);
	if (!http)
		return;
	if (!caller->framed) {
		// An older connection is joined where the caller takes its turn with a request line.
		if (conn->spoke_last != CALLER)
			conn->framers[CALLER] = (struct http_framer){};
		if (conn->framers[CALLER].state == HTTP_UNFRAMED || after(job->seg.seq, caller->next))
			return;
	}
	if (job->rule.strict && job->seg.flags & URG) // the endpoint would read a byte fewer
		give_up_http(job, conn);
	else if (reach(job, conn) && job->seg.length)
		bpf_loop(MAX_EVENTS, frame_request, &(struct framing){skb, job, conn, http}, 0);
}

// is_goodbye tells whether a segment is a message that the endpoint rightly answers by closing.
INLINE bool is_goodbye(struct __sk_buff *skb, struct job *job)
{
	__u32 length = job->seg.length;
	if (likely(length != 5 && length != 23 && length != 24 && length != 31))
		return false;
	if (bpf_skb_load_bytes(skb, job->seg.payload, job->bytes, 5))
		return false;
	__u32 start = bpf_ntohl(job->bytes[0]);
	if (length == 5) // PostgreSQL's Terminate, or MySQL's COM_QUIT
		return start == 'X' << 24 || (start == 1 << 24 && (__u8)job->bytes[1] == 1);
	return start == (length == 24 ? 0x17030300 : 0x15030300); // an alert of TLS 1.3, or of 1.2
}

// on_request_bytes follows a segment from the caller that ends past all that has been seen in order.
GLOBAL int on_request_bytes(struct __sk_buff *skb, struct job *job, struct conn *conn)
{
	if (!job || !conn || (conn->held_until && !wait_in_line(skb, job, conn)))
		return 0;
	struct side *caller = &conn->sides[CALLER];
	__u32 from = caller->next;
	if (conn->sides[ENDPOINT].finished && job->seg.length && is_opening(conn)) {
		judge_first(job, conn, OUTCOME_RESET); // the endpoint accepts only to close
		finish_calls(job, conn);
	}

	if (speaks_http(job, conn)) {
		frame_requests(skb, job, conn);
	} else if (job->rule.protocol == PROTOCOL_REQUEST_REPLY) {
		if (job->seg.length && (!conn->call_count || is_opening(conn)))
			job->trim = !begin_request(skb, job, conn, is_goodbye(skb, job) * CALL_JUDGED, 0);
	} else if (job->seg.length && is_opening(conn)) {
		call_at(conn, 0)->flags &= ~CALL_OPENING;
		conn->started_at = job->now;
		conn->request_seq = from;
	}
	if (is_over(conn))
		return 0;
	if (job->trim)
		stop_at_request(job, conn, caller->next != from);

	// A call's time runs from its last byte. Those behind it do not put that off.
	bool passes = job->fate == FATE_PASS && job->seg.length;
	if (passes && conn->call_count && !is_opening(conn) && !conn->responding &&
	    (conn->call_count == 1 || !conn->deadline))
		await_response(job, conn);
	return 0;
}
