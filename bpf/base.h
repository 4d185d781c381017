// What every other header needs.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include <linux/bpf.h>
#include <linux/errno.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/pkt_cls.h>
#include <linux/tcp.h>
#include <linux/udp.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define INLINE static __always_inline

// The verifier checks a global function once, apart from its callers, which keeps loading quick.
// In return each pointer argument must be tested for NULL, and the result is a scalar. Linux 6.1 takes
// no map key or value from behind such an argument, so those are copied to the stack. It also allows
// only eight frames, with 512 bytes of stack among them.
#define GLOBAL __noinline

#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)
#define READ_ONCE(x) (*(volatile typeof(x) *)&(x))

#define MICROSECOND 1000ULL
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define NEVER (~0ULL)

// MAP declares a map. One of size 1 that is indexed by more is sized by the agent to fit the policy.
#define MAP(name, kind, key_type, value_type, size, flags)                                                   \
	struct {                                                                                             \
		__uint(type, BPF_MAP_TYPE_##kind);                                                           \
		__uint(max_entries, size);                                                                   \
		__uint(map_flags, flags);                                                                    \
		__type(key, key_type);                                                                       \
		__type(value, value_type);                                                                   \
	} name SEC(".maps")

// TABLE declares an array that the agent maps into its own memory.
#define TABLE(name, value_type, size) MAP(name, ARRAY, __u32, value_type, size, BPF_F_MMAPABLE)

#define RING(name, record_type, bytes)                                                                       \
	struct {                                                                                             \
		__uint(type, BPF_MAP_TYPE_RINGBUF);                                                          \
		__type(value, record_type);                                                                  \
		__uint(max_entries, bytes);                                                                  \
	} name SEC(".maps")

INLINE void *at(void *array, __u32 index)
{
	return bpf_map_lookup_elem(array, &index);
}

INLINE __u64 min(__u64 a, __u64 b)
{
	return a < b ? a : b;
}

INLINE __u64 max(__u64 a, __u64 b)
{
	return a > b ? a : b;
}

// masked returns value & mask, in a way that the compiler cannot drop and so hide from the verifier.
INLINE __u64 masked(__u64 value, __u64 mask)
{
	asm volatile("" : "+r"(value));
	return value & mask;
}

INLINE bool swap_if(__u64 *word, __u64 seen, __u64 next)
{
	return __sync_val_compare_and_swap(word, seen, next) == seen;
}

INLINE __u64 add(__u64 *word, __u64 amount)
{
	return __sync_fetch_and_add(word, amount);
}
