// Header and trailer fields. Only Content-Length and Transfer-Encoding are read; other lines are skipped.
#pragma once

#include "http_body.h"

#define HTTP_MAX_DIGITS 19  // as many as surely fit in 64 bits
#define HTTP_FIELD_STEPS 12 // in one turn of the loop

// Returns how many leading bytes spell the framing field's name that begins with the same letter.
static __always_inline __u32 http_name_agreement(const __u8 *at, bool coding)
{
	__u32 n = http_agreement(http_word(at), coding ? HTTP_TEXT("transfer") : HTTP_TEXT("content-"));

	if (n < 8)
		return n;
	n += http_agreement(http_word(at + 8), coding ? HTTP_TEXT("-encodin") : HTTP_TEXT("length:"));
	return coding && n == 16 && (at[16] | 0x20) == 'g' ? 17 : n;
}

static __always_inline int http_ignore_field(struct http_reader *r)
{
	r->framer.flags |= HTTP_MAY_FOLD;
	return http_take(r, 0, HTTP_IN_LINE);
}

// Reads a name that begins like that of a framing field.
static __always_inline int http_read_name(struct http_reader *r, const __u8 *at, bool coding)
{
	__u32 length = coding ? sizeof("transfer-encoding") - 1 : sizeof("content-length") - 1;
	__u32 n = http_name_agreement(at, coding);

	if (n < length)
		return http_lacks(r, n) ? HTTP_STARVED : http_ignore_field(r);
	if (at[length] != ':')
		return http_is_token(at[length]) ? http_ignore_field(r) : http_balk(r, length);
	// A server that does not know of folding would obey this line.
	if (r->framer.state == HTTP_AT_FOLD)
		return HTTP_BROKEN;
	if (r->framer.flags & HTTP_IN_TRAILERS)
		return http_ignore_field(r);
	r->framer.flags &= ~HTTP_MAY_FOLD;
	return http_take(r, length + 1 + (at[length + 1] == ' '), coding ? HTTP_AT_CODING : HTTP_AT_LENGTH);
}

static __always_inline int http_begin_line(struct http_reader *r)
{
	const __u8 *at = http_cursor(r);
	__u8 c = at[0];
	int result;

	if ((c | 0x20) == 'c')
		return http_read_name(r, at, false);
	if ((c | 0x20) == 't')
		return http_read_name(r, at, true);
	if (c > ' ' && c < 0x7f)
		return http_ignore_field(r);
	if (http_is_blank(c))
		return r->framer.flags & HTTP_MAY_FOLD ? http_take(r, 1, HTTP_AT_FOLD) : HTTP_BROKEN;
	// A line of blanks ends the head for some servers, and not for others.
	if (r->framer.state == HTTP_AT_FOLD)
		return c >= 0x7f ? http_ignore_field(r) : http_balk(r, 0);
	result = http_take_line_end(r, at, HTTP_AT_START);
	return result ? result : http_end_fields(r);
}

static __always_inline int http_skip_line(struct http_reader *r)
{
	__u32 n = http_find_below(http_cursor(r), '\r' + 1);
	const __u8 *at;

	r->position += n;
	if (n == HTTP_STRIDE)
		return HTTP_MORE;
	at = http_cursor(r);
	if (at[0] == '\r' || at[0] == '\n' || !at[0])
		return http_take_line_end(r, at, HTTP_AT_FIELD);
	return http_pass(r, 1);
}

// Reads several lines, up to the value of a framing field or the end of the fields.
static __always_inline int http_read_fields(struct http_reader *r)
{
	int result = HTTP_MORE;

#pragma nounroll
	for (int i = 0; i < HTTP_FIELD_STEPS; i++) {
		if (r->framer.state != HTTP_IN_LINE)
			result = http_begin_line(r);
		if (r->framer.state != HTTP_IN_LINE)
			break;
		result = http_skip_line(r);
		if (result)
			break;
		http_settle();
	}
	return result;
}

static __always_inline int http_read_length(struct http_reader *r)
{
	struct http_framer *f = &r->framer;
	const __u8 *at = http_cursor(r);
	__u64 length = 0;
	__u32 n = 0;

#pragma nounroll
	for (; n < HTTP_MAX_DIGITS && http_is_digit(at[n]); n++)
		length = length * 10 + (at[n] - '0');
	if (!n || http_lacks(r, n))
		return http_is_blank(at[0]) ? http_pass(r, 1) : http_balk(r, n);
	if ((__s64)length < 0 || (f->flags & HTTP_HAS_LENGTH && length != f->remaining))
		return HTTP_BROKEN;
	f->flags |= HTTP_HAS_LENGTH;
	f->remaining = length;
	return http_take(r, n, HTTP_AFTER_VALUE);
}

// Reads one item of a list of transfer codings.
static __always_inline int http_read_coding(struct http_reader *r)
{
	struct http_framer *f = &r->framer;
	const __u8 *at = http_cursor(r);
	__u32 n = http_token_length(at);

	if (n == HTTP_MAX_TOKEN)
		return HTTP_BROKEN;
	if (!n || http_lacks(r, n))
		return http_is_blank(at[0]) ? http_pass(r, 1) : http_balk(r, n);
	if (f->flags & HTTP_IS_1_0 || (f->flags & HTTP_IS_CHUNKED && !r->scan.response))
		return HTTP_BROKEN;
	f->flags = (f->flags & ~HTTP_IS_CHUNKED) | HTTP_HAS_CODING;
	if (n == 7 && http_agreement(http_word(at), HTTP_TEXT("chunked")) >= 7)
		f->flags |= HTTP_IS_CHUNKED;
	return http_take(r, n, HTTP_AFTER_CODING);
}

static __always_inline int http_end_value(struct http_reader *r)
{
	const __u8 *at = http_cursor(r);

	if (http_is_blank(at[0]))
		return http_pass(r, 1);
	if (at[0] == ',' && r->framer.state == HTTP_AFTER_CODING)
		return http_take(r, 1, HTTP_AT_CODING);
	return http_take_line_end(r, at, HTTP_AT_FIELD);
}

// Reads the value of a framing field.
static __always_inline int http_read_value(struct http_reader *r)
{
	int result = HTTP_MORE;

	if (r->framer.state == HTTP_AT_LENGTH)
		result = http_read_length(r);
	else if (r->framer.state == HTTP_AT_CODING)
		result = http_read_coding(r);
	if (r->framer.state >= HTTP_AFTER_CODING)
		result = http_end_value(r);
	return result;
}
