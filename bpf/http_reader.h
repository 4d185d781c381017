// The framer's window on the payload, and the lexing that all parts of the grammar share.
//
// The window always ends in a zero byte, which no part of the grammar accepts. So a step reads on as if its
// token were whole, and only when it meets a byte that it cannot take asks whether that was the end. If so it
// consumes nothing, and runs again once the token's beginning has been joined to the bytes that follow.
#pragma once

#include "http_state.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a word's first byte must be its lowest");

#define HTTP_WINDOW 2048 // a power of two
#define HTTP_STRIDE 64   // the most that one step searches

// A step returns HTTP_MORE if it made progress, another event, or this if it needs bytes past the window.
#define HTTP_STARVED (HTTP_BROKEN + 1)

// A word with this in each byte.
#define HTTP_EACH(byte) (0x0101010101010101ULL * (byte))

// The word that a string of at most 8 bytes loads as.
#define HTTP_TEXT(s) http_word((const __u8 *)s "\0\0\0\0\0\0\0")

// All that changes during a call. It is map memory, since Linux 6.1 misjudges loop state on the stack.
struct http_reader {
	struct http_framer framer;
	struct http_scan scan; // offset is that of bytes[0], and wraps if carried bytes precede the skb
	__u32 position, length;
	__u32 event;
	__u8 bytes[HTTP_WINDOW + 2 * HTTP_STRIDE] __attribute__((aligned(8)));
};

static __always_inline __u64 http_word(const void *at)
{
	return *(const __u64 *)at;
}

// Returns x & mask in a way that the compiler cannot drop, since the verifier needs the bound.
static __always_inline __u64 http_bound(__u64 x, __u64 mask)
{
	barrier_var(x);
	return x & mask;
}

// Leaves the reader's fields in memory, so that the verifier need not follow each of their values.
static __always_inline void http_settle(void)
{
	barrier();
}

static __always_inline const __u8 *http_cursor(const struct http_reader *r)
{
	return r->bytes + http_bound(r->position, HTTP_WINDOW - 1);
}

// Consumes n bytes and enters a state.
static __always_inline int http_take(struct http_reader *r, __u32 n, enum http_state next)
{
	r->position += n;
	r->framer.state = next;
	return HTTP_MORE;
}

// Consumes n bytes and stays in the same state.
static __always_inline int http_pass(struct http_reader *r, __u32 n)
{
	r->position += n;
	return HTTP_MORE;
}

// Tells whether the byte at this distance from the cursor has yet to come.
static __always_inline bool http_lacks(const struct http_reader *r, __u32 distance)
{
	return r->position + distance >= r->length;
}

// The result of a step that cannot take the byte at this distance from the cursor.
static __always_inline int http_balk(const struct http_reader *r, __u32 distance)
{
	return http_lacks(r, distance) ? HTTP_STARVED : HTTP_BROKEN;
}

// Consumes CRLF or LF and enters a state.
static __always_inline int http_take_line_end(struct http_reader *r, const __u8 *at, enum http_state next)
{
	if (at[0] == '\r')
		return at[1] == '\n' ? http_take(r, 2, next) : http_balk(r, 1);
	return at[0] == '\n' ? http_take(r, 1, next) : http_balk(r, 0);
}

static __always_inline bool http_is_blank(__u8 c)
{
	return c == ' ' || c == '\t';
}

static __always_inline bool http_is_digit(__u8 c)
{
	return c >= '0' && c <= '9';
}

// Letters, digits and !#$%&'*+-.^_`|~
static __always_inline bool http_is_token(__u8 c)
{
	if (c < 64)
		return 0x03ff6cfa00000000ULL >> c & 1;
	return c < 128 && 0x57ffffffc7fffffeULL >> (c - 64) & 1;
}

// Returns a hexadecimal digit's value, or -1.
static __always_inline int http_hex(__u8 c)
{
	if (http_is_digit(c))
		return c - '0';
	c |= 0x20;
	return c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

// Returns HTTP_MAX_TOKEN for a token that is too long.
static __always_inline __u32 http_token_length(const __u8 *at)
{
	__u32 n = 0;

#pragma nounroll
	while (n < HTTP_MAX_TOKEN && http_is_token(at[n]))
		n++;
	return n;
}

// Sets the top bit of the first byte that is less than limit (at most 128), and perhaps of later ones.
static __always_inline __u64 http_mark_below(__u64 word, __u8 limit)
{
	return (word - HTTP_EACH(limit)) & ~word & HTTP_EACH(0x80);
}

// The same for the first byte that equals c.
static __always_inline __u64 http_mark_equal(__u64 word, __u8 c)
{
	return http_mark_below(word ^ HTTP_EACH(c), 1);
}

// Returns the index of the first marked byte, of which there must be one.
static __always_inline __u32 http_first_mark(__u64 marks)
{
	return ((marks & -marks) >> 7) * 0x0001020304050607ULL >> 56;
}

// Returns the distance to the first byte that is less than limit, or HTTP_STRIDE if it is no nearer.
static __always_inline __u32 http_find_below(const __u8 *at, __u8 limit)
{
#pragma unroll
	for (__u32 i = 0; i < HTTP_STRIDE; i += 8) {
		__u64 marks = http_mark_below(http_word(at + i), limit);

		if (marks)
			return i + http_first_mark(marks);
	}
	return HTTP_STRIDE;
}

// A mask of a word's first n bytes.
static __always_inline __u64 http_first_bytes(__u32 n)
{
	return n >= 8 ? ~0ULL : (1ULL << 8 * n) - 1;
}

// Returns how many leading bytes of a word, up to 8, spell text. Its lower-case letters match either case.
static __always_inline __u32 http_agreement(__u64 word, __u64 text)
{
	__u64 letters = (text >> 1 & text & HTTP_EACH(0x20));
	__u64 differs = (word | letters) ^ text;

	if (!differs)
		return 8;
	return http_first_mark((((differs & HTTP_EACH(0x7f)) + HTTP_EACH(0x7f)) | differs) & HTTP_EACH(0x80));
}

// Forgets the message that has just ended.
static __always_inline void http_reset(struct http_reader *r)
{
	__builtin_memset(&r->framer, 0, sizeof(r->framer));
}
