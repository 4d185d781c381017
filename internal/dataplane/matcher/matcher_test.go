package matcher_test

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/meshd/meshd/internal/dataplane/matcher"
	"github.com/meshd/meshd/pkg/policy"
)

// probes aims flows at the borders of an inbound policy's prefixes, from an even sample of its rules.
func probes(in matcher.Input, count int) (flows []flow) {
	random := seeded()
	pick := func(list []netip.Prefix, like netip.Addr) netip.Addr {
		for {
			if near := borders(list[random.IntN(len(list))]); !like.IsValid() || near[0].Is4() == like.Is4() {
				return near[random.IntN(len(near))]
			}
		}
	}
	for i := range count {
		rule := in.Rules[i*len(in.Rules)/count].Inbound
		callers := [][]netip.Prefix{rule.From, rule.Except, in.Own}
		callers = slices.DeleteFunc(callers, func(list []netip.Prefix) bool { return len(list) == 0 })
		source, endpoints := pick(callers[random.IntN(max(len(callers)-1, 1))], netip.Addr{}), rule.Addresses
		if len(endpoints) == 0 {
			endpoints = in.Own
		}
		ports := []uint16{rule.Ports[0].First, rule.Ports[0].Last, 443}
		flows = append(flows, flow{source: source, destination: pick(endpoints, source), port: ports[random.IntN(len(ports))], inbound: true})
	}
	return flows
}

func TestLargePoliciesStayShallowAndSmall(t *testing.T) {
	for _, e := range examples {
		t.Run(e.name, func(t *testing.T) {
			in := e.input()
			k := compile(t, in)
			for _, f := range probes(in, 300) {
				agree(t, in, k, f)
			}
			if steps := (kernel{&matcher.Tables{Ports: k.Ports, Nodes: k.Nodes, Edges: k.Edges}, k.generation}).depth(); steps > e.steps {
				t.Errorf("the longest path takes %d steps, want at most %d", steps, e.steps)
			}
			if k.bytes() > e.bytes {
				t.Errorf("the tables take %d bytes, want at most %d", k.bytes(), e.bytes)
			}
		})
	}
}

func TestOwnAddressesOfAUsualHostTakeFewSteps(t *testing.T) {
	k := compile(t, inputOf())
	for text, most := range map[string]int{
		"10.0.0.5": 1, "10.0.0.6": 1, "8.8.8.8": 1, "127.0.0.1": 2, "192.0.2.1": 3,
		"2001:db8::5054:ff:fe12:3456": 2, "::1": 3, "fe80::5054:ff:fe12:3456": 3,
	} {
		address := netip.MustParseAddr(text)
		if own, steps := k.isOwn(flow{source: address, destination: address}); own != holds(usualHost, address) || steps > most {
			t.Errorf("%s: own is %t after %d steps, want at most %d", text, own, steps, most)
		}
	}
}

func TestEqualTreesAreStoredOnce(t *testing.T) {
	callers := times(500, scattered("0.0.0.0/0", 24))
	onPorts := func(ports ...policy.PortRange) matcher.Input {
		return inputOf(times(len(callers), func(i int) policy.Rule {
			return policy.Rule{Inbound: &policy.Inbound{Ports: ports, From: callers[i : i+1]}}
		})...)
	}
	one := compile(t, onPorts(policy.PortRange{First: 80, Last: 80}))
	many := compile(t, onPorts(policy.PortRange{First: 80, Last: 80}, policy.PortRange{First: 8000, Last: 8999}))
	if one.bytes() != many.bytes() {
		t.Errorf("more ports took the tables from %d to %d bytes", one.bytes(), many.bytes())
	}
}

func TestHiddenRulesCostNothing(t *testing.T) {
	first := inbound(443, 443, policy.Inbound{Addresses: prefixes("0.0.0.0/0", "::/0")})
	k := compile(t, inputOf(append([]policy.Rule{first}, crossProduct(policy.MaxRules-1).Rules...)...))
	if edge := k.portEdge(flow{port: 443, inbound: true}); edge != 1|1<<leafBits {
		t.Errorf("the port's edge is %#x, want the leaf of the first rule", edge)
	}
}

// A comb has a tooth at every bit of both addresses, which makes the deepest diagram there is.
func TestCombsStayWithinTheDepthLimit(t *testing.T) {
	spine := netip.MustParseAddr("2001:db8:5555:5555:5555:5555:5555:5555")
	comb := append(times(spine.BitLen(), func(bit int) netip.Prefix { return only(flip(spine, bit)) }), only(spine))
	// The list before it uses up the room for wide nodes.
	filler := inbound(80, 80, policy.Inbound{From: times(100_000, scattered("0.0.0.0/0", 32))})
	in := inputOf(
		inbound(443, 443, policy.Inbound{Addresses: comb[len(comb)-1:], From: comb[len(comb)-1:]}),
		inbound(443, 443, policy.Inbound{Addresses: comb, From: comb}),
		filler,
	)
	in.Own = comb
	k := compile(t, in)
	for _, address := range borders(comb...) {
		agree(t, in, k, flow{source: address, destination: spine, port: 443, inbound: true})
		agree(t, in, k, flow{source: spine, destination: address, port: 443, inbound: true})
	}
}

func TestCrossProductIsRefused(t *testing.T) {
	_, err := matcher.Compile(crossProduct(policy.MaxRules))
	if !errors.Is(err, matcher.ErrTooComplex) || !strings.HasPrefix(err.Error(), "inbound tcp, at port 443: ") {
		t.Errorf("got %v", err)
	}
}

func TestBadInputIsRefused(t *testing.T) {
	rules := []policy.Rule{inbound(80, 80, policy.Inbound{})}
	for want, in := range map[string]matcher.Input{
		"generation 2": {Generation: 2},
		"0 slots":      {Rules: rules},
		"slot 32767":   {Rules: rules, Slots: []uint16{1<<leafBits - 1}},
		"4097 rules":   rulePerPort(policy.MaxRules + 1),
	} {
		if _, err := matcher.Compile(in); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %s", err, want)
		}
	}
}

func BenchmarkCompile(b *testing.B) {
	for _, e := range examples {
		b.Run(e.name, func(b *testing.B) {
			in, k := e.input(), kernel{}
			for b.Loop() {
				tables, err := matcher.Compile(in)
				if err != nil {
					b.Fatal(err)
				}
				k = kernel{tables, in.Generation}
			}
			flows, total := probes(in, 1000), 0
			for _, f := range flows {
				_, steps := k.match(f)
				total += steps
			}
			b.ReportMetric(float64(total)/float64(len(flows)), "steps/flow")
			b.ReportMetric(float64(len(k.Edges)), "edges")
			b.ReportMetric(float64(k.bytes()), "table-bytes")
		})
	}
}

func BenchmarkRefuseCrossProduct(b *testing.B) {
	in := crossProduct(policy.MaxRules)
	for b.Loop() {
		if _, err := matcher.Compile(in); err == nil {
			b.Fatal("it compiled")
		}
	}
}
