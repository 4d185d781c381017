// Errands: frames that the agent writes to the TAP, so that a timer can have a packet sent.
#pragma once

#include "conclude.h"
#include "match.h"

// attend does what is due on the job's connection. Of two orders, it leaves the endpoint's to a later
// errand: when many calls expire together, their callers are released first.
INLINE void attend(struct job *job, const struct rule *rule)
{
	struct conn_entry *entry = find_conn(job);
	if (!entry)
		return;
	struct conn *conn = &entry->conn;
	if (rule)
		do_what_is_due(job, conn);
	else if (!is_over(conn)) // its packets no longer come to this entry
		leave(job, conn, PHASE_CLOSED);
	if (job->orders[CALLER].flags && job->orders[ENDPOINT].flags)
		send_errand(conn, &job->orders[ENDPOINT], ENDPOINT);
	close_up(entry, job->now);
}

INLINE int run_errand(const struct state *state, struct __sk_buff *skb, struct job *job)
{
	struct errand *errand = (void *)job->bytes;
	if (bpf_skb_load_bytes(skb, 0, errand, sizeof(*errand)))
		return TC_ACT_SHOT;
	clear_job(job);
	job->key = errand->key;
	job->route = errand->route;
	job->ethernet = true;
	job->pkt.l3 = ETH_HLEN;
	*order_for(job, errand->to) = errand->order;
	if (!errand->order.flags) {
		const struct rule *rule = match(state, job->route.inbound, &job->key.flow);
		if (rule && (rule->id != job->key.rule_id || !rule->tracked))
			rule = NULL;
		if (rule)
			take_rule(job, rule);
		attend(job, rule);
	}

	enum end to = job->orders[CALLER].flags ? CALLER : ENDPOINT;
	if (!order_for(job, to)->flags || make_segment(skb, job, to))
		return TC_ACT_SHOT;
	if (job->route.vlan_type && bpf_skb_vlan_push(skb, job->route.vlan_type, job->route.vlan_tci))
		return TC_ACT_SHOT;
	stamp_for(skb, job, to);
	return leave_tap(skb, &job->route, to, order_for(job, to)->routed);
}
