package policy

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// spellings checks that each of some texts, parted by |, is read as its value.
func spellings[T comparable](t *testing.T, parse parser[T], values map[string]T) {
	t.Helper()
	for texts, want := range values {
		for text := range strings.SplitSeq(texts, "|") {
			if got, err := parse(text); err != nil || got != want {
				t.Errorf("%q is read as %v (error: %v), want %v", text, got, err, want)
			}
		}
	}
}

func TestSpellingsOfRates(t *testing.T) {
	spellings(t, rateOf(Requests), map[string]Rate{
		"100/s|100/sec|100 / Second|100/S|100 per second|100rps|100r/s|100 req/s|1e2/s|100.0/1s": {100, time.Second},
		"5/min|5/m|5/minute|5/60s|5 requests per minute":                                         {5, time.Minute},
		"1500/h|1.5k/hr|1_500/hour|1.5k req/h":                                                   {1500, time.Hour},
		"20/10s|20 per 10 seconds":                                                               {20, 10 * time.Second},
		"1/24h|1/day|1/d":                                                                        {1, day},
		"1G/s":                                                                                   {1e9, time.Second},
	})
	spellings(t, rateOf(Bytes), map[string]Rate{
		"80Mbit/s|80 mbit/s|80Mbps|10MB/s|10MBps|10000kB/s|10000KB/sec|10000000 bytes/s": {10e6, time.Second},
		"1MiB/s|1024KiB/s": {1 << 20, time.Second},
		"1B/h":             {1, time.Hour},
		"400Gbit/s":        {50e9, time.Second},
	})
}

func TestSpellingsOfQuantities(t *testing.T) {
	spellings(t, parseDuration, map[string]time.Duration{
		"1.5s|1500ms|1.5 s|1.5S|1s500ms|1.5 seconds": 1500 * time.Millisecond,
		"90s|1m30s|1min 30sec|1.5 minutes":           90 * time.Second,
		"48h|2d|2 days":                              2 * day,
	})
	spellings(t, parseShare, map[string]float64{"50%|50 %|50.0%": 0.5, "100%": 1})
	spellings(t, amount(Bytes, 0, maxCapacity), map[string]uint64{"1MB|1 mb|1000kB|8Mbit": 1e6, "1.5KiB|1536B": 1536, "0|0B": 0})
	spellings(t, amount(Packets, 0, maxCapacity), map[string]uint64{"1100|1_100|1.1k|1.1e3|1100.0|+1100|01100": 1100})
	spellings(t, parseBool, map[string]bool{"true|True|yes|ON|1": true, "false|no|off|0": false})
	spellings(t, parseStatuses, map[string]StatusRange{"500-599|500 - 599|5xx|5XX": {500, 599}})
	spellings(t, oneOf(protocols), map[string]Protocol{"TCP|Tcp": TCP, "request_reply|Request-Reply": RequestReply})
}

func TestB9SpellingsOfTargets(t *testing.T) {
	spellings(t, func(text string) (string, error) {
		target, err := parseTarget(text)
		return fmt.Sprint(target), err
	}, map[string]string{
		"10.0.0.5:80|10.0.0.5/32:80|[::ffff:10.0.0.5]:80":               "10.0.0.5:80",
		"10.0.0.0/24:80|10.0.0.9/24:80|[::ffff:10.0.0.0/120]:80":        "10.0.0.0/24:80",
		"[2001:db8::/64]:80|[2001:DB8::]/64:80|[2001:db8:0:0::1/64]:80": "[2001:db8::/64]:80",
		"db.internal:5432|DB.Internal:5432":                             "db.internal:5432",
		"my_db-1.:1":                                                    "my_db-1.:1",
	})
}

func TestQuotingCaseAndListsOfOneMakeNoDifference(t *testing.T) {
	equal(t,
		parsed(t, `{Metrics: {listen: OFF}, RULES: [{"name": " r ", Protocol: UDP, inbound: {port: "53", from: 10.0.0.1, except: },
			limits: {token_bucket: {rate: "5/s ", capacity: '7'}}}]}`),
		parsed(t, `{metrics: {listen: ""}, rules: [{name: r, protocol: udp, inbound: {port: [53], from: [10.0.0.1/32]},
			limits: [{token_bucket: {rate: 5/s, capacity: 7}}]}]}`))
}

func TestValuesAtTheirBoundsAreAccepted(t *testing.T) {
	for _, keys := range []string{
		"leaky_bucket: {rate: 2/min, capacity: 1}",
		"token_bucket: {rate: 7/3s, queue: 70}",
		"token_bucket: {rate: 1/day, capacity: 3650}",
		"per: source, max_keys: 16777216, sliding_window: {window: 30d, threshold: 274877906944}",
		"sliding_window: {window: 60ms, threshold: 1, buckets: 60}",
	} {
		equal(t, len(parsed(t, oneLimit(TCP, keys)).Rules[0].Limits), 1)
	}
	equal(t, len(parsed(t, string(manyRules(MaxRules))).Rules), MaxRules)
}
