// The yardstick for meshd's packet path: the usual way to write an XDP token bucket, and a driver that
// feeds either one a chosen number of flows.
//
// Run `drive` under BPF_PROG_TEST_RUN with the program under test in `subject`. A subject's cost is its
// time minus that of `empty`.

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/ip.h>
#include <linux/udp.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

struct flow {
	__be32 saddr, daddr;
	__be16 sport, dport;
	__u32 protocol;
};

// Tokens are counted in nanoseconds of refill.
struct limit {
	__u64 cost, capacity;
};

struct bucket {
	__u64 tokens, refilled_at;
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1024);
	__type(key, __u32); // destination port
	__type(value, struct limit);
} limits SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1 << 18);
	__type(key, struct flow);
	__type(value, struct bucket);
} buckets SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, XDP_PASS + 1);
	__type(key, __u32);
	__type(value, __u64);
} verdicts SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} subject SEC(".maps");

__u32 flow_mask; // number of flows - 1
__u64 random_state;

static __always_inline __u32 take_token(const struct flow *flow, const struct limit *limit)
{
	__u64 now = bpf_ktime_get_ns();
	struct bucket *bucket = bpf_map_lookup_elem(&buckets, flow);
	if (!bucket) {
		struct bucket fresh = {limit->capacity - limit->cost, now};
		bpf_map_update_elem(&buckets, flow, &fresh, BPF_ANY);
		return XDP_PASS;
	}

	// Unlocked on purpose: a lock would only make the yardstick slower.
	__u64 tokens = bucket->tokens + now - bucket->refilled_at;
	if (tokens > limit->capacity)
		tokens = limit->capacity;
	bucket->refilled_at = now;
	bucket->tokens = tokens < limit->cost ? tokens : tokens - limit->cost;
	return tokens < limit->cost ? XDP_DROP : XDP_PASS;
}

SEC("xdp")
int textbook(struct xdp_md *ctx)
{
	void *end = (void *)(long)ctx->data_end;
	struct ethhdr *eth = (void *)(long)ctx->data;
	struct iphdr *ip = (void *)(eth + 1);
	if ((void *)(ip + 1) > end || eth->h_proto != bpf_htons(ETH_P_IP))
		return XDP_PASS;
	struct udphdr *udp = (void *)ip + ip->ihl * 4;
	if ((void *)(udp + 1) > end)
		return XDP_PASS;

	__u32 port = bpf_ntohs(udp->dest);
	struct limit *limit = bpf_map_lookup_elem(&limits, &port);
	if (!limit)
		return XDP_PASS;

	struct flow flow = {ip->saddr, ip->daddr, udp->source, udp->dest, ip->protocol};
	__u32 verdict = take_token(&flow, limit);
	__u64 *count = bpf_map_lookup_elem(&verdicts, &verdict);
	if (count)
		++*count;
	return verdict;
}

SEC("xdp")
int empty(struct xdp_md *ctx)
{
	return XDP_DROP;
}

// drive gives the packet a random source in 10.128.0.0/9, then runs the subject.
SEC("xdp")
int drive(struct xdp_md *ctx)
{
	struct iphdr *ip = (void *)(long)ctx->data + ETH_HLEN;
	if ((void *)(ip + 1) > (void *)(long)ctx->data_end)
		return XDP_ABORTED;

	random_state = random_state * 6364136223846793005ULL + 1442695040888963407ULL;
	ip->saddr = bpf_htonl(0x0a800000 | ((random_state >> 35) & flow_mask));
	bpf_tail_call(ctx, &subject, 0);
	return XDP_ABORTED;
}
