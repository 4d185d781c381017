// The first line of a message: a request line or a status line.
#pragma once

#include "http_path.h"

// Notes what the method at the cursor means for framing, and for the filters.
static __always_inline int http_read_method(struct http_reader *r, const struct http_filters *filters)
{
	const __u8 *at = http_cursor(r);
	__u64 word = http_word(at);
	__u32 n = 3;

	if ((__u32)word != HTTP_TEXT("GET ")) {
		n = http_token_length(at);
		if (n == HTTP_MAX_TOKEN)
			return HTTP_BROKEN;
		if (!n || at[n] != ' ')
			return http_balk(r, n);
		if ((__u32)word == HTTP_TEXT("PRI ")) // the HTTP/2 preface
			return HTTP_BROKEN;
		// To a server, "head" is some other method, whose response has a body.
		if ((word & http_first_bytes(5)) == HTTP_TEXT("HEAD "))
			r->framer.flags |= HTTP_IS_HEAD;
		if (word == HTTP_TEXT("CONNECT "))
			r->framer.flags |= HTTP_IS_CONNECT;
	}
	if (filters && filters->count && http_match_method(r, filters, n))
		return HTTP_BROKEN;
	return http_take(r, n + 1, HTTP_AT_TARGET);
}

static __always_inline int http_begin_target(struct http_reader *r)
{
	const __u8 *at = http_cursor(r);

	if (at[0] <= ' ')
		return at[0] == ' ' ? http_pass(r, 1) : http_balk(r, 0);
	if (!r->framer.match.pending)
		return http_take(r, 0, HTTP_IN_TARGET);
	return at[0] == '/' ? http_take(r, 0, HTTP_IN_PATH) : http_read_scheme(r, at);
}

static __always_inline int http_skip_target(struct http_reader *r)
{
	__u32 n = http_find_below(http_cursor(r), ' ' + 1);

	r->position += n;
	if (n == HTTP_STRIDE)
		return HTTP_MORE;
	return *http_cursor(r) == ' ' ? http_take(r, 1, HTTP_AT_VERSION) : http_balk(r, 0);
}

// Reads "HTTP/1.x", and after it a space if this is a response.
static __always_inline int http_read_version(struct http_reader *r, bool response)
{
	const __u8 *at = http_cursor(r);
	__u64 word = http_word(at);

	if ((word & http_first_bytes(7)) != HTTP_TEXT("HTTP/1.") || !http_is_digit(at[7])) {
		__u32 n = http_agreement(word & http_first_bytes(7), HTTP_TEXT("HTTP/1.x"));

		return at[0] == ' ' && !response ? http_pass(r, 1) : http_balk(r, n);
	}
	if (response && at[8] != ' ')
		return http_balk(r, 8);
	if (at[7] == '0')
		r->framer.flags |= HTTP_IS_1_0;
	return response ? http_take(r, 9, HTTP_AT_STATUS) : http_take(r, 8, HTTP_AFTER_VERSION);
}

static __always_inline int http_end_request_line(struct http_reader *r)
{
	const struct http_framer *f = &r->framer;
	const __u8 *at = http_cursor(r);
	int result;

	if (at[0] == ' ')
		return http_pass(r, 1);
	result = http_take_line_end(r, at, HTTP_AT_FIELD);
	if (result)
		return result;
	r->scan.to_head = f->flags & HTTP_IS_HEAD;
	r->scan.to_connect = f->flags & HTTP_IS_CONNECT;
	r->scan.matched = ~(f->match.missed | f->match.pending);
	return HTTP_REQUEST_LINE;
}

static __always_inline int http_read_status(struct http_reader *r)
{
	const __u8 *at = http_cursor(r);

	if (at[0] < '1' || at[0] > '9')
		return at[0] == ' ' ? http_pass(r, 1) : http_balk(r, 0);
	if (!http_is_digit(at[1]))
		return http_balk(r, 1);
	if (!http_is_digit(at[2]))
		return http_balk(r, 2);
	if (at[3] != ' ' && at[3] != '\r' && at[3] != '\n')
		return http_balk(r, 3);
	r->framer.status = (at[0] - '0') * 100 + (at[1] - '0') * 10 + (at[2] - '0');
	return http_take(r, 3, HTTP_IN_LINE);
}

static __always_inline bool http_at_blank_line(const struct http_reader *r)
{
	__u8 c = *http_cursor(r);

	return r->framer.state == HTTP_AT_START && (c == '\r' || c == '\n');
}

// Takes the steps of a request line in order, so that one call reads an ordinary one.
static __always_inline int http_read_request_line(struct http_reader *r, const struct http_filters *filters)
{
	const struct http_framer *f = &r->framer;
	int result = HTTP_MORE;

	if (http_at_blank_line(r))
		return http_pass(r, 1);
	if (f->state == HTTP_AT_START)
		result = http_read_method(r, filters);
	if (f->state == HTTP_AT_TARGET)
		result = http_begin_target(r);
	if (f->state == HTTP_IN_AUTHORITY)
		result = http_read_authority(r);
	if (f->state == HTTP_IN_PATH)
		result = http_read_path(r, filters);
	if (f->state == HTTP_IN_TARGET)
		result = http_skip_target(r);
	if (f->state == HTTP_AT_VERSION)
		result = http_read_version(r, false);
	if (f->state == HTTP_AFTER_VERSION)
		result = http_end_request_line(r);
	return result;
}

// Reads a status line up to its reason.
static __always_inline int http_read_status_line(struct http_reader *r)
{
	int result = HTTP_BROKEN;

	if (http_at_blank_line(r))
		return http_pass(r, 1);
	if (r->framer.state == HTTP_AT_START)
		result = http_read_version(r, true);
	if (r->framer.state == HTTP_AT_STATUS)
		result = http_read_status(r);
	return result;
}
