// Drivers for all that the one in baseline.c does not cover: TC, IPv6, SYNs, many ports and two CPUs.
// Each rewrites the packet as one of the plan's flows, at random, and then runs its subject.

#include "base.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

// Flow n comes from source + n * source_step and goes to port + n * port_step. Under IPv6 the source is
// the second word of an address in 2001:db8::/32.
struct plan {
	__u32 flows;
	__u32 source, source_step;
	__u16 source_port, port, port_step;
	bool v6, tcp;
} plan;

MAP(xdp_subject, PROG_ARRAY, __u32, __u32, 1, 0);
MAP(tc_subject, PROG_ARRAY, __u32, __u32, 1, 0);
MAP(random_state, PERCPU_ARRAY, __u32, __u64, 1, 0);

// Each store is as wide as the widest load that a subject may make of it, which would otherwise stall.
INLINE bool vary(void *data, void *end)
{
	__u64 *state = at(&random_state, 0);
	if (!state)
		return false;
	*state = *state * 6364136223846793005ULL + 1442695040888963407ULL;
	__u32 random = *state >> 32, n = (__u64)random * plan.flows >> 32;
	__u32 source = plan.source + n * plan.source_step;

	struct iphdr *v4 = data + ETH_HLEN;
	struct ipv6hdr *v6 = data + ETH_HLEN;
	__be32 *transport;
	if (plan.v6) {
		transport = (void *)(v6 + 1);
		if ((void *)(transport + 2) > end)
			return false;
		*(__be64 *)&v6->saddr = bpf_cpu_to_be64(0x20010db8ULL << 32 | source);
	} else {
		transport = (void *)(v4 + 1);
		if ((void *)(transport + 2) > end)
			return false;
		v4->saddr = bpf_htonl(source);
	}
	transport[0] = bpf_htonl((__u32)plan.source_port << 16 | (plan.port + n * plan.port_step));
	if (plan.tcp) // a new sequence number, or a SYN would pass as a copy of the last
		transport[1] = random;
	return true;
}

SEC("xdp.frags")
int drive_xdp(struct xdp_md *ctx)
{
	if (vary((void *)(long)ctx->data, (void *)(long)ctx->data_end))
		bpf_tail_call(ctx, &xdp_subject, 0);
	return XDP_ABORTED;
}

SEC("tc")
int drive_tc(struct __sk_buff *skb)
{
	skb->tc_index = 0; // meshd passes a packet that still bears its stamp
	if (vary((void *)(long)skb->data, (void *)(long)skb->data_end))
		bpf_tail_call(skb, &tc_subject, 0);
	return TC_ACT_TRAP;
}

SEC("xdp.frags")
int drop_xdp(struct xdp_md *ctx)
{
	return XDP_DROP;
}

SEC("tc")
int drop_tc(struct __sk_buff *skb)
{
	return TC_ACT_SHOT;
}
