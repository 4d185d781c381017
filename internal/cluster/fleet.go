package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

const (
	maxOpen      = 32  // endpoints that one host publishes
	maxText      = 200 // characters in any text from the server
	hostsPerScan = 500
	queryTimeout = 3 * time.Second
)

// report is what a host publishes for people to read.
type report struct {
	Open []Endpoint `json:"open"`
	More int        `json:"more"`
}

// record is a host as exchange.lua stores it.
type record struct {
	SeenMS int64  `json:"seen"`
	Report string `json:"report"`
	Claims map[string]struct {
		Rate      float64 `json:"rate,string"`
		FleetRate float64 `json:"fleet_rate,string"`
		Demand    float64 `json:"demand"`
		Grant     float64 `json:"grant"`
	} `json:"claims"`
}

// Fleet asks the server about every host. Records that do not read are left out.
func (m *Member) Fleet(ctx context.Context) (Fleet, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	hosts, err := m.server.list(ctx)
	if err != nil {
		return Fleet{}, fmt.Errorf("ask %s for the fleet: %w", m.server.address(), m.server.explain(err))
	}
	return Fleet{Name: m.options.Name, Hosts: hosts}, nil
}

// list reads the hosts a page at a time, so that it does not hold up their exchanges.
func (s *server) list(ctx context.Context) ([]Host, error) {
	now, err := s.client.Time(ctx).Result()
	if err != nil {
		return nil, err
	}
	hosts := make(map[string]Host) // a scan may return one twice
	for cursor, more := uint64(0), true; more && len(hosts) < maxHosts; more = cursor != 0 {
		var page []string
		if page, cursor, err = s.client.HScan(ctx, s.hosts, cursor, "", hostsPerScan).Result(); err != nil {
			return nil, err
		}
		for ; len(page) >= 2; page = page[2:] {
			if host, ok := decodeHost(page[0], page[1], now); ok {
				hosts[page[0]] = host
			}
		}
	}
	sorted := slices.AppendSeq([]Host{}, maps.Values(hosts))
	slices.SortFunc(sorted, func(a, b Host) int { return cmp.Compare(a.ID, b.ID) })
	return sorted, nil
}

func decodeHost(id, text string, now time.Time) (Host, bool) {
	var r record
	if json.Unmarshal([]byte(text), &r) != nil {
		return Host{}, false
	}
	host := Host{ID: printable(id), Age: max(0, now.Sub(time.UnixMilli(r.SeenMS))), Limits: []Share{}}
	host.Open, host.MoreOpen = decodeReport(r.Report)
	for key, claim := range r.Claims {
		index, rest, _ := strings.Cut(key, ":")
		unit, rule, _ := strings.Cut(rest, ":")
		place, err := strconv.Atoi(index)
		if err != nil {
			return Host{}, false
		}
		host.Limits = append(host.Limits, Share{
			Rule: printable(rule), Index: place, Unit: printable(unit),
			Rate: claim.Rate, FleetRate: claim.FleetRate, Demand: claim.Demand,
			Share: min(max(claim.Grant/whole, 0), 1),
		})
	}
	slices.SortFunc(host.Limits, func(a, b Share) int {
		return cmp.Or(cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.Index, b.Index))
	})
	// The numbers that travel as text could be NaN or infinite, which no status can carry.
	_, err := json.Marshal(host.Limits)
	return host, err == nil
}

func encodeReport(open []Endpoint) (string, error) {
	if len(open) == 0 {
		return "", nil
	}
	sorted := slices.SortedFunc(slices.Values(open), func(a, b Endpoint) int {
		return cmp.Or(cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.Address, b.Address))
	})
	shown := min(len(sorted), maxOpen)
	data, err := json.Marshal(report{Open: sorted[:shown], More: len(sorted) - shown})
	if err != nil {
		return "", fmt.Errorf("encode the open endpoints: %w", err)
	}
	return string(data), nil
}

func decodeReport(text string) (open []Endpoint, more int) {
	open = []Endpoint{}
	var r report
	if json.Unmarshal([]byte(text), &r) != nil {
		return open, 0
	}
	for _, e := range r.Open[:min(len(r.Open), maxOpen)] {
		open = append(open, Endpoint{Rule: printable(e.Rule), Address: printable(e.Address)})
	}
	return open, max(r.More, len(r.Open)-len(open))
}

// printable bounds text from the server, and replaces whatever could steer a terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, fmt.Sprintf("%.*s", maxText, text))
}
