// Matches a request's method and path against the filters as they stream by.
//
// Escapes are decoded, a backslash is a slash, and empty and "." segments are dropped. Where servers differ
// on what a path means, or where it would take memory to know (".."), every filter that it might reach
// matches.
#pragma once

#include "http_reader.h"

#define HTTP_PATH_STEPS 12 // in one call

// What the current path segment holds so far.
enum http_segment {
	HTTP_SEGMENT_NONE, // the path has not begun
	HTTP_SEGMENT_ROOT, // nothing, and it is the first
	HTTP_SEGMENT_EMPTY,
	HTTP_SEGMENT_DOT,
	HTTP_SEGMENT_DOT_DOT,
	HTTP_SEGMENT_NAME,
};

static __always_inline bool http_same_method(const struct http_filter *only, const __u8 *method, __u32 length)
{
	__u64 differs;

	if (only->method_len != length)
		return false;
	differs = (http_word(method) ^ http_word(only->method)) & http_first_bytes(length);
	if (length > 8)
		differs |=
			(http_word(method + 8) ^ http_word(only->method + 8)) & http_first_bytes(length - 8);
	return !(differs & ~HTTP_EACH(0x20));
}

// Starts the match, with the method at the cursor. It is a global function, so it is verified once.
__noinline int http_match_method(struct http_reader *r, const struct http_filters *filters, __u32 length)
{
	struct http_match *m;

	if (!r || !filters)
		return HTTP_BROKEN;
	m = &r->framer.match;
#pragma unroll
	for (__u32 i = 0; i < HTTP_MAX_FILTERS; i++) {
		const struct http_filter *only = &filters->only[i];

		if (i >= filters->count)
			break;
		if (only->method_len && !http_same_method(only, http_cursor(r), length))
			m->missed |= 1 << i;
		else if (only->path_len)
			m->pending |= 1 << i;
		http_settle();
	}
	m->agreeing = m->pending;
	return HTTP_MORE;
}

// Appends a byte to the normalised path.
static __always_inline void http_match_byte(struct http_match *m, const struct http_filters *filters, __u8 c)
{
	__u64 at = http_bound(m->length, sizeof(filters->only[0].path) - 1);

	if (!m->agreeing)
		return;
	if (c >= 'A' && c <= 'Z')
		c |= 0x20;
	m->length++;
	barrier_var(filters); // or the address of each filter is kept on the stack
#pragma unroll
	for (__u32 i = 0; i < HTTP_MAX_FILTERS; i++) {
		const struct http_filter *only = &filters->only[i];

		if (!(m->agreeing >> i))
			break;
		if (!(m->agreeing >> i & 1))
			continue;
		if ((__u8)only->path[at] != c) {
			m->agreeing &= ~(1 << i);
		} else if (at + 1 >= only->path_len) {
			m->agreeing &= ~(1 << i);
			m->pending &= ~(1 << i);
		}
	}
}

// Follows the path's segments. Returns whether the normalised path keeps this decoded byte.
static __always_inline bool http_normalise(struct http_match *m, __u8 c)
{
	__u8 segment = m->segment;

	if (c != '/' && c != ';') {
		if (segment < HTTP_SEGMENT_DOT)
			m->at_segment = m->agreeing;
		if (c != '.' || segment > HTTP_SEGMENT_DOT)
			m->segment = HTTP_SEGMENT_NAME;
		else
			m->segment = segment == HTTP_SEGMENT_DOT ? HTTP_SEGMENT_DOT_DOT : HTTP_SEGMENT_DOT;
		return true;
	}

	if (segment == HTTP_SEGMENT_DOT) {
		m->agreeing = m->at_segment & m->pending;
		m->length--;
	}
	// URL parsers take what follows a leading "//" for a host.
	if (segment == HTTP_SEGMENT_DOT_DOT || (segment == HTTP_SEGMENT_ROOT && c == '/'))
		m->pending = 0;
	if (c == ';') {
		// Servlet containers drop the rest of the segment, and others keep it.
		m->pending &= ~m->agreeing;
		m->agreeing = 0;
		m->segment = HTTP_SEGMENT_NAME;
		return false;
	}
	m->segment = segment == HTTP_SEGMENT_NONE ? HTTP_SEGMENT_ROOT : HTTP_SEGMENT_EMPTY;
	return segment == HTTP_SEGMENT_NONE || segment == HTTP_SEGMENT_NAME;
}

// Gives up on the path: it matches every filter that the method did.
static __always_inline int http_match_any_path(struct http_reader *r)
{
	r->framer.match.pending = 0;
	return http_take(r, 0, HTTP_IN_TARGET);
}

// Returns how many of the next 8 bytes surely neither end a segment nor begin an escape.
static __always_inline __u32 http_name_length(const __u8 *at)
{
	__u64 word = http_word(at);
	__u64 marks = http_mark_below(word, '%' + 1) | http_mark_equal(word, '/') |
	              http_mark_equal(word, '?') | http_mark_equal(word, '\\');

	return marks ? http_first_mark(marks) : 8;
}

// Reads one byte or escape of the path, or several bytes that cannot matter.
static __always_inline int http_step_path(struct http_reader *r, const struct http_filters *filters)
{
	struct http_match *m = &r->framer.match;
	const __u8 *at = http_cursor(r);
	__u32 n;
	__u8 c;

	if (!m->pending)
		return http_take(r, 0, HTTP_IN_TARGET);
	if (!m->agreeing && m->segment == HTTP_SEGMENT_NAME && (n = http_name_length(at)))
		return http_pass(r, n);

	c = at[0];
	if (c < ' ')
		return http_balk(r, 0);
	if (c == ' ' || c == '?') {
		if (m->segment != HTTP_SEGMENT_NONE)
			return http_take(r, 0, HTTP_IN_TARGET);
		c = '/'; // an absolute URL with no path asks for the root
	} else if (c == '%') {
		int high = http_hex(at[1]), low = http_hex(at[2]);

		if (high < 0 || low < 0)
			return http_lacks(r, high < 0 ? 1 : 2) ? HTTP_STARVED : http_match_any_path(r);
		c = high << 4 | low;
		r->position += 3;
	} else {
		r->position++;
	}

	if (c == '\\')
		c = '/';
	if (http_normalise(m, c))
		http_match_byte(m, filters, c);
	return HTTP_MORE;
}

// A global function, so that it is verified once. Only a request that a path filter may match calls it.
__noinline int http_read_path(struct http_reader *r, const struct http_filters *filters)
{
	int result = HTTP_MORE;

	if (!r)
		return HTTP_BROKEN;
	if (!filters)
		return http_match_any_path(r);
#pragma nounroll
	for (int i = 0; i < HTTP_PATH_STEPS && !result && r->framer.state == HTTP_IN_PATH; i++) {
		result = http_step_path(r, filters);
		http_settle();
	}
	return result;
}

// Reads the scheme of a target that does not begin with a slash.
static __always_inline int http_read_scheme(struct http_reader *r, const __u8 *at)
{
	bool secure = (at[4] | 0x20) == 's';
	__u32 n = http_agreement(http_word(at), secure ? HTTP_TEXT("https://") : HTTP_TEXT("http://"));
	__u32 length = secure ? 8 : 7;

	if (http_lacks(r, n < length ? n : length))
		return HTTP_STARVED;
	if (n < length || (secure ? at[8] : at[7]) == '/')
		return http_match_any_path(r);
	return http_take(r, length, HTTP_IN_AUTHORITY);
}

static __always_inline int http_read_authority(struct http_reader *r)
{
	__u8 c = *http_cursor(r);

	if (c < ' ')
		return http_balk(r, 0);
	if (c == '/' || c == '?' || c == ' ')
		return http_take(r, 0, HTTP_IN_PATH);
	return c == '\\' ? http_match_any_path(r) : http_pass(r, 1);
}
