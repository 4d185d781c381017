// The table of connections. Each has a lock, under which all of its state changes, and a timer.
//
// Storing a deadline is far cheaper than setting a timer, so the timer is only ever moved earlier, and
// sets itself again when it finds nothing due. It cannot send a packet: it asks the agent to write a
// blank frame to the TAP, where the wire program does what is due.
#pragma once

#include "breaker.h"
#include "queue.h"

#define MAX_CALLS 32 // outstanding on one connection, not counting followers
#define LOCK_TRIES (1 << 16)
#define ERRAND_RETRY (250 * MILLISECOND)
#define UNATTENDED (3600 * SECOND) // for which a silent connection is kept with no agent to probe it

enum phase {
	PHASE_CONNECTING,
	PHASE_ESTABLISHED,
	PHASE_DRAINING,    // a request was refused, and its answer waits for the responses ahead of it
	PHASE_STANDING_IN, // the endpoint has no part in it: meshd awaits a request, to answer it
	PHASE_ANSWERED,    // meshd has answered, and acknowledges the rest of the upload
	PHASE_ABORTED,     // meshd has reset it, and resets whatever still comes
	PHASE_CLOSED,      // its ends have closed it; kept so that stray packets do not revive it
} __attribute__((packed));

// What one end has sent.
struct side {
	__u32 next;  // all before this has been seen, in order
	__u32 sent;  // and nothing from this on
	__u32 acked; // of the other end's
	bool framed; // its framer knows where in the stream it is
	bool finished, window_shut;
	__u8 probes;    // unanswered
	__u64 check_at; // when to ask whether it is still there
};

// What every segment writes comes first, since the two ends are often on different CPUs.
struct conn {
	struct side sides[2];
	__u64 idle_at; // like each time below, when something is due, or 0

	__u64 deadline;     // to connect, or to respond
	__u64 probe_until;  // a breaker's probe gives up its place, unless a deadline is running
	__u64 held_until;   // of the request in a queue
	__u64 slot_keys[2]; // by slot_kind; a connection holds its slot while it has the key
	enum phase phase;
	bool adopted;    // it is older than its entry
	bool opaque;     // no longer HTTP: upgraded, or never was
	bool reported;   // as unframed
	bool responding; // to the first outstanding call
	bool paid;       // the request that waits in a queue has been charged
	__u8 first_call, call_count;
	enum end spoke_last;
	__u32 first_seq;   // the caller's, after its SYN
	__u32 request_seq; // where the first outstanding call began
	__u32 held_end;    // of the segments that are held with the request
	__u64 started_at;  // of the first outstanding call
	__u64 forget_at;

	// Restarting clears only what is above, and the framers.
	__u64 timer_at;
	struct conn_key key;

	struct http_framer framers[2]; // by end
	struct call calls[MAX_CALLS];
	struct route route;
	__u16 slot;
	struct answer_choice answer;
};

struct conn_entry {
	__u64 locked;
	struct conn conn;
	struct bpf_timer timer;
};

// A frame that the agent writes to the TAP as it is. It has an IP header's first bytes, so that the
// kernel takes it for a packet of its family with nothing above.
struct errand {
	struct label label;
	__be16 type;
	__u8 blank[10];
	struct conn_key key;
	struct route route;
	struct order order; // without flags: do what is due on the connection
	enum end to;
};

// By tag, which is far quicker to hash than the key. The entry has the key.
MAP(meshd_conns, HASH, __u64, struct conn_entry, 1, BPF_F_NO_PREALLOC);
RING(meshd_errands, struct errand, 2 << 20);

INLINE struct side *side_of(struct conn *conn, enum end end)
{
	return end == CALLER ? &conn->sides[CALLER] : &conn->sides[ENDPOINT];
}

INLINE struct http_framer *framer_of(struct conn *conn, enum end end)
{
	return end == CALLER ? &conn->framers[CALLER] : &conn->framers[ENDPOINT];
}

INLINE bool is_over(const struct conn *conn)
{
	return conn->phase >= PHASE_ANSWERED;
}

GLOBAL int send_errand(const struct conn *conn, const struct order *order, __u32 to)
{
	struct errand *errand = conn ? bpf_ringbuf_reserve(&meshd_errands, sizeof(*errand), 0) : NULL;
	if (!errand)
		return -1;
	*errand = (struct errand){
		.type = bpf_htons(conn->key.flow.v6 ? ETH_P_IPV6 : ETH_P_IP),
		.blank[offsetof(struct ipv6hdr, nexthdr)] = IPPROTO_NONE,
		.key = conn->key,
		.route = conn->route,
		.to = to,
	};
	if (order)
		errand->order = *order;
	bpf_ringbuf_submit(errand, 0);
	return 0;
}

INLINE __u64 next_due(const struct conn *conn)
{
	if (is_over(conn))
		return conn->forget_at;
	// Less one, an unset time is the latest.
	__u64 timeout = min(conn->deadline - 1, conn->idle_at - 1);
	__u64 check = min(conn->sides[CALLER].check_at - 1, conn->sides[ENDPOINT].check_at - 1);
	return min(min(timeout, check), conn->probe_until - 1) + 1;
}

INLINE void set_timer(struct conn_entry *entry, __u64 due, __u64 now)
{
	entry->conn.timer_at = due;
	bpf_timer_start(&entry->timer, due > now ? due - now : 0, 0);
}

INLINE bool try_lock(struct conn_entry *entry)
{
	return swap_if(&entry->locked, false, true);
}

INLINE void unlock(struct conn_entry *entry)
{
	__sync_lock_test_and_set(&entry->locked, false);
}

static int on_timer(void *map, __u64 *tag, struct conn_entry *entry)
{
	if (!try_lock(entry)) {
		bpf_timer_start(&entry->timer, 20 * MICROSECOND, 0);
		return 0;
	}
	const struct conn *conn = &entry->conn;
	__u64 now = bpf_ktime_get_ns(), due = next_due(conn);
	if (due <= now) {
		bool holds_slots = conn->slot_keys[SLOT_CONNECTION] || conn->call_count;
		const struct state *state = the_state();
		if (is_over(conn) || !state || !state->tracking || (!holds_slots && now - due > UNATTENDED)) {
			// It stays locked, so that no CPU that still points to it can use it.
			bpf_map_delete_elem(map, tag);
			return 0;
		}
		bool ring_full = agent_alive(now) && send_errand(conn, NULL, CALLER);
		due = now + (ring_full ? 10 * MILLISECOND : ERRAND_RETRY);
	}
	set_timer(entry, due, now);
	unlock(entry);
	return 0;
}

// close_up unlocks a connection, with its timer set for whatever is now due first.
INLINE void close_up(struct conn_entry *entry, __u64 now)
{
	__u64 due = next_due(&entry->conn);
	if (due < entry->conn.timer_at)
		set_timer(entry, due, now);
	unlock(entry);
}

INLINE bool same_key(const struct conn_key *a, const struct conn_key *b)
{
	__u64 difference = a->rule_id ^ b->rule_id;
#pragma unroll
	for (int i = 0; i < TUPLE_WORDS; i++)
		difference |= tuple_word(&a->flow, i) ^ tuple_word(&b->flow, i);
	return !difference;
}

// lock_as locks an entry, unless it is locked, or has been reused since it was looked up.
INLINE bool lock_as(struct conn_entry *entry, const struct conn_key *key)
{
	if (!try_lock(entry))
		return false;
	if (likely(same_key(&entry->conn.key, key)))
		return true;
	unlock(entry);
	return false;
}

static long contend(__u32 index, struct job **job)
{
	struct conn_entry *entry = bpf_map_lookup_elem(&meshd_conns, &(*job)->tag);
	(*job)->locked = entry && lock_as(entry, &(*job)->key);
	return !entry || (*job)->locked;
}

GLOBAL int await_lock(void)
{
	struct job *job = at(&meshd_job, 0);
	if (!job)
		return false;
	bpf_loop(LOCK_TRIES, contend, &job, 0);
	return job->locked;
}

// find_conn returns the job's connection, locked. A lock is held for microseconds, and never across
// a send. If it still cannot be had, the packet is dropped, and TCP sends it again.
INLINE struct conn_entry *find_conn(struct job *job)
{
	const struct state *state = the_state();
	job->tag = state ? flow_tag(state, &job->key.flow, job->key.rule_id) : 0;
	struct conn_entry *entry = bpf_map_lookup_elem(&meshd_conns, &job->tag);
	if (!entry || likely(lock_as(entry, &job->key)))
		return entry;
	bool locked = await_lock();
	entry = bpf_map_lookup_elem(&meshd_conns, &job->tag);
	if (locked || !entry)
		return entry;
	job->fate = FATE_DROP;
	return NULL;
}

static const __u64 locked_entry[sizeof(struct conn_entry) / sizeof(__u64)] = {true};

// make_conn adds a closed connection for the job, and returns it locked.
INLINE struct conn_entry *make_conn(struct job *job)
{
	long error = bpf_map_update_elem(&meshd_conns, &job->tag, locked_entry, BPF_NOEXIST);
	if (error)
		return error == -EEXIST ? find_conn(job) : NULL;
	struct conn_entry *entry = bpf_map_lookup_elem(&meshd_conns, &job->tag);
	if (!entry)
		return NULL;
	if (bpf_timer_init(&entry->timer, &meshd_conns, 1 /* CLOCK_MONOTONIC */) ||
	    bpf_timer_set_callback(&entry->timer, on_timer)) {
		bpf_map_delete_elem(&meshd_conns, &job->tag);
		return NULL;
	}
	entry->conn.key = job->key;
	entry->conn.phase = PHASE_CLOSED;
	entry->conn.forget_at = job->now;
	entry->conn.timer_at = NEVER;
	return entry;
}
