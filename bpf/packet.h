// Parsing, for XDP and TC alike. The argument `xdp` is a constant that says which kind `ctx` is.
#pragma once

#include "base.h"

#define PROTOCOL_ICMPV6 58
#define IP_MORE_FRAGMENTS 0x2000
#define IP_FRAGMENT_OFFSET 0x1fff
#define IP_MAX_LENGTH 0xffff

enum {
	FIN = 0x01,
	SYN = 0x02,
	RST = 0x04,
	PSH = 0x08,
	ACK = 0x10,
	URG = 0x20
};
#define TCP_FLAGS_OFFSET 13

// An IPv6 address, or an IPv4 one in its mapped form.
union address {
	__u8 bytes[16];
	__be32 words[4];
	__be64 halves[2];
};

struct tuple {
	union address source, destination;
	__u8 v6, protocol;
	__u16 zero;
	__be16 source_port, destination_port;
};

#define TUPLE_WORDS 5

INLINE __be64 tuple_word(const struct tuple *tuple, __u64 index)
{
	return ((const __be64 __attribute__((may_alias)) *)tuple)[index];
}

INLINE void reverse(struct tuple *to, const struct tuple *from)
{
	*to = (struct tuple){
		.source = from->destination,
		.destination = from->source,
		.v6 = from->v6,
		.protocol = from->protocol,
		.source_port = from->destination_port,
		.destination_port = from->source_port,
	};
}

struct packet {
	struct tuple tuple; // for ICMP, the source port holds the type and the code
	__u32 l3, l4;       // offsets in the frame
	__u32 length;       // from the IP header on
	__be32 sequence;    // the second word of the transport header
	__u8 tcp_flags;
	__u8 l4_size;  // 0 when a TCP header is cut short
	bool fragment; // the first of several
};

enum parsed {
	PARSED,
	NO_PORTS,     // not IP, a later fragment, or so broken that the stack will discard it
	HIDDEN_PORTS, // a first fragment that ends before its ports
};

INLINE bool is_syn(const struct packet *pkt)
{
	return (pkt->tcp_flags & (SYN | ACK | RST)) == SYN;
}

INLINE __u32 frame_length(void *ctx, bool xdp)
{
	struct xdp_md *md = ctx;
	return xdp ? bpf_xdp_get_buff_len(md) : ((struct __sk_buff *)ctx)->len;
}

INLINE long load(void *ctx, bool xdp, __u32 offset, void *to, __u32 size)
{
	return xdp ? bpf_xdp_load_bytes(ctx, offset, to, size) : bpf_skb_load_bytes(ctx, offset, to, size);
}

// A frame's directly readable part.
struct view {
	void *data, *end;
};

INLINE struct view view_of(void *ctx, bool xdp)
{
	struct xdp_md *md = ctx;
	struct __sk_buff *skb = ctx;
	if (xdp)
		return (struct view){(void *)(long)md->data, (void *)(long)md->data_end};
	return (struct view){(void *)(long)skb->data, (void *)(long)skb->data_end};
}

// A cursor walks a chain of VLAN tags or of IPv6 extension headers. The stack takes any number of
// either, so the walk has no bound short of the packet's end.
struct cursor {
	__u32 offset, end;
	__u16 next; // an EtherType or an IP protocol
	bool fragment, later_fragment;
};

INLINE bool is_tag(__u16 type)
{
	return type == ETH_P_8021Q || type == ETH_P_8021AD;
}

INLINE bool is_extension(__u16 next)
{
	return next == IPPROTO_HOPOPTS || next == IPPROTO_ROUTING || next == IPPROTO_FRAGMENT ||
	       next == IPPROTO_AH || next == IPPROTO_DSTOPTS;
}

struct walk {
	void *ctx;
	struct cursor *cursor;
};

// step moves past one tag or header, and returns 1 when there is none to move past.
INLINE long step(struct walk *walk, bool xdp)
{
	struct cursor *c = walk->cursor;
	__u8 bytes[4];
	if (c->offset + sizeof(bytes) > c->end || load(walk->ctx, xdp, c->offset, bytes, sizeof(bytes)))
		return 1;
	__u16 tail = bytes[2] << 8 | bytes[3];
	if (is_tag(c->next)) {
		c->offset += 4;
		c->next = tail;
		return !is_tag(tail);
	}
	if (c->next == IPPROTO_FRAGMENT) {
		c->fragment |= tail & 1;
		c->later_fragment = tail >> 3;
		c->offset += 8;
	} else {
		c->offset += c->next == IPPROTO_AH ? (bytes[1] + 2) * 4 : (bytes[1] + 1) * 8;
	}
	c->next = bytes[0];
	return c->later_fragment || !is_extension(c->next);
}

static long step_xdp(__u64 index, struct walk *walk)
{
	return step(walk, true);
}

static long step_skb(__u64 index, struct walk *walk)
{
	return step(walk, false);
}

#define MAX_CHAIN (IP_MAX_LENGTH / 4)

GLOBAL int walk_xdp(struct xdp_md *ctx, struct cursor *cursor)
{
	return cursor ? bpf_loop(MAX_CHAIN, step_xdp, &(struct walk){ctx, cursor}, 0) : 0;
}

GLOBAL int walk_skb(struct __sk_buff *ctx, struct cursor *cursor)
{
	return cursor ? bpf_loop(MAX_CHAIN, step_skb, &(struct walk){ctx, cursor}, 0) : 0;
}

// A reader gives parse the frame's bytes. A direct one reads them in place, and gives up on
// anything out of the ordinary, for which parse then runs again with one that copies.
struct reader {
	void *ctx;
	bool xdp, direct;
	struct view view;
	__u32 length;
	__u64 *copy; // room for one header
};

#define GIVE_UP ((enum parsed) - 1)

INLINE const void *header(const struct reader *r, __u32 offset, __u32 size)
{
	if (r->direct)
		return r->view.data + offset + size <= r->view.end ? r->view.data + offset : NULL;
	return load(r->ctx, r->xdp, offset, r->copy, size) ? NULL : r->copy;
}

INLINE void skip_chain(const struct reader *r, struct cursor *cursor)
{
	if (r->xdp)
		walk_xdp(r->ctx, cursor);
	else
		walk_skb(r->ctx, cursor);
}

INLINE enum parsed unreadable(const struct reader *r)
{
	return r->direct ? GIVE_UP : NO_PORTS;
}

// parse_transport reads the header at l4, of an IP packet that began at l3 and states its length.
INLINE enum parsed parse_transport(const struct reader *r, struct packet *pkt, __u32 l3, __u32 l4,
                                   __u32 stated, __u8 protocol, bool fragment)
{
	// A super-packet states 0 when it is longer than the field can hold.
	__u32 length = r->length - l3;
	if (likely(stated && stated <= length))
		length = stated;
	else if (r->direct)
		return GIVE_UP;

	if (unlikely(l4 + sizeof(struct udphdr) > l3 + length))
		return fragment && (protocol == IPPROTO_TCP || protocol == IPPROTO_UDP) ? HIDDEN_PORTS
		                                                                        : NO_PORTS;
	const struct tcphdr *start = header(r, l4, sizeof(struct udphdr));
	if (unlikely(!start))
		return unreadable(r);
	pkt->tuple.protocol = protocol;
	pkt->tuple.source_port = start->source;
	pkt->tuple.destination_port = start->dest;
	pkt->sequence = start->seq;
	pkt->l3 = l3;
	pkt->l4 = l4;
	pkt->length = length;
	pkt->fragment = fragment;
	pkt->tcp_flags = 0;
	pkt->l4_size = sizeof(struct udphdr);
	if (protocol != IPPROTO_TCP)
		return PARSED;

	pkt->l4_size = 0;
	if (unlikely(l4 + sizeof(struct tcphdr) > l3 + length))
		return PARSED;
	const __u8 *rest = header(r, l4 + TCP_FLAGS_OFFSET - 1, 2);
	if (unlikely(!rest))
		return unreadable(r);
	__u32 size = (rest[0] >> 4) * 4;
	pkt->tcp_flags = rest[1];
	if (likely(size >= sizeof(struct tcphdr) && l4 + size <= l3 + length))
		pkt->l4_size = size;
	return PARSED;
}

INLINE void map_v4(union address *to, __be32 address)
{
	to->halves[0] = 0;
	to->halves[1] = (__u64)address << 32 | bpf_htonl(0xffff);
}

INLINE enum parsed parse_v4(const struct reader *r, struct packet *pkt, __u32 l3)
{
	const struct iphdr *ip = header(r, l3, sizeof(*ip));
	if (unlikely(!ip))
		return unreadable(r);
	__u16 fragmenting = ip->frag_off & bpf_htons(IP_MORE_FRAGMENTS | IP_FRAGMENT_OFFSET);
	__u32 size = ip->ihl * 4;
	if (r->direct) {
		if (unlikely(size != sizeof(*ip) || fragmenting))
			return GIVE_UP;
		size = sizeof(*ip);
	} else if (size < sizeof(*ip) || fragmenting & bpf_htons(IP_FRAGMENT_OFFSET)) {
		return NO_PORTS;
	}
	map_v4(&pkt->tuple.source, ip->saddr);
	map_v4(&pkt->tuple.destination, ip->daddr);
	pkt->tuple.v6 = false;
	return parse_transport(r, pkt, l3, l3 + size, bpf_ntohs(ip->tot_len), ip->protocol, fragmenting);
}

INLINE enum parsed parse_v6(const struct reader *r, struct packet *pkt, __u32 l3)
{
	const struct ipv6hdr *ip = header(r, l3, sizeof(*ip));
	if (unlikely(!ip))
		return unreadable(r);
	pkt->tuple.source = *(const union address *)&ip->saddr;
	pkt->tuple.destination = *(const union address *)&ip->daddr;
	pkt->tuple.v6 = true;
	__u32 stated = ip->payload_len ? bpf_ntohs(ip->payload_len) + sizeof(*ip) : 0;
	__u8 next = ip->nexthdr;
	if (likely(next == IPPROTO_TCP || next == IPPROTO_UDP || !is_extension(next)))
		return parse_transport(r, pkt, l3, l3 + sizeof(*ip), stated, next, false);
	if (r->direct)
		return GIVE_UP;

	struct cursor c = {.offset = l3 + sizeof(*ip), .end = stated ? l3 + stated : r->length, .next = next};
	skip_chain(r, &c);
	if (c.later_fragment)
		return NO_PORTS;
	if (is_extension(c.next))
		return c.fragment ? HIDDEN_PORTS : NO_PORTS;
	return parse_transport(r, pkt, l3, c.offset, stated, c.next, c.fragment);
}

// parse_from reads a packet of the given EtherType that begins at l3.
INLINE enum parsed parse_from(const struct reader *r, struct packet *pkt, __be16 type, __u32 l3)
{
	pkt->tuple.zero = 0;
	if (!r->direct && is_tag(bpf_ntohs(type))) {
		struct cursor c = {.offset = l3, .end = r->length, .next = bpf_ntohs(type)};
		skip_chain(r, &c);
		type = bpf_htons(c.next);
		l3 = c.offset;
	}
	if (likely(type == bpf_htons(ETH_P_IP)))
		return parse_v4(r, pkt, l3);
	if (type == bpf_htons(ETH_P_IPV6))
		return parse_v6(r, pkt, l3);
	return is_tag(bpf_ntohs(type)) ? unreadable(r) : NO_PORTS;
}

INLINE enum parsed parse_copying(void *ctx, bool xdp, struct packet *pkt, __be16 type, __u32 l3)
{
	__u64 copy[sizeof(struct ipv6hdr) / 8];
	struct reader r = {.ctx = ctx, .xdp = xdp, .length = frame_length(ctx, xdp), .copy = copy};
	return pkt ? parse_from(&r, pkt, type, l3) : NO_PORTS;
}

GLOBAL int parse_xdp(struct xdp_md *ctx, struct packet *pkt, __u32 type, __u32 l3)
{
	return parse_copying(ctx, true, pkt, type, l3);
}

GLOBAL int parse_skb(struct __sk_buff *ctx, struct packet *pkt, __u32 type, __u32 l3)
{
	return parse_copying(ctx, false, pkt, type, l3);
}

// parse fills pkt from a frame whose link header is l3 bytes long.
INLINE enum parsed parse(void *ctx, bool xdp, __u32 l3, struct packet *pkt)
{
	struct reader r = {.ctx = ctx, .xdp = xdp, .direct = true, .view = view_of(ctx, xdp)};
	__be16 type;
	if (xdp) {
		const struct ethhdr *eth = header(&r, 0, sizeof(*eth));
		if (unlikely(!eth))
			return NO_PORTS;
		type = eth->h_proto;
		r.length = r.view.end - r.view.data;
	} else {
		type = ((struct __sk_buff *)ctx)->protocol;
		r.length = frame_length(ctx, xdp);
	}
	enum parsed parsed = parse_from(&r, pkt, type, l3);
	if (likely(parsed != GIVE_UP))
		return parsed;
	*pkt = (struct packet){};
	return xdp ? parse_xdp(ctx, pkt, type, l3) : parse_skb(ctx, pkt, type, l3);
}
