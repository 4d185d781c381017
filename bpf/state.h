// The few values that hold for the whole data plane, and its clocks.
#pragma once

#include "base.h"

struct state {
	__u32 generation; // which half of the policy tables is in force: 0 or 1
	__u32 own[2][2];  // by generation and family, the edge that tells this host's addresses from others
	__u32 last_rule_id;
	__u16 stamp;         // the first value of skb->tc_index that is this data plane's
	bool tracking;       // some rule tracks calls
	bool xdp;            // meshd_xdp has run, so TC must ask on which interfaces
	bool guards_inbound; // some inbound rule enforces
	__u64 seeds[5];
	__u64 manual_now;

	// These change often, so they stay off the cache lines that every packet reads.
	__u64 apart[5];
	__u64 agent_until; // the agent's heartbeat: until then it holds packets and runs errands
	__u64 held_bytes;
	__u64 last_ticket;
	__u64 taken_ticket; // the last that the agent has read from its TAP
	__u64 coarse_now;
};

TABLE(meshd_state, struct state, 1);

// The length of a jiffy.
volatile const __u64 tick_ns = 4 * MILLISECOND;
// Tests set this to drive the limits from state.manual_now.
volatile const __u64 manual_clock = 0;

INLINE struct state *the_state(void)
{
	return at(&meshd_state, 0);
}

// clock_now reads a limit's clock. The coarse one costs a single load, and has its own origin.
INLINE __u64 clock_now(const struct state *state, bool coarse)
{
	if (manual_clock)
		return state->manual_now;
	return coarse ? bpf_jiffies64() * tick_ns : bpf_ktime_get_ns();
}

// pace is a small token bucket for the data plane's own output. Two CPUs may both take its last token.
INLINE bool pace(__u64 *full_at, __u64 now, __u64 interval, __u64 burst)
{
	__u64 from = max(*full_at, now);
	if (from - now >= interval * burst)
		return false;
	*full_at = from + interval;
	return true;
}
