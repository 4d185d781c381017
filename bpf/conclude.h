// Starting a job from a frame, and carrying out what was decided.
#pragma once

#include "police.h"
#include "track.h"

#define NO_RULE (~0U)
static const struct rule no_rule;

INLINE void clear_job(struct job *job)
{
	__builtin_memset(&job->now, 0, offsetof(struct job, rule) - offsetof(struct job, now));
	job->now = bpf_ktime_get_ns();
}

INLINE void take_rule(struct job *job, const struct rule *rule)
{
	__builtin_memcpy(&job->rule, rule, offsetof(struct rule, name));
}

// peek returns a header where it lies if it can be read there, and else a copy.
INLINE const void *peek(struct __sk_buff *skb, struct job *job, __u32 offset, __u32 size)
{
	struct view view = view_of(skb, false);
	const void *start = view.data + masked(offset, 0xff);
	if (likely(offset <= 0xff && start + size <= view.end))
		return start;
	return bpf_skb_load_bytes(skb, offset, job->bytes, size) ? NULL : job->bytes;
}

// start_job readies the job of a packet whose rule, and end, are known.
INLINE void start_job(struct job *job)
{
	const struct rule *rule = at(&meshd_rules, job->rule_index) ?: &no_rule;
	clear_job(job);
	take_rule(job, rule);
	job->key.rule_id = rule->id;
	if (job->from == CALLER)
		job->key.flow = job->pkt.tuple;
	else
		reverse(&job->key.flow, &job->pkt.tuple);
	job->route.inbound = rule->inbound;
}

// read_frame fills in the job's route and segment.
INLINE int read_frame(struct __sk_buff *skb, struct job *job)
{
	struct route *route = &job->route;
	route->ifindex = skb->ifindex;
	if (skb->vlan_present) {
		route->vlan_type = skb->vlan_proto;
		route->vlan_tci = skb->vlan_tci;
	}
	const struct mac *macs = job->ethernet ? peek(skb, job, 0, 2 * sizeof(*macs)) : NULL;
	if (macs) { // the destination's comes first
		route->macs[CALLER] = job->from == CALLER ? macs[1] : macs[0];
		route->macs[ENDPOINT] = job->from == CALLER ? macs[0] : macs[1];
	}

	const struct packet *pkt = &job->pkt;
	if (pkt->tuple.protocol != IPPROTO_TCP || job->icmp)
		return 0;
	const struct tcphdr *tcp = pkt->l4_size ? peek(skb, job, pkt->l4, sizeof(*tcp)) : NULL;
	if (!tcp)
		return -1;
	job->seg = (struct segment){
		.seq = bpf_ntohl(tcp->seq),
		.ack = bpf_ntohl(tcp->ack_seq),
		.payload = pkt->l4 + pkt->l4_size,
		.length = pkt->l3 + pkt->length - pkt->l4 - pkt->l4_size,
		.flags = pkt->tcp_flags,
		.window_shut = !tcp->window,
	};
	return 0;
}

// limit_packet charges a caller's packet, other than a SYN, to the limits on packets and bytes.
INLINE void limit_packet(struct __sk_buff *skb, struct job *job)
{
	if (job->released || !(has_unit(&job->rule, UNIT_PACKETS) || has_unit(&job->rule, UNIT_BYTES)))
		return;
	pay(skb, job, &job->charge);
	if (job->departure)
		job->fate = FATE_HELD;
	else if (job->charge.refused && !job->charge.rejects)
		job->fate = FATE_DROP;
}

// join_queue finds a place for a packet that police has charged.
INLINE void join_queue(struct __sk_buff *skb, struct job *job)
{
	schedule(skb, job, &job->charge);
	if (job->charge.amounts[UNIT_CONNECTIONS] && !job->charge.refused)
		remember_syn(&job->rule, &job->pkt, job->departure);
	if (job->departure)
		job->fate = FATE_HELD;
}

// decide is the list of what happens to a packet.
INLINE void decide(struct __sk_buff *skb, struct job *job)
{
	if (!job->rule.tracked) {
		if (!job->charge.refused)
			join_queue(skb, job);
		return;
	}
	if (job->from == CALLER && !job->icmp) {
		charge_packet(&job->charge, &job->pkt, skb->gso_size);
		// The rest of a fragmented segment would reach the endpoint unread.
		if (unlikely(job->pkt.fragment) && job->rule.strict) {
			refuse(job, &job->charge, REASON_MALFORMED);
			job->fate = job->charge.refused ? FATE_DROP : FATE_PASS;
		} else if (!is_syn(&job->pkt)) {
			limit_packet(skb, job);
		}
	}
	if (job->fate == FATE_PASS)
		track(skb, job);
}

// turn_away gives a refused packet its fate, unless its connection has.
INLINE void turn_away(struct job *job)
{
	const struct segment *seg = &job->seg;
	job->fate = FATE_DROP;
	if (!job->charge.rejects || !may_reject(job))
		return;
	if (job->pkt.tuple.protocol == IPPROTO_UDP) {
		job->fate = FATE_UNREACHABLE;
		return;
	}
	reset_sender(job);
	if (seg->flags & ACK)
		order(job, ENDPOINT, seg->seq, seg->ack, RST | ACK);
}

INLINE void stamp_for(struct __sk_buff *skb, const struct job *job, enum end to)
{
	const struct state *state = the_state();
	if (state)
		stamp(state, skb, to == near_end(job->route.inbound) ? STAMP_PAST_ALL : STAMP_PAST_EGRESS);
}

// direction_of returns the redirect flags that take a packet from a hook to one end. On loopback,
// which has routed it already, both ends lie beyond egress.
INLINE __u64 direction_of(const struct route *route, enum end to)
{
	return route->ifindex != LOOPBACK_IFINDEX && to == near_end(route->inbound) ? BPF_F_INGRESS : 0;
}

INLINE int send_to(struct __sk_buff *skb, const struct job *job, enum end to)
{
	stamp_for(skb, job, to);
	return bpf_redirect(job->route.ifindex, direction_of(&job->route, to));
}

// send_orders spends the frame on the job's orders, with a copy if there are two.
GLOBAL int send_orders(struct __sk_buff *skb, struct job *job)
{
	if (!job)
		return TC_ACT_SHOT;
	enum end last = job->orders[CALLER].flags ? CALLER : ENDPOINT;
	if (last == CALLER && job->orders[ENDPOINT].flags && !make_segment(skb, job, ENDPOINT)) {
		stamp_for(skb, job, ENDPOINT);
		bpf_clone_redirect(skb, job->route.ifindex, direction_of(&job->route, ENDPOINT));
	}
	return make_segment(skb, job, last) ? TC_ACT_SHOT : send_to(skb, job, last);
}

INLINE int hold(struct __sk_buff *skb, struct job *job)
{
	__u32 tap = label_frame(skb, job);
	if (tap)
		return bpf_redirect(tap, 0);
	COUNT_TOTAL(queue_overflow);
	count_refusal(&job->rule, &job->key.flow, job->charge.reason, false, 1);
	return TC_ACT_SHOT;
}

// hold_copy holds a segment of which the start goes ahead. Without a link header, there is no
// taking the label off again, so there the caller has to send the rest once more.
INLINE void hold_copy(struct __sk_buff *skb, struct job *job)
{
	if (!job->ethernet)
		return;
	__u32 tap = label_frame(skb, job);
	if (tap)
		bpf_clone_redirect(skb, tap, 0);
	write_macs(skb, &job->route, ENDPOINT);
}

INLINE int conclude(struct __sk_buff *skb, struct job *job)
{
	if (unlikely(job->charge.refused) && job->fate == FATE_PASS)
		turn_away(job);
	switch (job->fate) {
	case FATE_DROP:
		return job->orders[CALLER].flags || job->orders[ENDPOINT].flags ? send_orders(skb, job)
		                                                                : TC_ACT_SHOT;
	case FATE_UNREACHABLE:
		return make_unreachable(skb, job) ? TC_ACT_SHOT : send_to(skb, job, CALLER);
	case FATE_HELD:
		return hold(skb, job);
	default:
		break;
	}
	if (!job->rule.tracked || (job->rule.counted == UNIT_PACKETS && !job->charge.shadowed))
		count_passed(&job->rule, &job->charge);
	if (likely(!job->trim))
		return TC_PASS;
	if (job->departure)
		hold_copy(skb, job);
	return trim(skb, job) ? TC_ACT_SHOT : TC_PASS;
}
