package main

import (
	"fmt"
	"math"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/pkg/policy"
)

// placement says which agent guards a service, and where its endpoint is.
type placement int

const (
	inbound  placement = iota // the server's agent, and an endpoint on the server
	outbound                  // the client's agent, and an endpoint on the server
	loopback                  // the client's agent, and an endpoint beside it
)

// limit is a limit's config, and the most that it may admit in a span of time.
type limit struct {
	unit      policy.Unit
	config    string
	allowance func(span time.Duration) float64
}

// blueprint describes a service and the rule that guards it.
type blueprint struct {
	name     string
	protocol policy.Protocol
	placement
	host string
	port int

	limit                       limit
	maxConnections, maxRequests int
	timeouts                    string
	breaker                     bool

	callers int
	pause   time.Duration // a caller's mean rest between calls
	largest int           // payload
	flooded bool
}

const (
	fallbackBody = "soak's fallback"
	deadlines    = "connect: 1500ms, response: 800ms, idle: 4s"
)

// Each service is offered more than its limit, by more callers than its bulkhead holds. Those with no
// idle timeout rely on keep-alive probes to free the slots of callers that vanish.
var blueprints = []blueprint{
	{
		name: "dns", protocol: policy.UDP, placement: inbound, host: lab.ServerIPv4, port: 5301, flooded: true,
		limit:   tokenBucket(policy.Packets, 100, 50, 0).with("per: source"),
		callers: 1, pause: 5 * time.Millisecond, largest: 200,
	},
	{
		name: "syslog", protocol: policy.UDP, placement: inbound, host: lab.ServerIPv6, port: 5302,
		limit:   slidingWindow(policy.Bytes, 40_000, 2*time.Second).with("action: reject"),
		callers: 1, pause: 10 * time.Millisecond, largest: 1200,
	},
	{
		name: "statsd", protocol: policy.UDP, placement: outbound, host: lab.ServerIPv6, port: 5303,
		limit:   leakyBucket(policy.Packets, 80, 40),
		callers: 1, pause: 5 * time.Millisecond, largest: 1200,
	},
	{
		name: "edge", protocol: policy.TCP, placement: inbound, host: lab.ServerIPv4, port: 7001, flooded: true,
		limit: tokenBucket(policy.Connections, 8, 4, 0).with("per: source, max_keys: 4096"), maxConnections: 4,
		callers: 8, pause: 20 * time.Millisecond, largest: 4000,
	},
	{
		name: "upload", protocol: policy.TCP, placement: outbound, host: lab.ServerIPv4, port: 7002,
		limit: leakyBucket(policy.Bytes, 200_000, 40_000), timeouts: deadlines, breaker: true,
		callers: 4, pause: 20 * time.Millisecond, largest: 60_000,
	},
	{
		name: "db", protocol: policy.RequestReply, placement: outbound, host: lab.ServerIPv4, port: 7003,
		limit: leakyBucket(policy.Requests, 40, 3), maxConnections: 5, timeouts: deadlines, breaker: true,
		callers: 7, pause: 20 * time.Millisecond, largest: 4000,
	},
	{
		name: "cache", protocol: policy.RequestReply, placement: inbound, host: lab.ServerIPv6, port: 7004,
		limit: slidingWindow(policy.Requests, 40, time.Second), maxRequests: 2,
		callers: 6, pause: 20 * time.Millisecond, largest: 4000,
	},
	{
		name: "api", protocol: policy.HTTP, placement: outbound, host: lab.ServerIPv6, port: 8001,
		limit: tokenBucket(policy.Requests, 30, 10, 2), maxRequests: 4, timeouts: deadlines, breaker: true,
		callers: 6, pause: 20 * time.Millisecond, largest: 16_000,
	},
	{
		name: "shop", protocol: policy.HTTP, placement: inbound, host: lab.ServerIPv4, port: 8002, flooded: true,
		limit:          tokenBucket(policy.Requests, 30, 10, 2).with("per: source"),
		maxConnections: 5, maxRequests: 4, timeouts: "idle: 4s",
		callers: 7, pause: 20 * time.Millisecond, largest: 16_000,
	},
	{
		name: "sidecar", protocol: policy.HTTP, placement: loopback, host: "127.0.0.1", port: 8003,
		limit: tokenBucket(policy.Requests, 50, 10, 2), maxConnections: 3, timeouts: deadlines, breaker: true,
		callers: 4, pause: 20 * time.Millisecond, largest: 16_000,
	},
}

func amount(unit policy.Unit, n int) string {
	if unit == policy.Bytes {
		return strconv.Itoa(n) + "B"
	}
	return strconv.Itoa(n)
}

// A queue adds to an allowance, because an agent that hands over releases it at once.
func tokenBucket(unit policy.Unit, rate, capacity, queue int) limit {
	config := fmt.Sprintf("token_bucket: {rate: %s/s, capacity: %s, queue: %s}", amount(unit, rate), amount(unit, capacity), amount(unit, queue))
	return limit{unit, config, func(span time.Duration) float64 { return float64(capacity+queue) + float64(rate)*span.Seconds() }}
}

func leakyBucket(unit policy.Unit, rate, capacity int) limit {
	config := fmt.Sprintf("leaky_bucket: {rate: %s/s, capacity: %s}", amount(unit, rate), amount(unit, capacity))
	first := 1 // which leaves at once
	if unit == policy.Bytes {
		first = mtu
	}
	return limit{unit, config, tokenBucket(unit, rate, first, capacity).allowance}
}

func slidingWindow(unit policy.Unit, threshold int, window time.Duration) limit {
	const buckets = 10
	config := fmt.Sprintf("sliding_window: {window: %s, threshold: %s, buckets: %d}", window, amount(unit, threshold), buckets)
	if unit == policy.Bytes {
		threshold += mtu // the last packet in may cross it
	}
	return limit{unit, config, func(span time.Duration) float64 {
		return float64(threshold) * math.Ceil(float64(span+window/buckets)/float64(window))
	}}
}

func (l limit) with(keys string) limit {
	l.config += ", " + keys
	return l
}

func (b *blueprint) address() string { return net.JoinHostPort(b.host, strconv.Itoa(b.port)) }

// rule returns the rule in flow style.
func (b *blueprint) rule() string {
	keys := []string{fmt.Sprintf("name: %s, protocol: %s, limits: [{unit: %s, %s}]", b.name, b.protocol, b.limit.unit, b.limit.config)}
	add := func(wanted bool, format string, args ...any) {
		if wanted {
			keys = append(keys, fmt.Sprintf(format, args...))
		}
	}
	var bounds []string
	for key, most := range map[string]int{"max_connections": b.maxConnections, "max_requests": b.maxRequests} {
		if most > 0 {
			bounds = append(bounds, fmt.Sprintf("%s: %d", key, most))
		}
	}
	add(b.placement == inbound, "inbound: {port: %d}", b.port)
	add(b.placement != inbound, "outbound: {to: %q}", b.address())
	add(len(bounds) > 0, "bulkhead: {%s}", strings.Join(bounds, ", "))
	add(b.timeouts != "", "timeouts: {%s}", b.timeouts)
	add(b.breaker, "breaker: {consecutive_failures: 3, open_for: 300ms, max_open_for: 1s, success_threshold: 2}")
	add(b.breaker && b.protocol == policy.HTTP, "fallback: {status: 200, body: %q}", fallbackBody)
	return "{" + strings.Join(keys, ", ") + "}"
}

// configOf returns an agent's config. Each version puts other rules ahead of the services', so that
// these move in the kernel's tables while they stay the same.
func configOf(services []*service, version int) string {
	var config strings.Builder
	config.WriteString("interfaces: [lo, 'eth*']\nxdp: true\nrules:\n")
	for i := range version % 3 * 20 {
		fmt.Fprintf(&config, "  - {name: idle-%d-%d, inbound: {port: %d}, limits: [{token_bucket: {rate: 1/s}}], bulkhead: {max_connections: 1}}\n",
			version, i, 2000+i)
	}
	for _, s := range services {
		fmt.Fprintf(&config, "  - %s\n", s.rule())
	}
	return config.String()
}
