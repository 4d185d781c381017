// What the HTTP framer remembers between segments, and what it exchanges with its caller.
#pragma once

#include <stdbool.h>
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#define HTTP_MAX_FILTERS 8

// The longest run of bytes that is read as one piece: a method, a number, a field name that matters.
#define HTTP_MAX_TOKEN 24

enum http_event {
	HTTP_MORE,         // all was consumed, and there is nothing to report
	HTTP_REQUEST_LINE, // a valid request line has just ended
	HTTP_STATUS,       // a response's head has just ended, an interim one too
	HTTP_END,          // a request or a final response is complete
	HTTP_BROKEN,       // not HTTP/1.x, or framed in a way that servers disagree on; sticky
};

// What comes next in the stream. The states of one concern are adjacent, and are told apart by range.
enum http_state {
	HTTP_AT_START,
	HTTP_AT_TARGET,
	HTTP_IN_AUTHORITY,
	HTTP_IN_PATH,
	HTTP_IN_TARGET, // the part that no filter depends on
	HTTP_AT_VERSION,
	HTTP_AFTER_VERSION,
	HTTP_AT_STATUS,

	HTTP_AT_FIELD,
	HTTP_AT_FOLD,
	HTTP_IN_LINE, // the rest of a line that has no bearing on framing

	HTTP_AT_LENGTH,
	HTTP_AT_CODING,
	HTTP_AFTER_CODING,
	HTTP_AFTER_VALUE,

	HTTP_AFTER_CHUNK,
	HTTP_AT_CHUNK_SIZE,
	HTTP_AFTER_CHUNK_SIZE,
	HTTP_IN_EXTENSION,

	HTTP_IN_CHUNK,
	HTTP_IN_BODY,
	HTTP_UNTIL_CLOSE,
	HTTP_UNFRAMED,
};

// What has been seen of the current message.
enum http_flag {
	HTTP_IS_HEAD = 1 << 0,
	HTTP_IS_CONNECT = 1 << 1,
	HTTP_IS_1_0 = 1 << 2,
	HTTP_HAS_LENGTH = 1 << 3,
	HTTP_HAS_CODING = 1 << 4,
	HTTP_IS_CHUNKED = 1 << 5, // the last coding so far is chunked
	HTTP_IN_TRAILERS = 1 << 6,
	HTTP_MAY_FOLD = 1 << 7, // the last line was a field that has no bearing on framing
};

// How a request stands against the filters. Each set has a bit for each filter.
struct http_match {
	__u8 missed;     // the set that wants another method
	__u8 pending;    // the set whose path has not matched yet
	__u8 agreeing;   // the pending ones that agree with the path so far
	__u8 at_segment; // agreeing, as it was when this path segment began
	__u8 length;     // of the normalised path, while any filter agrees with it
	__u8 segment;    // enum http_segment
};

// One direction of a connection. It is plain data, and all zero is between messages.
struct http_framer {
	__u64 remaining; // of the body or the chunk
	__u16 status;
	__u8 state; // enum http_state
	__u8 flags; // enum http_flag
	__u8 carried;
	struct http_match match;
	__u64 carry[HTTP_MAX_TOKEN / 8]; // the first `carried` bytes of a token that was cut short
};

_Static_assert(sizeof(struct http_framer) <= 48, "every tracked connection holds two framers");

// A length of 0 matches all. The path is a prefix, in lower case and plain form.
struct http_filter {
	__u8 method_len, path_len;
	char method[16];
	char path[128];
};

struct http_filters {
	__u32 count;
	struct http_filter only[HTTP_MAX_FILTERS];
};

// The arguments and results of one call to http_frame.
struct http_scan {
	// In: the payload is bytes [offset, end) of the skb. Out: offset is just past what was consumed.
	__u32 offset, end;
	// In: which grammar.
	bool response;
	// In, for a response: what it answers. Out, at HTTP_REQUEST_LINE: what this request is.
	bool to_head, to_connect;
	// Out, at HTTP_REQUEST_LINE: bit i is set if only[i] matches, or if i >= count.
	__u8 matched;
	// Out, at HTTP_STATUS.
	__u16 status;
	// Out, at HTTP_STATUS: 101, or 2xx to CONNECT. What follows is consumed without any event.
	bool tunnel;
};
