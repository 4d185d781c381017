package policy

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestSpansAgreeWithBitSets(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	bitsOf := func(set spans) (bits uint64) {
		for _, s := range set {
			bits |= 1<<s.end.low - 1<<s.start.low
		}
		return bits
	}
	draw := func() (spans, uint64) {
		var all []span
		for range random.IntN(6) {
			first := random.Uint64N(24)
			all = append(all, numbers(0, first, first+random.Uint64N(8)))
		}
		return unite(all), bitsOf(all)
	}
	for range 20_000 {
		a, x := draw()
		b, y := draw()
		if a.overlaps(b) != (x&y != 0) || a.covers(b) != (y&^x == 0) || bitsOf(a.without(b)) != x&^y {
			t.Fatalf("wrong for %v and %v", a, b)
		}
	}
}

func TestAShadowRuleMayNotHideAnEnforcingOne(t *testing.T) {
	for _, c := range []struct {
		shadow, later string
		hides         bool
	}{
		{"inbound: {port: 80}", "protocol: http, inbound: {port: 70-90}", true},
		{"inbound: {port: 80}", "inbound: {port: 80, address: 10.0.0.1}", true},
		{"inbound: {port: 80, except: 10.0.0.0/9}", "inbound: {port: 80, from: 10.0.0.0/8}", true},
		{"outbound: {to: '10.0.0.0/8:1'}", "outbound: {to: '10.255.255.255:1'}", true},
		{"outbound: {to: '0.0.0.0/0:1'}", "outbound: {to: 'db:1'}", true},
		{"outbound: {to: 'DB:1'}", "outbound: {to: 'db:1'}", true},
		{"inbound: {port: 80}", "mode: shadow, inbound: {port: 80}", false},
		{"inbound: {port: 80}", "protocol: udp, inbound: {port: 80}", false},
		{"inbound: {port: 80}", "outbound: {to: '0.0.0.0/0:80'}", false},
		{"inbound: {port: [79, 81]}", "inbound: {port: 80}", false},
		{"inbound: {port: 80, except: [10.0.0.0/9, 10.128.0.0/9]}", "inbound: {port: 80, from: 10.0.0.0/8}", false},
		{"inbound: {port: 80, address: 10.0.0.1}", "inbound: {port: 80, from: '::/0'}", false},
		{"outbound: {to: ['a:1', 'b:2']}", "outbound: {to: ['a:2', 'b:1']}", false},
		{"outbound: {to: '[2001:db8::/127]:1'}", "outbound: {to: '[2001:db8::2]:1'}", false},
	} {
		config := fmt.Sprintf("rules:\n- {name: a, mode: shadow, %s}\n- {name: b, %s}", c.shadow, c.later)
		if c.hides {
			refused(t, "meshd.yaml", map[string]string{config: `:2: rule "a": mode: the first matching rule decides, so this shadow rule would switch off rule "b"`})
		} else {
			equal(t, len(parsed(t, config).Rules), 2)
		}
	}
}

func TestWarnings(t *testing.T) {
	const guard = ", bulkhead: {max_connections: 1}"
	two := func(first, second string) string {
		return fmt.Sprintf("rules: [{name: first, %s}, {name: r, %s}]", first, second)
	}
	for config, want := range map[string]string{
		two("inbound: {port: [80, 81]}", "protocol: http, inbound: {port: 80-81, from: 10.0.0.1}"): `rule "first" comes first`,
		two("outbound: {to: '10.0.0.0/8:1'}", "outbound: {to: '10.1.1.1:1'}"):                      `rule "first" comes first`,
		two("inbound: {port: 80, from: 10.0.0.1}", "inbound: {port: 80}"):                          "",
		two("inbound: {port: 80}", "inbound: {port: 80, address: 192.0.2.0/24}"):                   "",

		oneRule("inbound: {port: 80, from: 10.0.0.1, except: 10.0.0.0/8}"): "leave no caller",
		oneRule("inbound: {port: 80, from: 10.0.0.1, address: '::1'}"):     "leave no caller",
		oneRule("inbound: {port: 1-1024}" + guard):                         "could lock you out",
		oneRule("outbound: {to: 'git:22'}" + guard):                        "covers SSH",
		oneRule("inbound: {port: [21, 23]}" + guard):                       "",
		oneRule("inbound: {port: 22}"):                                     "",

		oneLimit(TCP, "per: connection, token_bucket: {rate: 1/s}"):                    "connections per connection",
		oneRule("inbound: {port: 1}, bulkhead: {per: connection, max_connections: 2}"): "never reached",
		oneRule("outbound: {to: 'a:1'}, timeouts: {idle: 1s, response: 2s}"):           "make it the longer one",
		oneRule("outbound: {to: 'a:1'}, breaker: {slow_call: 3s}"):                     "time out before",
	} {
		got := parsed(t, config).Warnings()
		if len(got) != min(len(want), 1) || !strings.Contains(fmt.Sprint(got), want) {
			t.Errorf("%s\ngot %v, want %q", config, got, want)
		}
	}
}
