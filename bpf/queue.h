// Queues. The kernel decides when a packet leaves, and hands it to the agent's TAP to wait. Its
// departure time and a ticket go over its MAC addresses; the ticket's entry says how to send it on.
#pragma once

#include "rewrite.h"

#define MAX_HELD_BYTES (64 << 20)
#define MAX_UNREAD 30000 // frames; the TAP's ring would drop those past 32,767
#define TICKET_STEP 2    // so that a ticket can be odd, and never 0

// What the agent finds at the start of a frame. Without a ticket, the frame is an errand.
struct label {
	__u64 departure;
	__u32 ticket;
} __attribute__((packed));

struct ticket {
	struct route route;
	__u64 held_at, departure, queue;
	__u64 payload; // not yet back: a super-packet may return as its segments
	__u32 headers, bytes;
	__u32 mark, priority;
	__u32 rule_id;
	__u16 slot;
};

// The last packet in a key's queue.
struct queue_tail {
	__u64 departure, ticket;
};

// The kernel empties this when the agent dies.
MAP(meshd_tap, DEVMAP, __u32, __u32, 1, 0);
MAP(meshd_tickets, HASH, __u32, struct ticket, 1, BPF_F_NO_PREALLOC);
// By queue, so that a packet which need not wait cannot overtake one whose release is late. Race: it
// can in the microsecond that a release takes.
MAP(meshd_tails, HASH, __u64, struct queue_tail, 1, BPF_F_NO_PREALLOC);

// last_in_line returns the departure time of a queue's last packet, or 0 if the queue is empty.
INLINE __u64 last_in_line(const struct state *state, __u64 queue)
{
	const struct queue_tail *tail = state->held_bytes ? bpf_map_lookup_elem(&meshd_tails, &queue) : NULL;
	return tail ? tail->departure : 0;
}

// can_hold tells whether the agent is there, and has room for this frame.
GLOBAL int can_hold(struct __sk_buff *skb, const struct job *job)
{
	const struct state *state = the_state();
	return state && job && agent_alive(job->now) && at(&meshd_tap, 0) &&
	       state->held_bytes + skb->len <= MAX_HELD_BYTES &&
	       (__s32)(state->last_ticket - state->taken_ticket) < MAX_UNREAD * TICKET_STEP;
}

// schedule gives the job a departure time if a charge must wait, or must stay behind a packet that is
// yet to be released. When it cannot be held, the charge is refused instead.
GLOBAL int schedule(struct __sk_buff *skb, struct job *job, struct charge *charge)
{
	const struct state *state = the_state();
	if (!state || !job || !charge)
		return 0;
	__u64 last = last_in_line(state, charge->queue);
	if (!charge->wait && !last)
		return 0;
	if (can_hold(skb, job)) {
		job->departure = max(job->now + charge->wait, last + 1);
		job->queue = charge->queue;
	} else if (charge->wait) {
		COUNT_TOTAL(queue_overflow);
		give_back(&job->rule, &job->key.flow, charge);
		count_refusal(&job->rule, &job->key.flow, charge->reason, false, charge->count);
		charge->refused = true;
	}
	return 0;
}

// label_frame readies the frame for the TAP, and returns the TAP's index, or 0.
GLOBAL __u32 label_frame(struct __sk_buff *skb, struct job *job)
{
	struct state *state = the_state();
	const __u32 *tap = at(&meshd_tap, 0);
	if (!job || !state || !tap)
		return 0;
	__u32 ifindex = *tap, added = job->ethernet ? 0 : ETH_HLEN;
	struct ticket *ticket = &(struct ticket){
		.route = job->route,
		.held_at = job->now,
		.departure = job->departure,
		.queue = job->queue,
		.payload = skb->len - job->pkt.l4 - job->pkt.l4_size,
		.headers = added + job->pkt.l4 + job->pkt.l4_size,
		.bytes = skb->len,
		.mark = skb->mark,
		.priority = skb->priority,
		.rule_id = job->rule.id,
		.slot = job->rule.slot,
	};
	__be16 type = skb->protocol;
	if (added && (bpf_skb_change_head(skb, added, 0) ||
	              bpf_skb_store_bytes(skb, 2 * ETH_ALEN, &type, sizeof(type), 0)))
		return 0;
	__u32 number = add(&state->last_ticket, TICKET_STEP) | 1;
	struct label label = {job->departure, number};
	if (bpf_skb_store_bytes(skb, 0, &label, sizeof(label), 0) ||
	    bpf_map_update_elem(&meshd_tickets, &number, ticket, BPF_NOEXIST))
		return 0;

	if (ticket->queue)
		bpf_map_update_elem(&meshd_tails, &ticket->queue,
		                    &(struct queue_tail){job->departure, number}, BPF_ANY);
	add(&state->held_bytes, ticket->bytes);
	struct gauges *gauges = gauges_of(job->rule.slot, job->rule.id);
	if (gauges)
		add(&gauges->queue_depth, 1);
	return ifindex;
}

// hand_in closes a ticket, once all of its payload is back.
INLINE void hand_in(struct state *state, struct __sk_buff *skb, __u32 number, struct ticket *ticket)
{
	__u64 payload = skb->len - ticket->headers;
	if (add(&ticket->payload, -payload) > payload)
		return;
	__u64 waited = bpf_ktime_get_ns() - ticket->held_at, queue = ticket->queue;
	const struct queue_tail *tail = bpf_map_lookup_elem(&meshd_tails, &queue);
	if (tail && tail->ticket == number)
		bpf_map_delete_elem(&meshd_tails, &queue);
	__u32 bytes = ticket->bytes, slot = ticket->slot, rule_id = ticket->rule_id;
	if (bpf_map_delete_elem(&meshd_tickets, &number)) // the agent took it for lost
		return;
	add(&state->held_bytes, -(__u64)bytes);
	struct gauges *gauges = gauges_of(slot, rule_id);
	struct counters *counters = at(&meshd_counters, slot);
	if (!gauges || !counters)
		return;
	add(&gauges->queue_depth, -1);
	counters->queued++;
	counters->queue_wait_ns += waited;
}

// leave_tap sends a frame that the agent wrote along a route, to one of its ends.
INLINE int leave_tap(struct __sk_buff *skb, const struct route *route, enum end to, bool routed)
{
	bpf_skb_change_type(skb, PACKET_HOST); // the TAP judged that by the label
	// Loopback takes only packets that have been routed.
	if (routed || route->ifindex == LOOPBACK_IFINDEX)
		return bpf_redirect_neigh(route->ifindex, NULL, 0, 0);
	return bpf_redirect(route->ifindex, to == near_end(route->inbound) ? BPF_F_INGRESS : 0);
}

// release sends a held frame back to the hook that held it.
INLINE int release(struct state *state, struct __sk_buff *skb, const struct label *label)
{
	__u32 number = label->ticket;
	struct ticket *ticket = bpf_map_lookup_elem(&meshd_tickets, &number);
	if (!ticket)
		return TC_ACT_SHOT;
	struct route route = ticket->route;
	skb->mark = ticket->mark;
	skb->priority = ticket->priority;
	hand_in(state, skb, number, ticket);
	stamp(state, skb, route.inbound ? STAMP_RELEASED_IN : STAMP_RELEASED_OUT);
	return write_macs(skb, &route, ENDPOINT) ? TC_ACT_SHOT : leave_tap(skb, &route, ENDPOINT, false);
}
