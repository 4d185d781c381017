// Where a body ends (RFC 9112, section 6.3), and the lines between its chunks.
#pragma once

#include "http_reader.h"

#define HTTP_MAX_HEX_DIGITS 16

static __always_inline int http_end_message(struct http_reader *r)
{
	http_reset(r);
	return HTTP_END;
}

static __always_inline int http_end_request_head(struct http_reader *r)
{
	const struct http_framer *f = &r->framer;

	if (!(f->flags & HTTP_HAS_CODING))
		return f->remaining ? http_take(r, 0, HTTP_IN_BODY) : http_end_message(r);
	if (f->flags & HTTP_HAS_LENGTH || !(f->flags & HTTP_IS_CHUNKED))
		return HTTP_BROKEN;
	return http_take(r, 0, HTTP_AT_CHUNK_SIZE);
}

static __always_inline int http_end_response_head(struct http_reader *r)
{
	struct http_framer *f = &r->framer;
	__u16 status = f->status;

	r->scan.status = status;
	r->scan.tunnel = status == 101 || (r->scan.to_connect && status >= 200 && status < 300);
	if (r->scan.tunnel) {
		f->state = HTTP_UNTIL_CLOSE;
	} else if (status < 200) {
		http_reset(r);
	} else if (r->scan.to_head || status == 204 || status == 304) {
		f->remaining = 0;
		f->state = HTTP_IN_BODY;
	} else if (f->flags & HTTP_HAS_CODING) {
		f->state = f->flags & HTTP_IS_CHUNKED ? HTTP_AT_CHUNK_SIZE : HTTP_UNTIL_CLOSE;
	} else {
		f->state = f->flags & HTTP_HAS_LENGTH ? HTTP_IN_BODY : HTTP_UNTIL_CLOSE;
	}
	return HTTP_STATUS;
}

// Decides what follows the empty line that has just been consumed.
static __always_inline int http_end_fields(struct http_reader *r)
{
	if (r->framer.flags & HTTP_IN_TRAILERS)
		return http_end_message(r);
	return r->scan.response ? http_end_response_head(r) : http_end_request_head(r);
}

static __always_inline int http_read_chunk_size(struct http_reader *r)
{
	const __u8 *at = http_cursor(r);
	__u64 size = 0;
	__u32 n = 0;
	int digit;

#pragma nounroll
	for (; n < HTTP_MAX_HEX_DIGITS && (digit = http_hex(at[n])) >= 0; n++)
		size = size << 4 | digit;
	if (!n || http_lacks(r, n))
		return http_balk(r, n);
	if ((__s64)size < 0)
		return HTTP_BROKEN;
	r->framer.remaining = size;
	if (!size)
		r->framer.flags = HTTP_IN_TRAILERS;
	return http_take(r, n, HTTP_AFTER_CHUNK_SIZE);
}

static __always_inline int http_end_chunk_line(struct http_reader *r, const __u8 *at)
{
	return http_take_line_end(r, at, r->framer.remaining ? HTTP_IN_CHUNK : HTTP_AT_FIELD);
}

static __always_inline int http_follow_chunk_size(struct http_reader *r)
{
	const __u8 *at = http_cursor(r);

	if (http_is_blank(at[0]))
		return http_pass(r, 1);
	return at[0] == ';' ? http_take(r, 1, HTTP_IN_EXTENSION) : http_end_chunk_line(r, at);
}

static __always_inline int http_skip_extension(struct http_reader *r)
{
	__u32 n = http_find_below(http_cursor(r), ' ');
	const __u8 *at;

	r->position += n;
	if (n == HTTP_STRIDE)
		return HTTP_MORE;
	at = http_cursor(r);
	if (at[0] == '\t')
		return http_pass(r, 1);
	// Some servers end an extension at a bare LF, and some read on.
	return at[0] == '\n' ? HTTP_BROKEN : http_end_chunk_line(r, at);
}

// Reads from the end of one chunk's data to the start of the next.
static __always_inline int http_read_chunk_line(struct http_reader *r)
{
	int result = HTTP_MORE;

	if (r->framer.state == HTTP_AFTER_CHUNK)
		result = http_take_line_end(r, http_cursor(r), HTTP_AT_CHUNK_SIZE);
	if (r->framer.state == HTTP_AT_CHUNK_SIZE)
		result = http_read_chunk_size(r);
	if (r->framer.state == HTTP_AFTER_CHUNK_SIZE)
		result = http_follow_chunk_size(r);
	if (r->framer.state == HTTP_IN_EXTENSION)
		result = http_skip_extension(r);
	return result;
}
