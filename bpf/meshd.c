// meshd's programs. Those on a hook find a packet's rule, and pass or drop what they can.
// All else goes by tail call to meshd_calls, so that it is verified once and slows no other packet.

#include "errand.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

MAP(meshd_stages, PROG_ARRAY, __u32, __u32, 1, 0);
// The interfaces on which meshd_xdp runs.
MAP(meshd_xdp_devs, HASH, __u32, __u8, 1024, BPF_F_NO_PREALLOC);

INLINE bool has_ports(const struct packet *pkt)
{
	return pkt->tuple.protocol == IPPROTO_UDP || pkt->tuple.protocol == IPPROTO_TCP;
}

SEC("xdp.frags")
int meshd_xdp(struct xdp_md *ctx)
{
	struct packet pkt;
	struct state *state = the_state();
	if (!state || parse(ctx, true, ETH_HLEN, &pkt) != PARSED || !has_ports(&pkt))
		return XDP_PASS;
	const struct rule *rule = match(state, true, &pkt.tuple);
	if (!rule || !rule->drop_only)
		return XDP_PASS;
	if (unlikely(!state->xdp))
		state->xdp = true;
	struct charge charge;
	return police(state, rule, &pkt, (struct passage){}, &charge) == RULING_PASS ? XDP_PASS : XDP_DROP;
}

// A hook is a place where a TC program runs. It is a constant in each.
struct hook {
	bool ingress, ethernet;
};

// hand_over passes a packet on to meshd_calls.
INLINE int hand_over(struct __sk_buff *skb, struct hook hook, const struct packet *pkt, __u32 rule_index,
                     enum end from, bool released, const struct charge *charge)
{
	struct job *job = at(&meshd_job, 0);
	if (!job)
		return TC_PASS;
	job->pkt = *pkt;
	job->rule_index = rule_index;
	job->from = from;
	job->ethernet = hook.ethernet;
	job->released = released;
	job->icmp = false;
	job->charge = *charge;
	bpf_tail_call(skb, &meshd_stages, 0);
	return TC_PASS;
}

// is_unreachable tells whether a packet is an ICMP error that makes a connect fail.
INLINE bool is_unreachable(const struct packet *pkt)
{
	__u8 type = pkt->tuple.source_port, code = pkt->tuple.source_port >> 8;
	if (pkt->tuple.v6)
		return pkt->tuple.protocol == PROTOCOL_ICMPV6 &&
		       (type == ICMPV6_UNREACHABLE || type == ICMPV6_TIME_EXCEEDED);
	return pkt->tuple.protocol == IPPROTO_ICMP &&
	       ((type == ICMP_UNREACHABLE && code != ICMP_FRAGMENTATION_NEEDED) ||
	        type == ICMP_TIME_EXCEEDED);
}

// find_quoted makes a job of the outbound SYN that an ICMP error quotes from `offset` on.
GLOBAL int find_quoted(struct __sk_buff *skb, __u32 v6, __u32 offset)
{
	const struct state *state = the_state();
	struct job *job = at(&meshd_job, 0);
	if (!state || !job ||
	    parse_skb(skb, &job->pkt, bpf_htons(v6 ? ETH_P_IPV6 : ETH_P_IP), offset) != PARSED ||
	    job->pkt.tuple.protocol != IPPROTO_TCP)
		return false;
	const struct rule *rule = match(state, false, &job->pkt.tuple);
	if (!rule || !rule->tracked)
		return false;
	job->rule_index = rule->index;
	job->from = CALLER;
	job->ethernet = job->released = false;
	job->icmp = true;
	job->charge = (struct charge){};
	return true;
}

// hides_ports drops an arriving first fragment whose ports no rule could see, as RFC 8200 allows.
GLOBAL int hides_ports(const struct tuple *tuple)
{
	const struct state *state = the_state();
	if (!state || !tuple || !state->guards_inbound || !is_own(state, generation_of(state), tuple))
		return false;
	COUNT_TOTAL(hidden_ports);
	return true;
}

// replied_rule finds the tracking rule, if any, whose endpoint a segment comes from.
INLINE const struct rule *replied_rule(const struct state *state, bool inbound, const struct packet *pkt)
{
	__u32 generation = generation_of(state);
	__u32 edge = port_edge(generation, inbound, true, pkt->tuple.source_port);
	if (likely(!edge))
		return NULL;
	struct tuple flow;
	reverse(&flow, &pkt->tuple);
	const struct rule *rule = rule_below(state, generation, edge, &flow);
	return rule && rule->tracked ? rule : NULL;
}

// is_called tells whether a segment belongs to a connection that an outbound rule follows.
GLOBAL int is_called(const struct tuple *tuple, __u32 ingress, __u32 rule_id)
{
	const struct state *state = the_state();
	if (!state || !tuple)
		return false;
	struct tuple flow = *tuple;
	if (ingress)
		reverse(&flow, tuple);
	return !!bpf_map_lookup_elem(&meshd_conns, &(__u64){flow_tag(state, &flow, rule_id)});
}

INLINE bool xdp_has_seen(const struct __sk_buff *skb)
{
	__u32 ifindex = skb->ifindex;
	return bpf_map_lookup_elem(&meshd_xdp_devs, &ifindex);
}

INLINE bool leaves_for_vanished(struct __sk_buff *skb)
{
	struct view view = view_of(skb, false);
	return view.data + sizeof(struct mac) <= view.end && is_vanished(view.data);
}

INLINE int on_hook(struct __sk_buff *skb, struct hook hook)
{
	struct packet pkt;
	const struct state *state = the_state();
	if (!state)
		return TC_PASS;
	enum parsed parsed = parse(skb, false, hook.ethernet ? ETH_HLEN : 0, &pkt);
	if (unlikely(parsed != PARSED))
		return hook.ingress && parsed == HIDDEN_PORTS && hides_ports(&pkt.tuple) ? TC_ACT_SHOT
		                                                                         : TC_PASS;
	if (unlikely(!has_ports(&pkt))) {
		if (hook.ingress && state->tracking && is_unreachable(&pkt) &&
		    !exempt(stamp_of(state, skb), true) &&
		    find_quoted(skb, pkt.tuple.v6, pkt.l4 + sizeof(struct icmp_error)))
			bpf_tail_call(skb, &meshd_stages, 0);
		return TC_PASS;
	}

	const struct rule *rule = match(state, hook.ingress, &pkt.tuple), *replied = NULL;
	if (pkt.tuple.protocol == IPPROTO_TCP && state->tracking && !is_syn(&pkt))
		replied = replied_rule(state, !hook.ingress, &pkt);
	// A caller chooses its port, so a segment can fit a rule of each direction. It is the inbound one's
	// unless this side made the call.
	enum end from = CALLER;
	if (replied && (likely(!rule) || !!is_called(&pkt.tuple, hook.ingress,
	                                             (hook.ingress ? replied : rule)->id) == hook.ingress)) {
		rule = replied;
		from = ENDPOINT;
	}
	// Only its placeholder keeps the kernel from failing this connect, so no rule is needed to.
	if (!hook.ingress && hook.ethernet && unlikely(is_syn(&pkt)) && !(rule && rule->tracked) &&
	    leaves_for_vanished(skb))
		return hand_over(skb, hook, &pkt, NO_RULE, CALLER, false,
		                 &(struct charge){.refused = true, .rejects = true});
	if (!rule)
		return TC_PASS;

	__u16 stamped = stamp_of(state, skb), seen = seen_by(rule, from);
	if (unlikely(stamped == seen || exempt(stamped, hook.ingress)))
		return TC_PASS;
	stamp(state, skb, seen);
	bool released = stamped == (hook.ingress ? STAMP_RELEASED_IN : STAMP_RELEASED_OUT);
	if (hook.ingress && hook.ethernet && state->xdp && rule->drop_only && xdp_has_seen(skb))
		return TC_PASS;
	struct charge charge;
	if (rule->tracked) {
		charge = (struct charge){};
	} else {
		enum ruling ruling =
			police(state, rule, &pkt, (struct passage){skb->gso_size, released}, &charge);
		if (likely(ruling != RULING_MORE))
			return ruling == RULING_PASS ? TC_PASS : TC_ACT_SHOT;
	}
	return hand_over(skb, hook, &pkt, rule->index, from, released, &charge);
}

SEC("tc")
int meshd_in(struct __sk_buff *skb)
{
	return on_hook(skb, (struct hook){.ingress = true, .ethernet = true});
}

SEC("tc")
int meshd_out(struct __sk_buff *skb)
{
	return on_hook(skb, (struct hook){.ethernet = true});
}

SEC("tc")
int meshd_in_ip(struct __sk_buff *skb)
{
	return on_hook(skb, (struct hook){.ingress = true});
}

SEC("tc")
int meshd_out_ip(struct __sk_buff *skb)
{
	return on_hook(skb, (struct hook){});
}

SEC("tc")
int meshd_calls(struct __sk_buff *skb)
{
	struct job *job = at(&meshd_job, 0);
	if (!job)
		return TC_PASS;
	start_job(job);
	if (read_frame(skb, job)) // a broken header, which the stack discards unless a fragment mends it
		return job->charge.refused || (job->from == CALLER && hides_header(&job->rule, &job->pkt))
		               ? TC_ACT_SHOT
		               : TC_PASS;
	decide(skb, job);
	return conclude(skb, job);
}

// meshd_wire takes what the agent writes to its TAP: a held frame whose time has come, or an errand.
SEC("tc")
int meshd_wire(struct __sk_buff *skb)
{
	struct label label;
	struct state *state = the_state();
	struct job *job = at(&meshd_job, 0);
	if (!state || !job || bpf_skb_load_bytes(skb, 0, &label, sizeof(label)))
		return TC_ACT_SHOT;
	return label.ticket ? release(state, skb, &label) : run_errand(state, skb, job);
}

// meshd_clock tells the agent, in state.coarse_now, a time that it has no other way to read.
SEC("tc")
int meshd_clock(struct __sk_buff *skb)
{
	struct state *state = the_state();
	if (state)
		state->coarse_now = clock_now(state, true);
	return TC_ACT_OK;
}
