package policy

import (
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/pelletier/go-toml/v2"
)

// FuzzParse holds that any file gives either errors or a policy that the data plane can take, and
// that nothing said about it can act on a terminal.
func FuzzParse(f *testing.F) {
	names := []string{"meshd.yaml", "meshd.json", "meshd.toml"}
	for _, config := range []string{
		wholeConfig,
		oneLimit(TCP, "unit: bytes, leaky_bucket: {rate: 1.5Mbps, capacity: 2KiB}"),
		withFallback("status: 200, headers: {A: b}, body: c"),
		"x-a: &a {inbound: {port: 1-2, except: '::/1'}}\nrules: [{<<: *a, name: a}, {<<: [*a], name: b, mode: shadow}]",
	} {
		f.Add(uint8(0), []byte(config))
		f.Add(uint8(1), reformat(config, json.Marshal))
		f.Add(uint8(2), reformat(config, toml.Marshal))
	}
	f.Fuzz(func(t *testing.T, format uint8, data []byte) {
		var said []string
		p, err := Parse(names[int(format)%len(names)], data)
		if found, bad := errors.AsType[Errors](err); bad {
			for _, e := range found {
				said = append(said, e.Error())
			}
		} else if err == nil {
			for i := range p.Rules {
				checkRule(t, &p.Rules[i])
			}
			said = explanation(p)
			for _, warning := range p.Warnings() {
				said = append(said, warning.String())
			}
		}
		if len(said) == 0 || strings.ContainsFunc(strings.Join(said, ""), unprintable) {
			t.Errorf("said %q (error: %v)", said, err)
		}
	})
}

func checkRule(t *testing.T, r *Rule) {
	t.Helper()
	if r.Name == "" || r.Protocol == "" || r.Mode == "" || (r.Inbound == nil) == (r.Outbound == nil) {
		t.Errorf("incomplete rule %+v", r)
	}
	for _, l := range r.Limits {
		var sound bool
		switch token, leaky, window := l.TokenBucket, l.LeakyBucket, l.SlidingWindow; {
		case token != nil:
			sound = leaky == nil && window == nil && token.Capacity > 0 && drainsInTime(token.Queue, token.Rate)
		case leaky != nil:
			sound = window == nil && leaky.Capacity > 0 && drainsInTime(leaky.Capacity, leaky.Rate)
		case window != nil:
			sound = window.Threshold > 0 && window.Window/time.Duration(window.Buckets) >= shortestCell
		}
		if !sound || l.Unit == "" || l.Key.Per == "" || l.Action == "" || l.Mode == "" || l.Scope == "" {
			t.Errorf("unsound limit %s", must(json.Marshal(l)))
		}
	}
	head, body := r.Answer(http.StatusServiceUnavailable, "bulkhead", time.Second)
	checkAnswer(t, head, body)
}

func drainsInTime(queue uint64, rate Rate) bool {
	return rate.PerSecond() > 0 && float64(queue)/rate.PerSecond() < (MaxQueueWait+time.Millisecond).Seconds()
}
