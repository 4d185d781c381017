// A streaming HTTP/1.x framer for either direction. It takes payload in order, cut anywhere, and says where
// messages begin and end. It is lenient where all servers read a spelling alike, and calls the stream broken
// where they differ, so that no request can hide in what it takes for a body.
#pragma once

#include "http_start_line.h"
#include "http_fields.h"

// How much is copied at a time. Little, where a body or an event is probably near.
#define HTTP_LOAD_CHUNK_LINE 64
#define HTTP_LOAD_START 512
#define HTTP_LOAD_MOST (HTTP_WINDOW - HTTP_MAX_TOKEN - 1)

// The most that bpf_loop allows. A byte takes at most a few steps.
#define HTTP_MAX_STEPS (1 << 23)

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct http_reader);
} meshd_http_read SEC(".maps");

struct http_loop {
	struct __sk_buff *skb;
	struct http_reader *reader;
	const struct http_filters *filters;
};

// Tells whether nothing of a message has been seen. Blank lines between messages leave it so.
static __always_inline bool http_between_messages(const struct http_framer *f)
{
	return f->state == HTTP_AT_START && !f->carried;
}

// Consumes the next n bytes unseen, if they and at least one more are surely body.
static __always_inline bool http_skip_body(struct http_framer *f, __u32 n)
{
	if (f->state == HTTP_UNTIL_CLOSE)
		return true;
	if ((f->state != HTTP_IN_BODY && f->state != HTTP_IN_CHUNK) || f->remaining <= n)
		return false;
	f->remaining -= n;
	return true;
}

// Consumes as much of a Content-Length or until-close body as the segment holds.
static __always_inline int http_pass_body(struct http_framer *f, struct http_scan *scan)
{
	if (http_skip_body(f, scan->end - scan->offset)) {
		scan->offset = scan->end;
		return HTTP_MORE;
	}
	scan->offset += f->remaining;
	__builtin_memset(f, 0, sizeof(*f));
	return HTTP_END;
}

// Empties the window and moves it on by n bytes.
static __always_inline void http_slide(struct http_reader *r, __u32 n)
{
	r->scan.offset += n;
	r->position = 0;
	r->length = 0;
}

// Consumes as much of a chunk's data as the segment holds. Small chunks share one window.
static __always_inline int http_pass_chunk(struct http_reader *r)
{
	__u32 left = r->scan.end - r->scan.offset - r->position;

	if (http_skip_body(&r->framer, left))
		r->position += left;
	else
		http_take(r, r->framer.remaining, HTTP_AFTER_CHUNK);
	if (r->position < r->length)
		return HTTP_MORE;
	r->length = r->position;
	return HTTP_STARVED;
}

// Fills the empty window with the carried bytes and then some of the payload, of which there is more.
static __always_inline int http_fill(struct __sk_buff *skb, struct http_reader *r)
{
	__u64 carried = r->framer.carried, n = r->scan.end - r->scan.offset, most = HTTP_LOAD_MOST;

	if (r->framer.state == HTTP_AT_START)
		most = HTTP_LOAD_START;
	if (r->framer.state >= HTTP_AFTER_CHUNK)
		most = HTTP_LOAD_CHUNK_LINE;
	if (n > most)
		n = most;
	n = http_bound(n - 1, HTTP_WINDOW - 1) + 1;
	if (carried)
		__builtin_memcpy(r->bytes, r->framer.carry, HTTP_MAX_TOKEN);
	carried = http_bound(carried, 31);
	if (bpf_skb_load_bytes(skb, r->scan.offset, r->bytes + carried, n))
		return HTTP_BROKEN;
	r->bytes[carried + n] = 0;
	r->length = carried + n;
	r->scan.offset -= carried;
	r->framer.carried = 0;
	return HTTP_MORE;
}

// Empties the window, and keeps the beginning of a token that it ends in.
static __always_inline void http_carry(struct http_reader *r)
{
	const __u8 *at = http_cursor(r);

	r->framer.carried = r->length - r->position;
	for (__u32 i = 0; r->framer.carried && i < HTTP_MAX_TOKEN / 8; i++)
		r->framer.carry[i] = http_word(at + 8 * i);
	http_slide(r, r->length);
}

static __always_inline bool http_is_within(const struct http_reader *r, enum http_state first,
                                           enum http_state last)
{
	http_settle();
	return r->framer.state >= first && r->framer.state <= last;
}

// Takes the parts of a message in order, as far as they go without going back. They are inlined, with short
// loops of their own, because under return thunks each call costs as much as reading a line.
static __always_inline int http_step(struct http_reader *r, const struct http_loop *loop)
{
	int result = HTTP_MORE;

	if (!r->length && r->framer.state != HTTP_IN_CHUNK)
		result = http_fill(loop->skb, r);
	if (!result && http_is_within(r, HTTP_AT_START, HTTP_AT_STATUS))
		result = r->scan.response ? http_read_status_line(r)
		                          : http_read_request_line(r, loop->filters);
	if (!result && http_is_within(r, HTTP_AT_LENGTH, HTTP_AFTER_VALUE))
		result = http_read_value(r);
	if (!result && http_is_within(r, HTTP_AT_FIELD, HTTP_IN_LINE))
		result = http_read_fields(r);
	if (!result && http_is_within(r, HTTP_AFTER_CHUNK, HTTP_IN_EXTENSION))
		result = http_read_chunk_line(r);
	if (!result && r->framer.state == HTTP_IN_CHUNK)
		result = http_pass_chunk(r);
	return result;
}

// The body of the loop, which runs to an event, to a body that is not chunked, or to the segment's end.
static long http_advance(__u32 index, const struct http_loop *loop)
{
	struct http_reader *r = loop->reader;
	int result = http_step(r, loop);

	if (result == HTTP_STARVED) {
		http_carry(r);
		return r->scan.offset == r->scan.end ? 1 : 0;
	}
	r->event = result;
	return result || r->framer.state >= HTTP_IN_BODY ? 1 : 0;
}

// The part of http_frame that reads payload. It is a global function, so it is verified once.
__noinline int http_read(struct __sk_buff *skb, struct http_framer *f, struct http_scan *scan,
                         const struct http_filters *filters)
{
	struct http_loop loop = {.skb = skb, .filters = filters};
	struct http_reader *r;
	__u32 zero = 0;

	r = bpf_map_lookup_elem(&meshd_http_read, &zero);
	if (!r || !f || !scan)
		return HTTP_BROKEN;
	loop.reader = r;
	r->framer = *f;
	r->scan = *scan;
	r->event = HTTP_MORE;
	http_slide(r, 0);

	bpf_loop(HTTP_MAX_STEPS, http_advance, &loop, 0);

	if (r->event == HTTP_BROKEN)
		r->framer.state = HTTP_UNFRAMED;
	*f = r->framer;
	*scan = r->scan;
	scan->offset += r->position;
	return r->event;
}

// Consumes payload up to the next event, and returns it as an enum http_event. Call it until it returns
// HTTP_MORE: the HTTP_END of a response with no body comes from a call that consumes nothing. An interim
// response has no HTTP_END, and nor has one that lasts until the connection closes. filters may be NULL.
static __always_inline int http_frame(struct __sk_buff *skb, struct http_framer *f, struct http_scan *scan,
                                      const struct http_filters *filters)
{
	if (f->state < HTTP_IN_BODY) {
		int event = scan->offset < scan->end ? http_read(skb, f, scan, filters) : HTTP_MORE;

		if (event != HTTP_MORE || f->state != HTTP_IN_BODY)
			return event;
	}
	return f->state == HTTP_UNFRAMED ? HTTP_BROKEN : http_pass_body(f, scan);
}
