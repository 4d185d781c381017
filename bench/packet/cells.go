package packet

import (
	"fmt"
	"iter"

	"github.com/meshd/meshd/bench/sheet"
	"github.com/meshd/meshd/pkg/policy"
)

const spoofedFlows = 8 << 20

// paths yields each hook with each family, the hook changing least often since it costs a data plane.
func paths(hooks ...hook) iter.Seq2[hook, family] {
	return func(yield func(hook, family) bool) {
		for _, h := range hooks {
			if !yield(h, ipv4) || !yield(h, ipv6) {
				return
			}
		}
	}
}

// under returns meshd with the limit as its only one, under so many flows of what the limit counts.
func (l limit) under(h hook, f family, flows uint32) subject {
	t := callers(h, f, flows)
	if l.unit == policy.Connections {
		t.kind = syn
	}
	return subject{config: l.config(), traffic: t, outcome: l.outcome}
}

func (s subject) as(name string) subject {
	s.name = name
	return s
}

func atMostTimes(factor float64) func(sheet.Figure) sheet.Figure {
	return func(f sheet.Figure) sheet.Figure { return f.AtMostTimes(factor) }
}

func textbookCells() (cells []cell) {
	for _, c := range []struct {
		flows   uint32
		speedUp float64
	}{{1, 2}, {1024, 2}, {65536, 2}, {spoofedFlows, 4}} {
		meshd := packetBucket(metered).under(xdp, ipv4, c.flows)
		meshd.traffic.byBaseline = true
		cells = append(cells, cell{
			name: fmt.Sprint("flows/", c.flows), meshd: meshd, peers: []subject{meshd.textbook()},
			judge: func(f sheet.Figure) sheet.Figure {
				speedUp := f.Peers[0].Value / max(f.Value, 1)
				f.Note = fmt.Sprintf("%.1fx as fast; %s", speedUp, f.Note)
				return f.Judged(fmt.Sprintf("%gx as fast", c.speedUp), speedUp >= c.speedUp)
			},
		})
	}
	return cells
}

// limitCells leaves out the unit requests, which takes a real connection, and with that the calls suites.
func limitCells() (cells []cell) {
	add := func(name string, l limit) {
		hooks := []hook{xdp, tc}
		if l.algorithm == leakyBucket { // only TC can queue
			hooks = hooks[1:]
		}
		for h, f := range paths(hooks...) {
			c := cell{name: fmt.Sprintf("limit/%s/%s/%s/%s", name, l.outcome, h, f), meshd: l.under(h, f, 1)}
			if h == xdp && f == ipv4 && l.unit != policy.Connections {
				c.peers = []subject{c.meshd.textbook()}
				if l.algorithm == slidingWindow {
					c.judge = atMostTimes(1)
				}
			}
			cells = append(cells, c)
		}
	}
	for _, a := range []algorithm{tokenBucket, slidingWindow, leakyBucket} {
		for _, u := range []policy.Unit{policy.Packets, policy.Bytes, policy.Connections} {
			for _, o := range []outcome{admitted, refused} {
				add(fmt.Sprintf("%s/%s", a, u), limit{algorithm: a, unit: u, outcome: o})
			}
		}
	}
	// A bucket that refills within a tick of the coarse clock has to read the fine one.
	add("token_bucket/packets/fine-clock", limit{algorithm: tokenBucket, unit: policy.Packets, outcome: admitted, capacity: 1000})
	return cells
}

func unmatchedCells() (cells []cell) {
	one := packetBucket(refused).config()
	many := byPrefix.config(policy.MaxRules)
	tracking := one + `- {name: in, protocol: http, inbound: {port: 80}, bulkhead: {max_requests: 10}}
- {name: out, outbound: {to: "10.0.0.1:5432"}, breaker: {}}`
	for _, c := range []struct {
		name, config string
		kind         kind
		first        flow
		hooks        []hook
	}{
		{"other-port", one, datagram, flow{firstSource, servicePort + 1}, []hook{xdp, tc, tcEgress}},
		{"other-port/tracking", tracking, segment, flow{firstSource, 443}, []hook{xdp, tc, tcEgress}},
		{"other-caller/4096-prefixes", many, datagram, flow{firstSource + policy.MaxRules<<8, servicePort}, []hook{xdp, tc}},
	} {
		for h, f := range paths(c.hooks...) {
			t, most := callers(h, f, 1024), 20.0
			t.kind, t.first = c.kind, c.first
			if h == xdp {
				most = 10
			}
			cells = append(cells, cell{
				name:  fmt.Sprintf("unmatched/%s/%s/%s", c.name, h, f),
				meshd: subject{config: c.config, traffic: t, outcome: unmatched},
				judge: func(f sheet.Figure) sheet.Figure { return f.AtMost(most) },
			})
		}
	}
	return cells
}

func keyCells() (cells []cell) {
	for _, a := range []algorithm{tokenBucket, slidingWindow} {
		add := func(o outcome, keys string, counts ...uint32) {
			for _, n := range counts {
				l := limit{algorithm: a, unit: policy.Packets, outcome: o}
				if keys != "" {
					l.keys = fmt.Sprint("per: connection, max_keys: ", n)
				}
				c := cell{name: fmt.Sprintf("keys/%s/%s%s/%d", a, o, keys, n), meshd: l.under(xdp, ipv4, n)}
				if keys == "" {
					c.peers = []subject{c.meshd.textbook()}
					if a == slidingWindow {
						c.judge = atMostTimes(1)
					}
				}
				cells = append(cells, c)
			}
		}
		add(admitted, "", 1024, 65536, spoofedFlows)
		add(refused, "", 1024, 65536)
		add(evicting, "", spoofedFlows)
		add(admitted, "/max_keys", spoofedFlows)
	}
	return cells
}

func cpuCells() (cells []cell) {
	for _, a := range []algorithm{tokenBucket, slidingWindow} {
		for _, o := range []outcome{admitted, refused} {
			for _, h := range []hook{xdp, tc} {
				one := limit{algorithm: a, unit: policy.Packets, outcome: o, keys: "per: total"}.under(h, ipv4, 1)
				two := one
				two.traffic.cpus = 2
				c := cell{name: fmt.Sprintf("cpus/%s/%s/%s", a, o, h), meshd: two, peers: []subject{one.as("one CPU")}}
				if h == xdp {
					c.peers = append(c.peers, two.textbook().as("textbook, unlocked"))
				}
				cells = append(cells, c)
			}
		}
	}
	return cells
}

func clusterCells() (cells []cell) {
	for _, o := range []outcome{admitted, refused} {
		for _, h := range []hook{xdp, tc} {
			l := packetBucket(o)
			l.keys = "scope: host"
			host := l.under(h, ipv4, 1).as("scope: host")
			l.keys = "scope: cluster"
			shared := l.under(h, ipv4, 1)
			shared.config += `cluster: {url: "redis://127.0.0.1"}` // only an agent would connect
			cells = append(cells, cell{
				name: fmt.Sprintf("cluster/%s/%s", o, h), meshd: shared, peers: []subject{host},
				judge: func(f sheet.Figure) sheet.Figure { // each side is rounded to a whole nanosecond
					return f.Judged("the same, to 2 ns", f.Value <= f.Peers[0].Value+2)
				},
			})
		}
	}
	return cells
}
