// What the data plane tells the agent: counters, gauges and sampled events.
#pragma once

#include "rule.h"

// A rule's counters on one CPU.
struct counters {
	__u64 admitted;
	__u64 quiet_until; // the jiffy before which no refusal is sampled
	__u64 refused[REFUSALS], shadow_refused[REFUSALS];
	__u64 sampled; // how many refusals the events so far stand for
	__u64 evictions, unframed, idle_timeouts;
	__u64 queued, queue_wait_ns;
	__u64 offered[MAX_LIMITS]; // units, for shared limits only
};

// What all CPUs share of a rule.
struct gauges {
	__u64 rule_id;  // whose they are: a connection or a held packet may outlast its rule
	__u64 slots[2]; // by slot_kind
	__u64 queue_depth;
	__u64 rejections_full_at;
	__u64 young_until; // until then, a connection that the rule has not seen may be older than it
};

struct totals {
	__u64 lost_events, untracked, hidden_ports, queue_overflow;
	__u64 events_full_at;
};

enum event_kind {
	EVENT_REFUSAL,
	EVENT_UNFRAMED,
	EVENT_CONNECT_TIMEOUT,
	EVENT_RESPONSE_TIMEOUT,
	EVENT_IDLE_TIMEOUT,
} __attribute__((packed));

struct event {
	struct tuple flow;
	__u64 weight;
	__u32 rule_id;
	enum event_kind kind;
	enum reason reason;
	bool shadow;
};

MAP(meshd_counters, PERCPU_ARRAY, __u32, struct counters, 1, 0);
MAP(meshd_totals, PERCPU_ARRAY, __u32, struct totals, 1, 0);
// Twice the most rules, since those that a reload adds never take the slots of those it removes.
TABLE(meshd_gauges, struct gauges, 8192);
RING(meshd_events, struct event, 128 << 10);

#define EVENT_INTERVAL (5 * MILLISECOND)
#define EVENT_BURST 200

#define COUNT_TOTAL(field)                                                                                   \
	do {                                                                                                 \
		struct totals *totals = at(&meshd_totals, 0);                                                \
		if (totals)                                                                                  \
			totals->field++;                                                                     \
	} while (0)

INLINE struct counters *counters_of(const struct rule *rule)
{
	return at(&meshd_counters, rule->slot);
}

INLINE struct gauges *gauges_of(__u32 slot, __u32 rule_id)
{
	struct gauges *gauges = at(&meshd_gauges, slot);
	return gauges && gauges->rule_id == rule_id ? gauges : NULL;
}

// report tells the agent of something, unless this CPU has told it too much of late.
GLOBAL int report(const struct rule *rule, const struct tuple *flow, __u32 kind, __u32 reason, __u32 shadow)
{
	if (!rule || !flow)
		return 0;
	struct totals *totals = at(&meshd_totals, 0);
	struct counters *counters = counters_of(rule);
	if (!totals || !counters)
		return 0;
	__u64 jiffies = bpf_jiffies64();
	if (!pace(&totals->events_full_at, jiffies * tick_ns, EVENT_INTERVAL, EVENT_BURST)) {
		counters->quiet_until = jiffies + 1;
		return 0;
	}
	struct event *event = bpf_ringbuf_reserve(&meshd_events, sizeof(*event), 0);
	if (!event) {
		totals->lost_events++;
		return 0;
	}
	event->flow = *flow;
	event->rule_id = rule->id;
	event->kind = kind;
	event->reason = reason;
	event->shadow = shadow;
	event->weight = 1;
	if (kind == EVENT_REFUSAL) {
		__u64 refused = 0;
		for (int i = 0; i < REFUSALS; i++)
			refused += counters->refused[i] + counters->shadow_refused[i];
		event->weight = refused - counters->sampled;
		counters->sampled = refused;
	}
	bpf_ringbuf_submit(event, 0);
	return 0;
}

INLINE void count_refusal(const struct rule *rule, const struct tuple *flow, __u64 reason, bool shadow,
                          __u32 count)
{
	struct counters *counters = counters_of(rule);
	barrier_var(reason);
	if (unlikely(!counters || reason >= REFUSALS))
		return;
	if (shadow)
		counters->shadow_refused[reason] += count;
	else
		counters->refused[reason] += count;
	if (unlikely(bpf_jiffies64() >= counters->quiet_until))
		report(rule, flow, EVENT_REFUSAL, reason, shadow);
}

INLINE void count_admitted(const struct rule *rule, __u32 count)
{
	struct counters *counters = counters_of(rule);
	if (likely(counters))
		counters->admitted += count;
}
