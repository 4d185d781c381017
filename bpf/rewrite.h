// Making a packet over: into a segment or an ICMP error of meshd's own, or into a shorter self.
#pragma once

#include "job.h"

#define MAX_ANSWER 1152
#define RETRY_DIGITS 6
#define SUM_CHUNK 256
#define MAX_KEEP 8192 // bpf_skb_change_tail takes no length much above this
#define HOP_LIMIT 64

struct answer_key {
	__u64 http;
	__u64 reason;
};

// An HTTP answer. If it has a Retry-After, that ends its head and has room for RETRY_DIGITS.
struct answer {
	__u16 length, head_length;
	char bytes[MAX_ANSWER];
};

MAP(meshd_answers, HASH, struct answer_key, struct answer, 1, BPF_F_NO_PREALLOC);

struct summing {
	struct __sk_buff *skb;
	struct job *job;
	__u32 offset, length;
	__u32 *sum; // in the job, where no verifier takes it for a constant
};

static long sum_chunk(__u32 index, struct summing *s)
{
	__u64 size = min(s->length - index * SUM_CHUNK, SUM_CHUNK);
	__u64 last = masked(size - 1, SUM_CHUNK - 1);
	s->job->bytes[last / 4] = 0;
	if (bpf_skb_load_bytes(s->skb, s->offset + index * SUM_CHUNK, s->job->bytes, last + 1))
		return 1;
	*s->sum = bpf_csum_diff(NULL, 0, s->job->bytes, last / 4 * 4 + 4, *s->sum);
	return 0;
}

GLOBAL __u32 sum_of(struct __sk_buff *skb, struct job *job, __u32 offset, __u32 length)
{
	if (!job)
		return 0;
	job->sum = 0;
	bpf_loop((length + SUM_CHUNK - 1) / SUM_CHUNK, sum_chunk,
	         &(struct summing){skb, job, offset, length, &job->sum}, 0);
	return job->sum;
}

INLINE __u16 checksum(__u64 sum)
{
	sum = (sum & 0xffff) + (sum >> 16);
	sum = (sum & 0xffff) + (sum >> 16);
	return ~(sum + (sum >> 16));
}

INLINE __u32 pseudo_sum(const struct tuple *flow, __u8 protocol, __u32 length)
{
	// The two mapped prefixes of an IPv4 flow sum to zero.
	return bpf_csum_diff(NULL, 0, (__be32 *)flow, 2 * sizeof(union address),
	                     bpf_htons(protocol) + bpf_htons(length));
}

// seal sets the zeroed checksum at `field`. Taken in these two steps it comes out right both for a
// packet that carries its checksum, and for one that leaves it to the device.
INLINE void seal(struct __sk_buff *skb, __u32 field, __u32 pseudo, __u32 sum)
{
	bpf_l4_csum_replace(skb, field, 0, pseudo, BPF_F_PSEUDO_HDR);
	bpf_l4_csum_replace(skb, field, 0, sum, 0);
}

// resize also makes the kernel forget a checksum that the device took, if the length changes at all.
INLINE long resize(struct __sk_buff *skb, __u32 length)
{
	if (skb->len == length)
		bpf_skb_change_tail(skb, length + 1, 0);
	return bpf_skb_change_tail(skb, length, 0);
}

INLINE __u32 ip_size(const struct tuple *flow)
{
	return flow->v6 ? sizeof(struct ipv6hdr) : sizeof(struct iphdr);
}

// An IP header to write, for the job's flow.
struct envelope {
	__u32 offset, payload;
	enum end from;
	__u8 protocol;
};

GLOBAL int write_ip(struct __sk_buff *skb, struct job *job, const struct envelope *e)
{
	if (!job || !e)
		return -1;
	const struct tuple *flow = &job->key.flow;
	const union address *source = e->from == CALLER ? &flow->source : &flow->destination;
	const union address *destination = e->from == CALLER ? &flow->destination : &flow->source;
	if (flow->v6) {
		struct ipv6hdr *ip = (void *)job->bytes;
		*ip = (struct ipv6hdr){.version = 6,
		                       .payload_len = bpf_htons(e->payload),
		                       .nexthdr = e->protocol,
		                       .hop_limit = HOP_LIMIT};
		__builtin_memcpy(&ip->saddr, source, sizeof(*source));
		__builtin_memcpy(&ip->daddr, destination, sizeof(*destination));
		return bpf_skb_store_bytes(skb, e->offset, ip, sizeof(*ip), 0);
	}
	struct iphdr *ip = (void *)job->bytes;
	*ip = (struct iphdr){.version = 4,
	                     .ihl = sizeof(*ip) / 4,
	                     .tot_len = bpf_htons(sizeof(*ip) + e->payload),
	                     .frag_off = bpf_htons(0x4000), // do not fragment
	                     .ttl = HOP_LIMIT,
	                     .protocol = e->protocol};
	ip->saddr = source->words[3];
	ip->daddr = destination->words[3];
	ip->check = checksum((__u32)bpf_csum_diff(NULL, 0, job->bytes, sizeof(*ip), 0));
	return bpf_skb_store_bytes(skb, e->offset, ip, sizeof(*ip), 0);
}

INLINE long write_macs(struct __sk_buff *skb, const struct route *route, enum end to)
{
	bool to_caller = to == CALLER;
	return bpf_skb_store_bytes(skb, 0, &route->macs[to_caller ? CALLER : ENDPOINT], ETH_ALEN, 0) ||
	       bpf_skb_store_bytes(skb, ETH_ALEN, &route->macs[to_caller ? ENDPOINT : CALLER], ETH_ALEN, 0);
}

// rewrap turns the frame into an IP packet for `to`, whose payload is yet to be written.
GLOBAL int rewrap(struct __sk_buff *skb, struct job *job, __u32 to, __u32 protocol, __u32 payload)
{
	if (!job)
		return -1;
	struct envelope e = {
		.offset = job->pkt.l3, .payload = payload, .from = other(to), .protocol = protocol};
	if (resize(skb, e.offset + ip_size(&job->key.flow) + payload))
		return -1;
	if (job->ethernet && write_macs(skb, &job->route, to))
		return -1;
	return write_ip(skb, job, &e);
}

GLOBAL int write_retry_after(struct __sk_buff *skb, __u32 head_end, __u32 seconds)
{
	char digits[RETRY_DIGITS];
	seconds = min(seconds, 999999);
	for (int i = RETRY_DIGITS - 1; i >= 0; i--, seconds /= 10)
		digits[i] = seconds ? '0' + seconds % 10 : ' ';
	return bpf_skb_store_bytes(skb, head_end - sizeof("\r\n\r\n") + 1 - RETRY_DIGITS, digits,
	                           RETRY_DIGITS, 0);
}

// make_segment turns the frame into the segment that the job's order for `to` describes.
GLOBAL int make_segment(struct __sk_buff *skb, struct job *job, __u32 to)
{
	if (!job)
		return -1;
	struct order *o = order_for(job, to);
	const struct tuple *flow = &job->key.flow;
	const struct answer *answer = NULL;
	__u64 length = 0;
	if (o->flags & PSH) {
		answer = bpf_map_lookup_elem(&meshd_answers,
		                             &(struct answer_key){job->rule.http, o->answer.reason});
		if (answer)
			length = o->answer.head_only ? answer->head_length : answer->length;
		else // a reload took it away
			o->flags = RST | ACK;
	}
	__u32 l4 = job->pkt.l3 + ip_size(flow), size = sizeof(struct tcphdr) + length;
	if (rewrap(skb, job, to, IPPROTO_TCP, size))
		return -1;

	struct tcphdr *tcp = (void *)job->bytes;
	*tcp = (struct tcphdr){.source = to == CALLER ? flow->destination_port : flow->source_port,
	                       .dest = to == CALLER ? flow->source_port : flow->destination_port,
	                       .seq = bpf_htonl(o->seq),
	                       .ack_seq = bpf_htonl(o->ack),
	                       .doff = sizeof(*tcp) / 4,
	                       .window = o->flags & RST ? 0 : 0xffff};
	((__u8 *)tcp)[TCP_FLAGS_OFFSET] = o->flags;
	if (bpf_skb_store_bytes(skb, l4, tcp, sizeof(*tcp), 0))
		return -1;
	if (answer) {
		__u64 last = length - 1;
		barrier_var(last);
		if (last >= MAX_ANSWER ||
		    bpf_skb_store_bytes(skb, l4 + sizeof(*tcp), answer->bytes, last + 1, 0))
			return -1;
		if (o->answer.retry_after)
			write_retry_after(skb, l4 + sizeof(*tcp) + answer->head_length,
			                  o->answer.retry_after);
	}
	seal(skb, l4 + offsetof(struct tcphdr, check), pseudo_sum(flow, IPPROTO_TCP, size),
	     sum_of(skb, job, l4, size));
	return 0;
}

struct icmp_error {
	__u8 type, code;
	__be16 checksum;
	__be16 unused[2];
};

#define ICMP_UNREACHABLE 3
#define ICMP_PORT_UNREACHABLE 3
#define ICMP_FRAGMENTATION_NEEDED 4
#define ICMP_TIME_EXCEEDED 11
#define ICMPV6_UNREACHABLE 1
#define ICMPV6_TIME_EXCEEDED 3
#define ICMPV6_PORT_UNREACHABLE 4

// make_unreachable turns a datagram into the ICMP error that a closed port would answer it with.
GLOBAL int make_unreachable(struct __sk_buff *skb, struct job *job)
{
	if (!job)
		return -1;
	const struct tuple *flow = &job->key.flow;
	__u8 protocol = flow->v6 ? PROTOCOL_ICMPV6 : IPPROTO_ICMP;
	__u32 l4 = job->pkt.l3 + ip_size(flow);
	__u32 size = sizeof(struct icmp_error) + ip_size(flow) + sizeof(struct udphdr);
	struct icmp_error icmp = {.type = flow->v6 ? ICMPV6_UNREACHABLE : ICMP_UNREACHABLE,
	                          .code = flow->v6 ? ICMPV6_PORT_UNREACHABLE : ICMP_PORT_UNREACHABLE};
	struct envelope quoted = {.offset = l4 + sizeof(icmp),
	                          .payload = bpf_ntohl(job->pkt.sequence) >> 16,
	                          .from = CALLER,
	                          .protocol = IPPROTO_UDP};
	__be32 udp[2] = {(__u32)flow->destination_port << 16 | flow->source_port, job->pkt.sequence};
	if (rewrap(skb, job, CALLER, protocol, size) || write_ip(skb, job, &quoted) ||
	    bpf_skb_store_bytes(skb, l4, &icmp, sizeof(icmp), 0) ||
	    bpf_skb_store_bytes(skb, l4 + size - sizeof(udp), udp, sizeof(udp), 0))
		return -1;

	__u32 pseudo = flow->v6 ? pseudo_sum(flow, protocol, size) : 0;
	icmp.checksum = checksum((__u64)pseudo + sum_of(skb, job, l4, size));
	bpf_skb_store_bytes(skb, l4, &icmp, sizeof(icmp), 0);
	// A device may yet write a checksum where the datagram had its own. This makes it come out as zero.
	seal(skb, l4 + offsetof(struct udphdr, check), pseudo, sum_of(skb, job, l4, size));
	return 0;
}

// trim cuts a segment down to job->keep bytes of payload, and takes its FIN. The checksum is adjusted,
// not made anew, so that a corrupt segment stays so.
GLOBAL int trim(struct __sk_buff *skb, struct job *job)
{
	if (!job)
		return -1;
	const struct packet *pkt = &job->pkt;
	__u32 keep = min(job->keep, MAX_KEEP);
	// What is left is no super-packet, so on its way out it must fit the link.
	if (skb->gso_size && !job->route.inbound)
		keep = min(keep, skb->gso_size);
	__u32 field = pkt->l4 + offsetof(struct tcphdr, check), end = job->seg.payload + keep;
	__be32 was[2] = {sum_of(skb, job, pkt->l4, pkt->l3 + pkt->length - pkt->l4),
	                 bpf_htonl(pkt->l3 + pkt->length - pkt->l4)};
	__u8 flags = job->seg.flags & ~FIN;
	if (resize(skb, end) || bpf_skb_store_bytes(skb, pkt->l4 + TCP_FLAGS_OFFSET, &flags, 1, 0))
		return -1;
	__be32 is[2] = {sum_of(skb, job, pkt->l4, end - pkt->l4), bpf_htonl(end - pkt->l4)};
	bpf_l4_csum_replace(skb, field, was[0], is[0], sizeof(is[0]));
	bpf_l4_csum_replace(skb, field, was[1], is[1], BPF_F_PSEUDO_HDR | sizeof(is[1]));

	bool v6 = pkt->tuple.v6;
	__u32 offset =
		pkt->l3 + (v6 ? offsetof(struct ipv6hdr, payload_len) : offsetof(struct iphdr, tot_len));
	__be16 stated, length = bpf_htons(end - pkt->l3 - (v6 ? sizeof(struct ipv6hdr) : 0));
	if (bpf_skb_load_bytes(skb, offset, &stated, sizeof(stated)) ||
	    bpf_skb_store_bytes(skb, offset, &length, sizeof(length), 0))
		return -1;
	return v6 ? 0
	          : bpf_l3_csum_replace(skb, pkt->l3 + offsetof(struct iphdr, check), stated, length,
	                                sizeof(length));
}
