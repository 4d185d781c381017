// Following a TCP connection, segment by segment.
#pragma once

#include "handshake.h"
#include "responses.h"

#define ACK_SLACK (1 << 20) // how far a reordered acknowledgement may lag
#define SEQ_SLACK (1 << 28) // how far a segment may run ahead

// believable tells whether a segment is one that TCP could accept. TC also sees those it will discard.
INLINE bool believable(const struct job *job, const struct side *side, const struct side *peer)
{
	const struct segment *seg = &job->seg;
	bool near = job->from == near_end(job->rule.inbound);
	if (seg->flags & RST)
		return seg->seq == side->next || seg->seq == peer->acked ||
		       (side->finished && seg->seq == side->next - 1) ||
		       (near && seg->seq - peer->acked <= side->sent - peer->acked);
	if ((seg->flags & (SYN | ACK)) != ACK)
		return false;
	return near || (!after(seg->ack, peer->sent) && !before(seg->ack, side->acked - ACK_SLACK) &&
	                seg->seq - peer->acked + SEQ_SLACK < 2 * SEQ_SLACK);
}

// caller_quits judges a call whose caller no longer waits for it.
INLINE void caller_quits(struct job *job, struct conn *conn)
{
	if (is_opening(conn)) {
		finish_call(job, conn);
		return;
	}
	__u64 allowed = job->rule.response_ns;
	bool late = conn->deadline && conn->deadline < job->now + allowed - allowed / 4;
	judge_first(job, conn, late ? OUTCOME_ABANDONED : OUTCOME_CANCELLED);
}

// endpoint_quits judges a call that its endpoint will never answer. If it closed before it had any of
// the request, it closed an idle connection.
INLINE void endpoint_quits(struct job *job, struct conn *conn)
{
	if (is_opening(conn))
		return;
	bool idle = conn->sides[ENDPOINT].finished ||
	            (job->seg.flags & FIN && conn->request_seq != conn->first_seq &&
	             !after(job->seg.ack, conn->request_seq));
	judge_first(job, conn, idle ? OUTCOME_CANCELLED : OUTCOME_RESET);
	finish_calls(job, conn);
}

GLOBAL int on_reset(struct job *job, struct conn *conn)
{
	if (!job || !conn)
		return 0;
	if (job->from == ENDPOINT) {
		endpoint_quits(job, conn);
		return leave(job, conn, PHASE_CLOSED);
	}
	caller_quits(job, conn);
	if (!job->rule.inbound || job->rule.shadow || job->route.ifindex == LOOPBACK_IFINDEX)
		return leave(job, conn, PHASE_CLOSED);
	// The endpoint might discard this reset, and keep a connection that meshd has written off.
	order(job, ENDPOINT, conn->sides[CALLER].next, conn->sides[ENDPOINT].sent, RST | ACK);
	return leave(job, conn, PHASE_ABORTED);
}

GLOBAL int on_fin(struct job *job, struct conn *conn)
{
	if (!job || !conn)
		return 0;
	if (job->from == ENDPOINT) {
		endpoint_quits(job, conn);
		free_connection_slot(conn);
	} else {
		// A caller that awaits nothing has closed, and may at once connect again.
		if (!job->rule.inbound && conn->spoke_last == ENDPOINT &&
		    (!conn->call_count || is_opening(conn)))
			free_connection_slot(conn);
		caller_quits(job, conn);
	}
	side_of(conn, job->from)->finished = true;
	return conn->sides[CALLER].finished && conn->sides[ENDPOINT].finished ? leave(job, conn, PHASE_CLOSED)
	                                                                      : 0;
}

// note_ack takes in what a segment says of the other end's bytes.
INLINE void note_ack(struct job *job, struct conn *conn, struct side *side, struct side *peer)
{
	const struct segment *seg = &job->seg;
	if (before(seg->ack, side->acked))
		return;
	side->acked = seg->ack;
	side->window_shut = seg->window_shut;
	if (likely(!after(seg->ack, peer->next)))
		return;
	bool unseen = after(seg->ack, peer->sent);
	peer->next = seg->ack;
	if (unseen)
		peer->sent = seg->ack;
	if (unseen || (speaks_http(job, conn) && peer->framed))
		lose_frame(job, conn, unseen ? CALLER : other(job->from));
}

// on_bytes follows a segment that ends past all that has been seen in order.
INLINE int on_bytes(struct __sk_buff *skb, struct job *job, struct conn *conn)
{
	const struct segment *seg = &job->seg;
	struct side *side = side_of(conn, job->from);
	if (job->from == CALLER)
		on_request_bytes(skb, job, conn);
	else
		on_response_bytes(skb, job, conn);
	if (job->fate != FATE_PASS || is_over(conn))
		return 0;

	if (seg->length) {
		if (job->from == CALLER && unlikely(job->route.ifindex != conn->route.ifindex))
			conn->route = job->route;
		if (conn->spoke_last != job->from) // a needless store would take the line from the other CPU
			conn->spoke_last = job->from;
		conn->idle_at = job->rule.idle_ns ? job->now + job->rule.idle_ns : 0;
		// A reload may have added the bulkhead, or the endpoint may talk on after the caller's FIN.
		if (!conn->sides[ENDPOINT].finished && !job->rule.shadow)
			take_connection_slot(job, conn, UNBOUNDED);
	}
	if (job->trim)
		return 0;
	if (!after(seg->seq, side->next))
		side->next = end_of(seg);
	return seg->flags & FIN && end_of(seg) == side->sent && !side->finished ? on_fin(job, conn) : 0;
}

// follow takes in a segment of a connection that both of its ends are party to.
INLINE int follow(struct __sk_buff *skb, struct job *job, struct conn *conn)
{
	const struct segment *seg = &job->seg;
	struct side *side = side_of(conn, job->from), *peer = side_of(conn, other(job->from));
	bool advances = (seg->length || seg->flags & FIN) && after(end_of(seg), side->next);
	if (unlikely(!believable(job, side, peer))) {
		// Should TCP accept it after all, a request would pass unread. So it is spent on asking the
		// endpoint how far it has got, in case it is meshd that is behind.
		if (advances && job->from == CALLER && has_requests(&job->rule) && !job->rule.shadow &&
		    !(seg->flags & RST))
			prod(job, conn, ENDPOINT);
		return 0;
	}
	if (unlikely(seg->flags & RST))
		return on_reset(job, conn);

	heard(job, side);
	note_ack(job, conn, side, peer);
	// The near end's bare acknowledgement tells of bytes that went by unseen.
	job->fresh = after(end_of(seg), side->sent) && (advances || job->from == near_end(job->rule.inbound));
	if (job->fresh)
		side->sent = end_of(seg);
	if (unlikely(conn->phase == PHASE_DRAINING) && job->from == CALLER)
		return drain(job, conn);
	return advances ? on_bytes(skb, job, conn) : 0;
}

// stand_by answers the caller in a connection where meshd has taken the endpoint's place.
GLOBAL int stand_by(struct __sk_buff *skb, struct job *job, struct conn *conn)
{
	if (!job || !conn)
		return 0;
	const struct segment *seg = &job->seg;
	struct side *caller = &conn->sides[CALLER];
	job->fate = FATE_DROP;
	if (job->from == ENDPOINT) {
		reset_sender(job);
		return 0;
	}
	if (seg->flags & SYN) {
		order_syn_ack(job, conn);
		return 0;
	}
	if (seg->flags & RST)
		return seg->seq == caller->sent ? leave(job, conn, PHASE_ABORTED) : 0;
	if (before(seg->ack, conn->sides[ENDPOINT].next) ||
	    seg->ack - conn->sides[ENDPOINT].next > MAX_ANSWER + 1)
		return 0;
	if (after(end_of(seg), caller->sent))
		caller->sent = end_of(seg);

	if (conn->phase == PHASE_STANDING_IN) {
		char start[4] = {};
		if (!seg->length)
			return seg->flags & FIN ? abort_conn(job, conn) : 0;
		bpf_skb_load_bytes(skb, seg->payload, start, 1);
		bpf_skb_load_bytes(skb, seg->payload, job->bytes, sizeof(start));
		if (seg->seq == conn->first_seq && start[0] < ' ' && start[0] != '\r' && start[0] != '\n')
			return abort_conn(job, conn); // not HTTP
		conn->answer.head_only = seg->seq == conn->first_seq && seg->length >= sizeof(start) &&
		                         job->bytes[0] == bpf_htonl('H' << 24 | 'E' << 16 | 'A' << 8 | 'D');
		return answer(job, conn);
	}

	// The caller reads the answer only once it has sent all that it meant to. With its window shut, it
	// would meet each copy with an acknowledgement that asks for another.
	if (seg->ack == conn->sides[ENDPOINT].next && !seg->window_shut)
		order_answer(job, conn);
	else if (seg->length || seg->flags & FIN)
		order(job, CALLER, seg->ack, caller->sent, ACK);
	conn->forget_at = job->now + (seg->flags & FIN ? LINGER : ANSWER_LINGER);
	return 0;
}

// on_segment takes in any segment of a known connection but the SYN that begins it.
INLINE int on_segment(struct __sk_buff *skb, struct job *job, struct conn *conn)
{
	check_deadlines(job, conn);
	if (unlikely(job->fate != FATE_PASS) && conn->phase != PHASE_STANDING_IN)
		return 0;
	if (unlikely(conn->phase == PHASE_CONNECTING) && !while_connecting(job, conn))
		return 0;
	switch (conn->phase) {
	case PHASE_ESTABLISHED:
	case PHASE_DRAINING:
		return follow(skb, job, conn);
	case PHASE_STANDING_IN:
	case PHASE_ANSWERED:
		return stand_by(skb, job, conn);
	case PHASE_ABORTED:
		if (job->from == near_end(job->rule.inbound) || may_reject(job))
			reset_sender(job);
		job->fate = FATE_DROP;
		return 0;
	default:
		return 0;
	}
}

// on_icmp fails a handshake whose SYN an ICMP error quotes.
INLINE void on_icmp(struct job *job, struct conn *conn)
{
	if (conn->phase != PHASE_CONNECTING || bpf_ntohl(job->pkt.sequence) + 1 != conn->first_seq)
		return;
	judge_first(job, conn, OUTCOME_UNREACHABLE);
	leave(job, conn, PHASE_CLOSED);
}

// needs_tracking tells whether a connection that passed untracked would break a promise.
INLINE bool needs_tracking(const struct rule *rule)
{
	return !rule->shadow && (rule->strict || has_bulkhead(rule));
}

// on_opening takes in a caller's SYN, and tells whether it is to have a connection of its own.
INLINE bool on_opening(struct __sk_buff *skb, struct job *job, struct call *call)
{
	struct charge *charge = &job->charge;
	admit_syn(skb, job, call);
	if (job->fate != FATE_PASS)
		return false;
	// Data in a SYN would reach the endpoint unread. The caller sends it again after the handshake.
	job->trim = job->seg.length && has_requests(&job->rule) && !job->rule.shadow;
	bool http = job->rule.protocol == PROTOCOL_HTTP;
	if (!job->rule.inbound)
		return !charge->refused || (http && charge->rejects && charge->reason == REASON_BREAKER);

	// Under http the handshake goes ahead, so that the caller can be told why it is refused.
	if (!turned_away(charge) && job->rule.max_slots[SLOT_CONNECTION] && !http && !job->rule.shadow &&
	    slots_full(job, SLOT_CONNECTION))
		refuse(job, charge, REASON_BULKHEAD);
	if (!charge->refused)
		count_connection(job);
	return false;
}

enum beginning {
	BEGIN_NOTHING,
	BEGIN_CONNECT,
	BEGIN_ACCEPT,
	BEGIN_ADOPT
};

// beginning tells how a segment begins a connection, if it does. `known` is its entry, or NULL.
GLOBAL int beginning(struct __sk_buff *skb, struct job *job, struct conn *known, struct call *call)
{
	if (!job || !call)
		return BEGIN_NOTHING;
	bool closed = !known || known->phase == PHASE_CLOSED;
	if (job->from == CALLER && is_syn(&job->pkt)) {
		if (!job->rule.inbound && !closed && known->first_seq == job->seg.seq + 1)
			return BEGIN_NOTHING; // a copy
		job->handled = true;
		return on_opening(skb, job, call) ? BEGIN_CONNECT : BEGIN_NOTHING;
	}
	if (job->rule.inbound && job->from == ENDPOINT && job->seg.flags & SYN) {
		on_syn_ack(job, known);
		job->handled = !known || known->phase == PHASE_CLOSED;
		return BEGIN_NOTHING;
	}
	if (closed && completes_handshake(job))
		return BEGIN_ACCEPT;
	return !known && worth_adopting(skb, job) ? BEGIN_ADOPT : BEGIN_NOTHING;
}

// track takes in a segment under a rule that follows connections.
INLINE void track(struct __sk_buff *skb, struct job *job)
{
	struct conn_entry *entry = find_conn(job);
	if (job->fate != FATE_PASS)
		return;
	struct call call = {};
	enum beginning begins = BEGIN_NOTHING;
	if (!job->icmp && unlikely(!entry || entry->conn.phase == PHASE_CLOSED || job->seg.flags & SYN))
		begins = beginning(skb, job, entry ? &entry->conn : NULL, &call);
	if (begins != BEGIN_NOTHING && !entry)
		entry = make_conn(job);
	if (!entry) {
		if (begins == BEGIN_NOTHING)
			return;
		COUNT_TOTAL(untracked);
		free_probe(job, &call);
		if (begins != BEGIN_ADOPT && needs_tracking(&job->rule) && !job->charge.refused)
			refuse(job, &job->charge, REASON_BULKHEAD);
		return;
	}

	struct conn *conn = &entry->conn;
	if (begins == BEGIN_CONNECT)
		connect(job, conn, &call);
	else if (begins == BEGIN_ACCEPT && conn->phase == PHASE_CLOSED)
		accept(job, conn);
	else if (begins == BEGIN_ADOPT && conn->phase == PHASE_CLOSED)
		adopt(job, conn);

	if (unlikely(job->icmp))
		on_icmp(job, conn);
	else if (unlikely(job->charge.refused) && !job->handled)
		abort_conn(job, conn);
	else if (!job->handled)
		on_segment(skb, job, conn);
	close_up(entry, job->now);
}
