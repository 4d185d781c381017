// How a connection comes to be tracked: by its handshake, or as an older one that is taken up.
#pragma once

#include "expiry.h"
#include "syns.h"

// The MAC address that the agent gives a neighbour which has vanished, so that SYNs still come here.
static const __u8 vanished_mac[ETH_ALEN] = {0x02, 'm', 'e', 's', 'h', 'd'};

// An inbound handshake that the endpoint has answered. Anyone can cause one, so they are kept apart
// from the connections, where a flood displaces only its like.
struct handshake {
	__u32 next[2]; // by end
	__u64 answered_at;
};

MAP(meshd_openings, LRU_HASH, __u64, struct handshake, 1, 0);

// restart makes an entry that of a new connection, whose ends send next what the arguments say.
GLOBAL int restart(struct job *job, struct conn *conn, __u32 caller_next, __u32 endpoint_next)
{
	if (!job || !conn)
		return 0;
	leave(job, conn, PHASE_CLOSED);
	__builtin_memset(conn, 0, offsetof(struct conn, timer_at));
	__builtin_memset(conn->framers, 0, sizeof(conn->framers));
	conn->route = job->route;
	conn->slot = job->rule.slot;
	conn->phase = PHASE_ESTABLISHED;
	conn->spoke_last = ENDPOINT;
	conn->first_seq = conn->request_seq = caller_next;
	struct side *caller = &conn->sides[CALLER], *endpoint = &conn->sides[ENDPOINT];
	caller->next = caller->sent = endpoint->acked = caller_next;
	endpoint->next = endpoint->sent = caller->acked = endpoint_next;
	caller->framed = endpoint->framed = true;
	heard(job, caller);
	heard(job, endpoint);
	conn->idle_at = job->rule.idle_ns ? job->now + job->rule.idle_ns : 0;
	return 0;
}

INLINE bool is_vanished(const struct mac *mac)
{
	__u8 difference = 0;
#pragma unroll
	for (int i = 0; i < ETH_ALEN; i++)
		difference |= mac->bytes[i] ^ vanished_mac[i];
	return !difference;
}

// admit_syn takes a SYN past the breaker and the limits.
GLOBAL int admit_syn(struct __sk_buff *skb, struct job *job, struct call *call)
{
	if (!job || !call)
		return 0;
	struct charge *charge = &job->charge;
	enum syn_is syn = job->released ? SYN_NEW : recall_syn(&job->rule, &job->pkt);
	if (syn == SYN_QUEUED) {
		job->fate = FATE_DROP;
		return 0;
	}
	charge->amounts[UNIT_CONNECTIONS] = syn == SYN_NEW;
	admit(skb, job, call, charge, job->released || !job->rule.limit_count);
	if (turned_away(charge))
		return 0;
	if (syn == SYN_NEW && !job->released)
		remember_syn(&job->rule, &job->pkt, job->departure);
	if (job->departure)
		job->fate = FATE_HELD;
	return 0;
}

INLINE void count_connection(struct job *job)
{
	if (job->rule.counted == UNIT_CONNECTIONS && job->charge.amounts[UNIT_CONNECTIONS] &&
	    !job->charge.shadowed)
		count_admitted(&job->rule, 1);
}

// connect begins an outbound connection, whose SYN has been admitted or is to get an HTTP answer.
GLOBAL int connect(struct job *job, struct conn *conn, struct call *call)
{
	if (!job || !conn || !call)
		return 0;
	struct charge *charge = &job->charge;
	restart(job, conn, job->seg.seq + 1, 0);
	conn->phase = PHASE_CONNECTING;
	conn->idle_at = 0;
	if (!job->trim) // with Fast Open, the endpoint's answer may acknowledge payload
		conn->sides[CALLER].sent = end_of(&job->seg);
	if (!turned_away(charge) && !take_connection_slot(job, conn, job->rule.max_slots[SLOT_CONNECTION])) {
		refuse(job, charge, REASON_BULKHEAD);
		free_probe(job, call);
	}
	if (charge->refused)
		return job->rule.protocol == PROTOCOL_HTTP ? stand_in(job, conn, charge->reason)
		                                           : leave(job, conn, PHASE_CLOSED);

	count_connection(job);
	call->flags |= CALL_OPENING;
	begin_call(job, conn, *call, charge);
	conn->deadline = job->rule.connect_ns ? job->now + job->rule.connect_ns : 0;
	if (is_vanished(&job->route.macs[ENDPOINT])) {
		judge_first(job, conn, OUTCOME_UNREACHABLE);
		leave(job, conn, PHASE_CLOSED);
		reset_sender(job);
	}
	return 0;
}

// established ends an outbound handshake, or follows an inbound one.
INLINE void established(struct job *job, struct conn *conn)
{
	conn->phase = PHASE_ESTABLISHED;
	conn->deadline = 0;
	conn->idle_at = job->rule.idle_ns ? job->now + job->rule.idle_ns : 0;
	if (conn->probe_until)
		conn->probe_until = job->now + PROBE_GRACE;
	if (has_requests(&job->rule) || job->rule.response_ns)
		return;
	judge_first(job, conn, OUTCOME_SUCCESS);
	finish_call(job, conn);
}

INLINE bool is_young(const struct rule *rule)
{
	const struct state *state = the_state();
	const struct gauges *gauges = gauges_of(rule->slot, rule->id);
	return state && gauges && clock_now(state, false) < gauges->young_until;
}

// adopt takes up a connection in mid-stream. One that is older than its rule has a slot whatever the
// bound. But a caller can also make its handshake go unseen, by a flood, so in time that favour ends.
GLOBAL int adopt(struct job *job, struct conn *conn)
{
	if (!job || !conn)
		return 0;
	bool from_caller = job->from == CALLER;
	restart(job, conn, from_caller ? job->seg.seq : job->seg.ack,
	        from_caller ? job->seg.ack : job->seg.seq);
	conn->first_seq--; // unknown, so that any SYN is a new connection's
	bool trusted = !job->rule.inbound || job->rule.shadow || is_young(&job->rule);
	conn->adopted = trusted || !from_caller;
	conn->sides[CALLER].framed = !trusted;
	conn->sides[ENDPOINT].framed = false;
	if (take_connection_slot(job, conn, trusted ? UNBOUNDED : job->rule.max_slots[SLOT_CONNECTION]) ||
	    trusted)
		return 0;
	refuse(job, &job->request, REASON_BULKHEAD);
	return abort_conn(job, conn);
}

// while_connecting follows an outbound handshake, and tells whether the segment has more to it.
GLOBAL int while_connecting(struct job *job, struct conn *conn)
{
	if (!job || !conn)
		return false;
	const struct segment *seg = &job->seg;
	struct side *endpoint = &conn->sides[ENDPOINT];
	bool answers =
		seg->flags & ACK && seg->ack - conn->first_seq <= conn->sides[CALLER].sent - conn->first_seq;
	if (job->from == ENDPOINT && answers && seg->flags & RST) {
		judge_first(job, conn, OUTCOME_REFUSED);
		leave(job, conn, PHASE_CLOSED);
	} else if (job->from == ENDPOINT && answers && seg->flags & SYN) {
		endpoint->next = endpoint->sent = conn->sides[CALLER].acked = seg->seq + 1;
		heard(job, endpoint);
		established(job, conn);
		if (seg->ack != conn->first_seq && !has_requests(&job->rule) && is_opening(conn)) {
			call_at(conn, 0)->flags &= ~CALL_OPENING;
			await_response(job, conn);
		}
	} else if (job->from == CALLER && seg->flags & RST) {
		// One with another number answers a stray segment of the port's last connection.
		if (seg->seq != conn->first_seq)
			return false;
		judge_first(job, conn, OUTCOME_CANCELLED);
		leave(job, conn, PHASE_CLOSED);
	} else if (job->from == CALLER && seg->flags & ACK && seg->seq == conn->first_seq) {
		// The endpoint's answer came by a way that meshd does not watch.
		endpoint->next = endpoint->sent = conn->sides[CALLER].acked = seg->ack;
		established(job, conn);
		return true;
	}
	return false;
}

// on_syn_ack notes an inbound handshake, if it is a new one.
GLOBAL int on_syn_ack(struct job *job, struct conn *conn)
{
	if (!job)
		return 0;
	if (conn && conn->first_seq == job->seg.ack && conn->phase != PHASE_CLOSED &&
	    conn->sides[CALLER].acked == job->seg.seq + 1)
		return 0;
	if (conn)
		leave(job, conn, PHASE_CLOSED);
	struct handshake handshake = {{job->seg.ack, job->seg.seq + 1}, job->now};
	__u64 tag = job->tag;
	return bpf_map_update_elem(&meshd_openings, &tag, &handshake, BPF_ANY);
}

// completes_handshake tells whether the segment is the caller's answer to a SYN-ACK.
GLOBAL int completes_handshake(const struct job *job)
{
	if (!job || !job->rule.inbound || job->from != CALLER || (job->seg.flags & (SYN | RST | ACK)) != ACK)
		return false;
	__u64 tag = job->tag;
	const struct handshake *handshake = bpf_map_lookup_elem(&meshd_openings, &tag);
	return handshake && handshake->next[ENDPOINT] == job->seg.ack;
}

// accept begins an inbound connection, whose handshake the segment completes.
GLOBAL int accept(struct job *job, struct conn *conn)
{
	if (!job || !conn)
		return 0;
	__u64 tag = job->tag;
	const struct handshake *handshake = bpf_map_lookup_elem(&meshd_openings, &tag);
	if (!handshake)
		return adopt(job, conn);
	__u64 answered_at = handshake->answered_at;
	restart(job, conn, handshake->next[CALLER], handshake->next[ENDPOINT]);
	bpf_map_delete_elem(&meshd_openings, &tag);

	struct charge *charge = &job->request;
	if (!take_connection_slot(job, conn, job->rule.max_slots[SLOT_CONNECTION]))
		refuse(job, charge, REASON_BULKHEAD);
	if (charge->refused && job->rule.protocol != PROTOCOL_HTTP)
		return abort_conn(job, conn);
	if (charge->refused) {
		reset_end(job, conn, ENDPOINT);
		return stand_in(job, conn, REASON_BULKHEAD);
	}
	begin_call(job, conn, (struct call){.flags = CALL_OPENING}, charge);
	conn->started_at = answered_at;
	established(job, conn);
	return 0;
}

// has_socket tells whether this host's own stack holds the connection that a segment arrives for.
GLOBAL int has_socket(struct __sk_buff *skb, struct job *job)
{
	if (!job)
		return false;
	const struct tuple *t = &job->pkt.tuple;
	struct bpf_sock_tuple *lookup = (void *)job->bytes;
	struct bpf_sock *sk;
	if (t->v6) {
		__builtin_memcpy(lookup->ipv6.saddr, t, 2 * sizeof(union address));
		lookup->ipv6.sport = t->source_port;
		lookup->ipv6.dport = t->destination_port;
		sk = bpf_skc_lookup_tcp(skb, lookup, sizeof(lookup->ipv6), BPF_F_CURRENT_NETNS, 0);
	} else {
		lookup->ipv4.saddr = t->source.words[3];
		lookup->ipv4.daddr = t->destination.words[3];
		lookup->ipv4.sport = t->source_port;
		lookup->ipv4.dport = t->destination_port;
		sk = bpf_skc_lookup_tcp(skb, lookup, sizeof(lookup->ipv4), BPF_F_CURRENT_NETNS, 0);
	}
	if (!sk)
		return false;
	bool established = sk->state == BPF_TCP_ESTABLISHED;
	bpf_sk_release(sk);
	return established;
}

// worth_adopting tells whether a segment shows that an unknown connection is real and in use.
INLINE bool worth_adopting(struct __sk_buff *skb, struct job *job)
{
	if (!job->seg.length || (job->seg.flags & (SYN | RST | FIN | ACK)) != ACK)
		return false;
	return job->from == near_end(job->rule.inbound) || has_socket(skb, job);
}
