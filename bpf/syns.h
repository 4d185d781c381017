// Recognising a SYN that is sent again, so that a connection is charged once.
#pragma once

#include "rule.h"

// A SYN that was admitted. A few copies of it are free, since its sender cannot help repeating it.
struct syn {
	__u64 tag;
	__u64 departure; // from its queue
	__u32 copies;
};

#define SYNS 16384
#define FREE_COPIES 3

// A SYN that another has displaced here is charged again.
MAP(meshd_syns, ARRAY, __u32, struct syn, SYNS, 0);

enum syn_is {
	SYN_NEW,
	SYN_COPY,
	SYN_QUEUED
};

INLINE __u64 syn_tag(const struct state *state, const struct rule *rule, const struct packet *pkt)
{
	return flow_tag(state, &pkt->tuple, (__u64)rule->id << 32 | pkt->sequence);
}

GLOBAL int recall_syn(const struct rule *rule, const struct packet *pkt)
{
	const struct state *state = the_state();
	if (!state || !rule || !pkt)
		return SYN_NEW;
	__u64 tag = syn_tag(state, rule, pkt);
	struct syn *syn = at(&meshd_syns, (tag >> 32) % SYNS);
	if (!syn || syn->tag != tag)
		return SYN_NEW;
	if (syn->departure && clock_now(state, false) < syn->departure)
		return SYN_QUEUED;
	if (syn->copies >= FREE_COPIES)
		return SYN_NEW;
	syn->copies++;
	return SYN_COPY;
}

GLOBAL int remember_syn(const struct rule *rule, const struct packet *pkt, __u64 departure)
{
	const struct state *state = the_state();
	if (!state || !rule || !pkt)
		return 0;
	__u64 tag = syn_tag(state, rule, pkt);
	struct syn *syn = at(&meshd_syns, (tag >> 32) % SYNS);
	if (!syn)
		return 0;
	if (syn->tag != tag) // a copy that had to pay earns no more free ones
		syn->copies = 0;
	syn->tag = tag;
	syn->departure = departure;
	return 0;
}
