package packet

import (
	"cmp"
	"fmt"
	"time"

	"github.com/meshd/meshd/gen/baseline"
	"github.com/meshd/meshd/pkg/policy"
)

type algorithm string

const (
	tokenBucket   algorithm = "token_bucket"
	leakyBucket   algorithm = "leaky_bucket"
	slidingWindow algorithm = "sliding_window"
)

// limit is a limit that drops, set so that traffic meets the given outcome.
type limit struct {
	algorithm algorithm
	unit      policy.Unit
	outcome   outcome
	capacity  uint64 // of a token bucket that admits; 0 for the default
	keys      string // as in a config; empty for per: connection
}

func packetBucket(o outcome) limit {
	return limit{algorithm: tokenBucket, unit: policy.Packets, outcome: o}
}

// amount writes about so many packets in the limit's unit.
func (l limit) amount(packets uint64) string {
	if l.unit == policy.Bytes {
		return fmt.Sprint(50*packets, "B")
	}
	return fmt.Sprint(packets)
}

func (l limit) parameters() string {
	one, plenty := l.amount(1), l.amount(1e9)
	switch {
	case l.outcome == metered:
		return fmt.Sprintf("rate: %s/s, capacity: %s", l.amount(meteredRate), l.amount(meteredCapacity))
	case l.outcome == admitted && l.algorithm == slidingWindow:
		return "window: 1s, threshold: " + plenty
	case l.outcome == admitted:
		return fmt.Sprintf("rate: %s/s, capacity: %s", plenty, l.amount(cmp.Or(l.capacity, 1e9)))
	case l.algorithm == slidingWindow:
		return "window: 10m, threshold: " + one
	case l.algorithm == leakyBucket: // a queue may not take minutes to drain
		return fmt.Sprintf("rate: %s/s, capacity: %s", one, one)
	default:
		return fmt.Sprintf("rate: %s/10m, capacity: %s", one, one)
	}
}

// rule returns a line of a config's list of rules, which applies the limit to the selected traffic.
func (l limit) rule(name, selection string) string {
	protocol := policy.UDP
	if l.unit == policy.Connections {
		protocol = policy.TCP
	}
	return fmt.Sprintf("- {name: %s, protocol: %s, %s, limits: [{%s, unit: %s, action: drop, %s: {%s}}]}\n",
		name, protocol, selection, cmp.Or(l.keys, "per: connection"), l.unit, l.algorithm, l.parameters())
}

// config returns a config whose only rule applies the limit to the service's port.
func (l limit) config() string {
	return "rules:\n" + l.rule("service", fmt.Sprintf("inbound: {port: %d}", servicePort))
}

// textbookLimit returns what gives the textbook program the same outcome.
func textbookLimit(o outcome) baseline.TextbookLimit {
	switch o {
	case metered:
		const cost = uint64(time.Second) / meteredRate
		return baseline.TextbookLimit{Cost: cost, Capacity: cost * meteredCapacity}
	case admitted:
		return baseline.TextbookLimit{Cost: 1, Capacity: uint64(time.Second)}
	default:
		return baseline.TextbookLimit{Cost: uint64(10 * time.Minute), Capacity: uint64(10 * time.Minute)}
	}
}
