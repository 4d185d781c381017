package packet

import (
	"fmt"
	"strings"

	"github.com/meshd/meshd/pkg/policy"
)

// shape is a way for many rules to share traffic out. Rule i takes the flow that is i steps from the first.
type shape struct {
	name        string
	first, step flow
	inbound     func(flow) string
}

var (
	byPort = shape{"ports", flow{firstSource, 10000}, flow{port: 1}, func(f flow) string {
		return fmt.Sprint("port: ", f.port)
	}}
	byRange = shape{"ranges", flow{firstSource, 10003}, flow{port: 8}, func(f flow) string {
		return fmt.Sprintf("port: %d-%d", f.port-3, f.port+4)
	}}
	byPrefix = shape{"prefixes", flow{firstSource + 100, servicePort}, flow{source: 256}, func(f flow) string {
		return fmt.Sprintf("port: %d, from: [%s]", f.port, prefixes(f.source, 24))
	}}
	// The exceptions lie on both sides of the caller.
	byExcept = shape{"except", byPrefix.first, byPrefix.step, func(f flow) string {
		return fmt.Sprintf("%s, except: [%s, %s, %s]", byPrefix.inbound(f),
			prefixes(f.source-32, 28), prefixes(f.source+1, 32), prefixes(f.source+64, 27))
	}}
)

// prefixes lists the prefix around a source in both families.
func prefixes(source uint32, bits int) string {
	return fmt.Sprintf(`"%s", "%s"`, sourcePrefix(ipv4, source, bits).Masked(), sourcePrefix(ipv6, source, bits).Masked())
}

func (s shape) flow(i int) flow {
	return flow{s.first.source + uint32(i)*s.step.source, s.first.port + uint16(i)*s.step.port}
}

func (s shape) config(rules int) string {
	var config strings.Builder
	config.WriteString("rules:\n")
	for i := range rules {
		config.WriteString(packetBucket(refused).rule(fmt.Sprint("rule-", i), "inbound: {"+s.inbound(s.flow(i))+"}"))
	}
	return config.String()
}

// last returns meshd with so many rules, under one flow that belongs to the last.
func (s shape) last(config string, rules int, h hook, f family) subject {
	t := callers(h, f, 1)
	t.first = s.flow(rules - 1)
	return subject{config: config, traffic: t, outcome: refused}
}

// ruleCells sends one flow to the last rule, so that only the number of rules differs from the peer's. A
// flow to each rule then shows what the caches add.
func ruleCells() (cells []cell) {
	for _, s := range []shape{byPort, byRange, byPrefix, byExcept} {
		lone := s.config(1)
		for _, rules := range []int{1000, policy.MaxRules} {
			config := s.config(rules)
			for h, f := range paths(xdp, tc) {
				c := cell{
					name:  fmt.Sprintf("rules/%s/%d/last/%s/%s", s.name, rules, h, f),
					meshd: s.last(config, rules, h, f), peers: []subject{s.last(lone, 1, h, f).as("one rule")},
					judge: atMostTimes(1.25),
				}
				cells = append(cells, c)
				if h == xdp && f == ipv4 {
					c.name, c.judge = fmt.Sprintf("rules/%s/%d/each/%s/%s", s.name, rules, h, f), nil
					c.meshd.traffic.flows, c.meshd.traffic.first, c.meshd.traffic.step = uint32(rules), s.first, s.step
					cells = append(cells, c)
				}
			}
		}
	}
	return cells
}
