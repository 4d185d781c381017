// The working state of a packet that needs more than a pass or a drop. It is too large for the stack,
// and must outlive a tail call, so each CPU has one. TC runs with bottom halves off, and the only
// packets that it handles in the middle of another are exempt ones, which do not touch the job.
#pragma once

#include "http_framer.h"
#include "limits.h"
#include "stamp.h"

#define LOOPBACK_IFINDEX 1
#define TC_PASS TC_ACT_UNSPEC // on to other programs and filters

enum end {
	CALLER,
	ENDPOINT
};

struct mac {
	__u8 bytes[ETH_ALEN];
} __attribute__((aligned(2)));

// A route says how a flow's packets cross an interface.
struct route {
	__u32 ifindex;
	__be16 vlan_type; // 0 without a tag
	__u16 vlan_tci;
	struct mac macs[2]; // by end
	bool inbound;
};

struct segment {
	__u32 seq, ack;
	__u32 payload; // its offset in the frame
	__u32 length;
	__u8 flags;
	bool window_shut;
};

// Which HTTP answer to give.
struct answer_choice {
	__u32 retry_after; // seconds
	enum reason reason;
	bool head_only;
};

// An order describes a TCP segment to send, if it has flags.
struct order {
	__u32 seq, ack;
	struct answer_choice answer; // sent with PSH
	__u8 flags;
	bool routed; // by the kernel's tables, not along the connection's route
};

struct endpoint_key {
	union address address;
	__u32 rule_id;
	__be16 port;
	__u16 zero;
};

struct conn_key {
	struct tuple flow;
	__u32 rule_id;
	__u32 zero;
};

enum fate {
	FATE_PASS,
	FATE_DROP,        // and send the orders, if there are any
	FATE_UNREACHABLE, // turn it into an ICMP error
	FATE_HELD,        // it is on its way to the agent
};

struct job {
	struct packet pkt;
	__u32 rule_index;
	enum end from;
	bool ethernet, released;
	bool icmp;            // an error about the flow, of which pkt is the quoted packet
	struct charge charge; // for the packet

	// The rest is zeroed for each job.
	__u64 now;
	struct conn_key key; // its flow runs from caller to endpoint
	__u64 tag;           // of the key
	struct route route;
	struct segment seg;
	struct order orders[2]; // by the end that they go to
	struct charge request;  // for a request that it begins
	__u64 departure, queue; // if it is to be held
	enum fate fate;
	bool trim;    // pass only the first `keep` bytes of its payload, and no FIN
	bool handled; // it is part of a handshake, and of no connection that came before
	bool fresh;   // it ends past all that its sender had sent
	__u32 keep;
	struct http_scan scan;

	// And these are only room to work in.
	struct rule rule;
	struct http_framer rollback;
	__u32 bytes[64], sum;
	bool locked;
};

MAP(meshd_job, PERCPU_ARRAY, __u32, struct job, 1, 0);

INLINE enum end other(enum end end)
{
	return !end;
}

// The near end is the one on this host's side of the interface. What it says can be believed.
INLINE enum end near_end(bool inbound)
{
	return inbound ? ENDPOINT : CALLER;
}

INLINE struct order *order_for(struct job *job, enum end to)
{
	return to == CALLER ? &job->orders[CALLER] : &job->orders[ENDPOINT];
}

INLINE void order(struct job *job, enum end to, __u32 seq, __u32 ack, __u8 flags)
{
	*order_for(job, to) = (struct order){.seq = seq, .ack = ack, .flags = flags};
	job->fate = FATE_DROP;
}

INLINE bool before(__u32 a, __u32 b)
{
	return (__s32)(a - b) < 0;
}

INLINE bool after(__u32 a, __u32 b)
{
	return before(b, a);
}

// end_of returns the sequence number that follows a segment.
INLINE __u32 end_of(const struct segment *seg)
{
	return seg->seq + seg->length + (seg->flags & FIN) + (seg->flags >> 1 & 1);
}

// reset_sender answers the segment in hand as a closed port would.
INLINE void reset_sender(struct job *job)
{
	job->fate = FATE_DROP;
	if (!(job->seg.flags & RST))
		order(job, job->from, job->seg.flags & ACK ? job->seg.ack : 0, end_of(&job->seg), RST | ACK);
}

INLINE bool agent_alive(__u64 now)
{
	const struct state *state = the_state();
	return state && now < READ_ONCE(state->agent_until);
}
