// The endpoint's payload: where responses end, and what they say of their calls.
#pragma once

#include "requests.h"

INLINE bool is_failure(const struct http_rule *http, __u32 status)
{
	return http->failures[masked(status / 8, sizeof(http->failures) - 1)] >> status % 8 & 1;
}

INLINE void on_status(struct framing *f, bool awaited)
{
	struct job *job = f->job;
	struct conn *conn = f->conn;
	__u32 status = job->scan.status;
	if (status < 200 && !job->scan.tunnel) {
		conn->responding = false;
		if (awaited)
			await_response(job, conn);
	} else if (awaited) {
		judge_first(job, conn, is_failure(f->http, status) ? OUTCOME_STATUS : OUTCOME_SUCCESS);
	} else if (job->rule.strict && !conn->adopted && !conn->reported && status < 400) {
		// The endpoint has served a request that meshd did not see, so they read different bytes.
		give_up_http(job, conn);
	}
	if (job->scan.tunnel && !is_over(conn)) {
		conn->opaque = true;
		finish_calls(job, conn);
	}
}

static long frame_response(__u32 index, struct framing *f)
{
	struct job *job = f->job;
	struct conn *conn = f->conn;
	bool awaited = conn->call_count && !is_opening(conn);
	__u8 flags = awaited ? call_at(conn, 0)->flags : 0;
	job->scan.to_head = flags & CALL_HEAD;
	job->scan.to_connect = flags & CALL_CONNECT;
	if (awaited && job->scan.offset < job->scan.end) {
		conn->responding = true;
		conn->deadline = 0;
	}

	int event = http_frame(f->skb, &conn->framers[ENDPOINT], &job->scan, NULL);
	if (event == HTTP_STATUS) {
		on_status(f, awaited);
	} else if (event == HTTP_END && awaited) {
		finish_call(job, conn);
	} else if (event == HTTP_BROKEN) {
		report_unframed(job, conn);
		lose_frame(job, conn, ENDPOINT);
	}
	return event == HTTP_MORE || event == HTTP_BROKEN || conn->opaque || is_over(conn);
}

// on_response_bytes follows a segment from the endpoint that ends past all that has been seen in order.
GLOBAL int on_response_bytes(struct __sk_buff *skb, struct job *job, struct conn *conn)
{
	if (!job || !conn)
		return 0;
	if (speaks_http(job, conn)) {
		const struct http_rule *http = http_of(job);
		if (http && conn->sides[ENDPOINT].framed && reach(job, conn) && job->seg.length)
			bpf_loop(MAX_EVENTS, frame_response, &(struct framing){skb, job, conn, http}, 0);
		return 0;
	}
	// A reply's first byte is past all before it, and was sent with some of the request in hand. That is
	// measured back from the request's end, since it may be longer than half of the sequence space.
	__u32 sent = conn->sides[CALLER].sent;
	bool replies = !is_opening(conn) && sent - job->seg.ack < sent - conn->request_seq;
	if (job->seg.length && job->fresh && (replies || !has_requests(&job->rule))) {
		judge_first(job, conn, OUTCOME_SUCCESS);
		finish_call(job, conn);
	}
	return 0;
}
