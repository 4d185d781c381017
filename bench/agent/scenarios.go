package agent

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
)

// scenario is a config, and traffic that gives the daemon some state.
type scenario struct {
	config string
	load   func(context.Context, *host) error // nil for none
	// metric, a name and then labels, adds up to count once that is in place.
	metric []string
	count  int
}

const (
	// usualRate is what a reload changes.
	usualRate = "rate: 100/s"
	port      = 8080
)

func limitRule(i int) string {
	return fmt.Sprintf("- {name: udp-%d, protocol: udp, inbound: {port: %d}, limits: [{per: source, token_bucket: {%s}}]}\n",
		i, 10000+i, usualRate)
}

// mixedRule goes round four kinds of rule, which together use every part of the data plane.
func mixedRule(i int) string {
	endpoint := netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 1, byte(i >> 8), byte(i)}), port)
	switch i % 4 {
	case 0:
		return limitRule(i)
	case 1:
		return fmt.Sprintf(`- {name: site-%d, protocol: http, inbound: {port: %d, except: 10.0.0.0/24}, limits: [{token_bucket: {%s}},
  {only: {path: /login}, per: source, sliding_window: {window: 1m, threshold: 5}}]}`+"\n", i, 10000+i, usualRate)
	case 2:
		return fmt.Sprintf(`- {name: database-%d, outbound: {to: "%s"}, limits: [{leaky_bucket: {%s, capacity: 100}}],
  bulkhead: {max_connections: 20}}`+"\n", i, endpoint, usualRate)
	default:
		return fmt.Sprintf(`- {name: service-%d, protocol: http, outbound: {to: "%s"}, limits: [{token_bucket: {%s}}],
  timeouts: {response: 2s}, breaker: {}, fallback: {status: 200, body: none}}`+"\n", i, endpoint, usualRate)
	}
}

func rulesOf(n int, rule func(int) string) scenario {
	var config strings.Builder
	config.WriteString("rules:\n")
	for i := range n {
		config.WriteString(rule(i))
	}
	return scenario{config: config.String(), metric: []string{"meshd_rule_info"}, count: n}
}

func limitsOnly(n int) scenario { return rulesOf(n, limitRule) }
func mixedRules(n int) scenario { return rulesOf(n, mixedRule) }

// guarding returns a config that guards calls to the port on all of loopback, beside a rule to reload.
func guarding(guards string) string {
	return limitsOnly(1).config + fmt.Sprintf(`- {name: loopback, outbound: {to: "127.0.0.0/8:%d"}, %s}`, port, guards)
}

// loopback returns the port on the i-th of loopback's many addresses.
func loopback(i int) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, byte(1 + i>>16), byte(i >> 8), byte(i)}), port)
}

// endpoints has called so many endpoints, each of which has a breaker.
func endpoints(n int) scenario {
	return scenario{
		config: guarding("breaker: {}"), metric: []string{"meshd_breaker_state", "state=closed"}, count: n,
		load: func(ctx context.Context, h *host) error {
			return h.connect(ctx, loopback, func(c net.Conn) { c.Close() })
		},
	}
}

// connections holds so many tracked connections open.
func connections(n int) scenario {
	return scenario{
		config: guarding(fmt.Sprintf("bulkhead: {max_connections: %d}, timeouts: {idle: 1h}", n)),
		metric: []string{"meshd_bulkhead_slots"}, count: n,
		load: func(ctx context.Context, h *host) error {
			return h.connect(ctx, func(int) netip.AddrPort { return loopback(0) }, func(c net.Conn) { h.owned = append(h.owned, c) })
		},
	}
}

// connect makes the scenario's count of connections, and hands both ends of each to done.
func (h *host) connect(ctx context.Context, to func(int) netip.AddrPort, done func(net.Conn)) error {
	listener, err := h.Namespace.Listen("tcp4", fmt.Sprint(":", port))
	if err != nil {
		return err
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	for i := range h.count {
		caller, err := h.Namespace.Dial(ctx, "tcp4", to(i).String())
		if err != nil {
			return err
		}
		done(caller)
		endpoint, err := listener.Accept()
		if err != nil {
			return err
		}
		done(endpoint)
	}
	return nil
}

// keys has so many keys in debt to one limit.
func keys(n int) scenario {
	return scenario{
		config: guarding(fmt.Sprintf("protocol: udp, limits: [{per: destination, max_keys: %d, token_bucket: {rate: 1/h}}]", n)),
		metric: []string{"meshd_tracked_keys"}, count: n,
		load: func(ctx context.Context, h *host) error {
			socket, err := h.Namespace.ListenPacket("udp4", fmt.Sprint(":", port))
			if err != nil {
				return err
			}
			defer socket.Close()
			for i := 0; i < n && err == nil && ctx.Err() == nil; i++ {
				_, err = socket.WriteTo([]byte{0}, net.UDPAddrFromAddrPort(loopback(i)))
			}
			return err
		},
	}
}
