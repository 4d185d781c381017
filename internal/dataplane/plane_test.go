package dataplane_test

import (
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/meshd/meshd/gen"
	"github.com/meshd/meshd/internal/dataplane"
	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/lab/labtest"
	"github.com/meshd/meshd/pkg/loader"
	"github.com/meshd/meshd/pkg/policy"
)

// TestMain fixes the seed and the number of each property's checks, which flags override.
func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "20")); err != nil {
		panic(err)
	}
	labtest.Main(m)
}

// epoch is where the clock starts. A cell of every window in these tests begins there.
const epoch = 1200 * time.Hour

var (
	own  = []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24"), netip.MustParsePrefix("2001:db8:e::/48")}
	host = dataplane.Host{Own: own}

	manual = dataplane.Options{ManualClock: true}
)

// plane is the real programs in the real kernel, attached to nothing.
type plane struct {
	*dataplane.Plane
	loader   *loader.Loader
	pins     string
	programs gen.MeshdPrograms
}

func (p *plane) open(options dataplane.Options) (err error) {
	if p.pins == "" {
		if p.pins, err = lab.BPFDir(); err != nil {
			return err
		}
	}
	if p.loader, err = loader.Open(p.pins); err == nil {
		p.Plane = dataplane.Open(p.loader, options)
	}
	return err
}

func (p *plane) put(h dataplane.Host, rules ...string) error {
	parsed, err := parseRules(rules...)
	if err == nil {
		err = p.Apply(parsed, h)
	}
	p.programs = p.Programs()
	return err
}

// roomy needs every table, and more of each than most tests, since to grow one is to verify the
// programs again. That takes seconds under emulation.
func roomy() []string {
	rules := []string{
		"{name: cells, protocol: udp, inbound: {port: 1}, limits: [{per: source, max_keys: 100000, sliding_window: {window: 1min, threshold: 100000, buckets: 20}}]}",
		"{name: keys, protocol: udp, inbound: {port: 2}, limits: [{per: source, max_keys: 200000, leaky_bucket: {rate: 1/s, capacity: 1}}]}",
		"{name: slots, protocol: http, inbound: {port: 3}, bulkhead: {per: source, max_requests: 1}}",
		`{name: verdicts, outbound: {to: "192.0.2.1:4"}, breaker: {open_for: 1s}}`,
	}
	for port := 5; port < 10; port++ {
		limits := slices.Repeat([]string{"{token_bucket: {rate: 1/s}}"}, policy.MaxLimitsPerRule)
		rules = append(rules, fmt.Sprintf("{name: limits-%d, inbound: {port: %[1]d}, limits: [%s]}", port, strings.Join(limits, ", ")))
	}
	return rules
}

var sharedPlane = sync.OnceValues(func() (*plane, error) {
	p := new(plane)
	if err := p.open(manual); err != nil {
		return nil, err
	}
	return p, p.put(host, roomy()...)
})

// parseRules reads rules, each a YAML mapping.
func parseRules(rules ...string) ([]policy.Rule, error) {
	const config = `{cluster: {url: "redis://localhost", name: test}, rules: [%s]}`
	parsed, err := policy.Parse("test.yaml", fmt.Appendf(nil, config, strings.Join(rules, ",\n")))
	if err != nil {
		return nil, err
	}
	return parsed.Rules, nil
}

// rig is a plane in the hands of one test, or of one check of a property.
type rig struct {
	*plane
	t rapid.TB
}

func newRig(t rapid.TB) rig {
	t.Helper()
	p, err := sharedPlane()
	r := rig{p, t}
	r.check(err)
	r.at(0)
	return r
}

func (r rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// at sets the clock, from the epoch.
func (r rig) at(d time.Duration) { r.SetClock(epoch + d) }

func (r rig) apply(rules ...string) {
	r.t.Helper()
	r.check(r.put(host, rules...))
}

func (r rig) totals() dataplane.Stats {
	r.t.Helper()
	stats, err := r.Stats()
	r.check(err)
	return stats
}

func expect[T comparable](t rapid.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

// scaled picks a smaller load for an emulated machine.
func scaled(full, short int) int {
	if testing.Short() {
		return short
	}
	return full
}
