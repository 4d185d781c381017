// Runs the framer over the payload of a test packet, as the data plane does, and records its events.
#include "http_framer.h"

#define MAX_RECORDS 4096

struct record {
	enum http_event event;
	struct http_scan scan;
};

// One direction of a connection.
struct stream {
	struct http_framer framer;
	// Bit i says that the ith final response from now answers a HEAD, or a CONNECT.
	__u64 heads, connects;
	bool response, filtered;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, MAX_RECORDS);
	__type(key, __u32);
	__type(value, struct record);
} records SEC(".maps");

struct stream stream;
struct http_filters filters;
struct http_scan scan;
__u32 recorded;

static __always_inline int next_event(struct __sk_buff *skb)
{
	return http_frame(skb, &stream.framer, &scan, stream.filtered ? &filters : NULL);
}

static long record_event(__u32 index, struct __sk_buff **skb)
{
	struct record *record = bpf_map_lookup_elem(&records, &recorded);

	if (!record)
		return 1;
	scan.to_head = stream.heads & 1;
	scan.to_connect = stream.connects & 1;
	record->event = next_event(*skb);
	record->scan = scan;
	if (record->event == HTTP_MORE)
		return 1;
	if (record->event == HTTP_END) {
		stream.heads >>= 1;
		stream.connects >>= 1;
	}
	recorded++;
	return record->event == HTTP_BROKEN ? 1 : 0;
}

// Frames bytes [cb[0], cb[1]), and returns the number of records.
SEC("tc")
int frame(struct __sk_buff *skb)
{
	scan = (struct http_scan){.offset = skb->cb[0], .end = skb->cb[1], .response = stream.response};
	recorded = 0;
	bpf_loop(MAX_RECORDS, record_event, &skb, 0);
	return recorded;
}

SEC("tc")
int skip_body(struct __sk_buff *skb)
{
	return http_skip_body(&stream.framer, skb->cb[0]);
}

SEC("tc")
int between(struct __sk_buff *skb)
{
	return http_between_messages(&stream.framer);
}

static __always_inline bool frame_message(struct __sk_buff *skb, enum http_event first)
{
	return next_event(skb) == first && next_event(skb) == HTTP_END && next_event(skb) == HTTP_MORE;
}

// For timing: returns whether bytes [cb[0], cb[1]) are one request, and [cb[1], cb[2]) one response.
SEC("tc")
int exchange(struct __sk_buff *skb)
{
	scan = (struct http_scan){.offset = skb->cb[0], .end = skb->cb[1]};
	if (!frame_message(skb, HTTP_REQUEST_LINE))
		return false;
	scan.end = skb->cb[2];
	scan.response = true;
	return frame_message(skb, HTTP_STATUS);
}

char LICENSE[] SEC("license") = "Dual BSD/GPL";
