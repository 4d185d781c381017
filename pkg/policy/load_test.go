package policy

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/pelletier/go-toml/v2"
	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
)

// must panics on an error, which fails the test.
func must[T any](result T, err error) T {
	if err != nil {
		panic(err)
	}
	return result
}

func parsed(t *testing.T, config string) *Policy {
	t.Helper()
	p, err := Parse("meshd.yaml", []byte(config))
	if err != nil {
		t.Fatalf("%v\nin %s", err, config)
	}
	return p
}

// oneRule makes a config of a rule named r with the keys given.
func oneRule(keys string) string { return "rules: [{name: r, " + keys + "}]" }

func oneLimit(protocol Protocol, keys string) string {
	return oneRule(fmt.Sprintf("protocol: %s, inbound: {port: 80}, limits: [{%s}]", protocol, keys))
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %s\nwant %s", must(json.Marshal(got)), must(json.Marshal(want)))
	}
}

func written(t *testing.T, config string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "meshd.yaml")
	if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func flagsOf(t *testing.T, args ...string) *pflag.FlagSet {
	t.Helper()
	flags := pflag.NewFlagSet("meshd", pflag.ContinueOnError)
	AddFlags(flags)
	if err := flags.Parse(args); err != nil {
		t.Fatal(err)
	}
	return flags
}

func prefixes(texts ...string) []netip.Prefix {
	var all []netip.Prefix
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

var wholeConfig = string(must(os.ReadFile("testdata/whole.yaml")))

// reformat writes a YAML config in another format.
func reformat(config string, marshal func(any) ([]byte, error)) []byte {
	var document map[string]any
	return must(marshal(must(&document, yaml.Unmarshal([]byte(config), &document))))
}

func TestEveryKeyIsRead(t *testing.T) {
	total := Key{PerTotal, 32, 64}
	equal(t, parsed(t, wholeConfig), &Policy{
		Interfaces: []string{"eth0", "lo", "veth*"}, XDP: true, Watch: true,
		PinDir: "/sys/fs/bpf/other", ControlSocket: "/run/other.sock", MetricsListen: ":9000",
		Cluster: &Cluster{URL: "rediss://:hunter2@redis.internal:6379/1", Name: "prod", ExpectedHosts: 3},
		Rules: []Rule{{
			Name: "dns", Protocol: UDP, Mode: Enforce,
			Inbound: &Inbound{
				Ports:     []PortRange{{53, 53}, {5300, 5399}},
				Addresses: prefixes("192.0.2.1/32"), From: prefixes("10.0.0.0/8"), Except: prefixes("10.0.0.0/24"),
			},
			Limits: []Limit{{
				Unit: Packets, Key: Key{PerConnection, 32, 64}, Action: Reject, Mode: Enforce, Scope: ScopeHost, MaxKeys: 1000,
				TokenBucket: &TokenBucket{Rate: Rate{100, time.Second}, Capacity: 200, Queue: 10},
			}, {
				Unit: Bytes, Key: total, Action: Drop, Mode: Enforce, Scope: ScopeCluster,
				TokenBucket: &TokenBucket{Rate: Rate{10e6, time.Second}, Capacity: 1e6},
			}},
		}, {
			Name: "shop", Protocol: HTTP, Mode: Enforce, Inbound: &Inbound{Ports: []PortRange{{8080, 8080}}},
			Limits: []Limit{{
				Unit: Requests, Key: Key{PerSource, 24, 56}, Only: Only{"POST", "/login"}, Action: Reject, Mode: Enforce, Scope: ScopeHost,
				SlidingWindow: &SlidingWindow{Window: time.Minute, Threshold: 5, Buckets: 12},
			}, {
				Unit: Requests, Key: total, Action: Reject, Mode: Shadow, Scope: ScopeHost,
				TokenBucket: &TokenBucket{Rate: Rate{2000, time.Second}, Capacity: 2000},
			}},
		}, {
			Name: "suggestions", Protocol: HTTP, Mode: Enforce,
			Outbound: &Outbound{To: []Target{
				{Prefix: netip.MustParsePrefix("10.0.1.0/28"), Port: 8080}, {Prefix: netip.MustParsePrefix("2001:db8::7/128"), Port: 8080},
			}},
			Timeouts: Timeouts{Connect: 3 * time.Second, Response: 2 * time.Second, Idle: time.Minute},
			Breaker: &Breaker{
				FailureRate: 0.25, ConsecutiveFailures: 7, FailureCount: 30, SlowCall: time.Second, SlowRate: 0.8, MinimumCalls: 10,
				Window: 20 * time.Second, OpenFor: 2 * time.Second, MaxOpenFor: 30 * time.Second, SuccessThreshold: 3,
				Action: Drop, FailureStatuses: []StatusRange{{429, 429}, {502, 504}},
			},
			Fallback: &Fallback{200, []Header{{"Content-Type", "application/json"}, {"X-ID", "a"}, {"X-ID", "b"}}, `{"items":[]}`},
		}, {
			Name: "orders-db", Protocol: RequestReply, Mode: Shadow, Outbound: &Outbound{To: []Target{{Host: "db.internal", Port: 5432}}},
			Limits: []Limit{{
				Unit: Requests, Key: total, Action: Reject, Mode: Shadow, Scope: ScopeHost,
				LeakyBucket: &LeakyBucket{Rate: Rate{500, 10 * time.Second}, Capacity: 100},
			}},
			Bulkhead: &Bulkhead{MaxConnections: 20, MaxRequests: 10, Key: Key{PerDestination, 32, 64}},
			Timeouts: Timeouts{Connect: time.Second},
		}},
	})
}

func TestDefaults(t *testing.T) {
	equal(t, parsed(t, "rules: []"),
		&Policy{PinDir: DefaultPinDir, ControlSocket: DefaultControlSocket, MetricsListen: "127.0.0.1:9464", Rules: []Rule{}})

	r := parsed(t, oneRule("inbound: {port: 80}, limits: [{token_bucket: {rate: 1/min}}]")).Rules[0]
	equal(t, r.Protocol, TCP)
	equal(t, r.Limits[0].Unit, Connections)
	equal(t, r.Limits[0].TokenBucket.Capacity, 1)

	breaker := func(keys string) Breaker {
		return *parsed(t, oneRule("protocol: http, outbound: {to: 'a:1'}, timeouts: {response: 1s}, breaker: {"+keys+"}")).Rules[0].Breaker
	}
	want := Breaker{
		FailureRate: 0.5, ConsecutiveFailures: 5, SlowRate: 0.5, MinimumCalls: 20, Window: 10 * time.Second,
		OpenFor: 5 * time.Second, MaxOpenFor: 5 * time.Second, SuccessThreshold: 1, Action: Reject, FailureStatuses: []StatusRange{{500, 599}},
	}
	equal(t, breaker(""), want)
	want.FailureRate, want.ConsecutiveFailures, want.FailureCount = 0, 0, 9
	equal(t, breaker("failure_count: 9"), want)
}

func TestFormatsAndEncodingsLoadAlike(t *testing.T) {
	indented := func(v any) ([]byte, error) { return json.MarshalIndent(v, "", "\t") }
	for name, data := range map[string][]byte{
		"meshd.yml":  []byte("---\n" + wholeConfig + "---\n"),
		"meshd.JSON": reformat(wholeConfig, indented),
		"meshd.toml": reformat(wholeConfig, toml.Marshal),
	} {
		for how, saved := range map[string][]byte{
			"plain":  data,
			"CRLF":   []byte(strings.ReplaceAll(string(data), "\n", "\r\n")),
			"BOM":    append([]byte("\ufeff"), data...),
			"UTF-16": must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(data)),
		} {
			t.Run(name+"/"+how, func(t *testing.T) { equal(t, must(Parse(name, saved)), parsed(t, wholeConfig)) })
		}
	}
}

func TestAnchorsAndMergeKeys(t *testing.T) {
	equal(t, parsed(t, `
x-first: &first {protocol: http, timeouts: {idle: 1s}}
x-second: &second {protocol: udp, mode: shadow, inbound: {port: 1}}
rules:
  - <<: [*first, *second]
    name: r
    Inbound: {port: 2}
`), parsed(t, oneRule("protocol: http, mode: shadow, inbound: {port: 2}, timeouts: {idle: 1s}")))
}

func TestO6RuleNamesKeepTheirCaseAndDots(t *testing.T) {
	var names []string
	for _, r := range parsed(t, `rules:
  - {name: api.v1, inbound: {port: 1}}
  - {name: API, inbound: {port: 2}}
  - {name: api, inbound: {port: 3}}`).Rules {
		names = append(names, r.Name)
	}
	equal(t, names, []string{"api.v1", "API", "api"})
}

func TestFlagsOverrideVariablesWhichOverrideTheFile(t *testing.T) {
	t.Setenv("MESHD_INTERFACES", "eth1, eth2")
	t.Setenv("MESHD_PIN_DIR", "/variable")
	t.Setenv("MESHD_XDP", "true")
	t.Setenv("MESHD_METRICS_LISTEN", "")
	t.Setenv("MESHD_CONTROL_SOCKET", "")
	t.Setenv("MESHD_CLUSTER_EXPECTED_HOSTS", "8")
	path := written(t, wholeConfig)

	want := parsed(t, wholeConfig)
	want.Interfaces, want.PinDir, want.MetricsListen, want.Cluster.ExpectedHosts = []string{"eth1", "eth2"}, "/variable", "", 8
	equal(t, must(Load(path, nil)), want)

	want.Interfaces, want.PinDir, want.XDP = []string{"a", "b*"}, "/flag", false
	equal(t, must(Load(path, flagsOf(t, "--interfaces=a,b*", "--pin-dir=/flag", "--xdp=false"))), want)
}

func TestClusterURLMayComeFromTheEnvironmentAlone(t *testing.T) {
	t.Setenv("MESHD_CLUSTER_URL", "redis://:pw@host")
	rules := oneLimit(TCP, "scope: cluster, token_bucket: {rate: 1/s}")
	equal(t, must(Load(written(t, rules), nil)).Cluster, &Cluster{"redis://:pw@host", "default", 1})
	equal(t, must(Load(written(t, "cluster: {name: prod}\n"+rules), nil)).Cluster, &Cluster{"redis://:pw@host", "prod", 1})
}

func TestABadOverrideIsNamedAsTheSource(t *testing.T) {
	t.Setenv("MESHD_XDP", "maybe")
	_, err := Load(written(t, "rules: []"), flagsOf(t, "--metrics-listen=9464"))
	equal(t, fmt.Sprint(err), "MESHD_XDP: maybe is neither true nor false; write one of those\n"+
		"--metrics-listen: 9464 is not host:port; write it like 127.0.0.1:9464, or off")
}

func TestAnUnreadableFileIsABadConfig(t *testing.T) {
	for _, path := range []string{filepath.Join(t.TempDir(), "missing.yaml"), t.TempDir(), "/dev/zero"} {
		_, err := Load(path, nil)
		if _, bad := errors.AsType[Errors](err); !bad || !strings.HasPrefix(err.Error(), path+": ") {
			t.Errorf("%s: got %v", path, err)
		}
	}
}

func TestLocateWorksOnABadFile(t *testing.T) {
	locate := func(path string, flags *pflag.FlagSet) [2]string {
		pinDir, socket := Locate(path, flags)
		return [2]string{pinDir, socket}
	}
	invalid := written(t, "pin_dir: /pins\ncontrol_socket: /sock\nrules: [{brust: 5}]")
	equal(t, locate(invalid, nil), [2]string{"/pins", "/sock"})
	equal(t, locate(invalid+".missing", nil), [2]string{DefaultPinDir, DefaultControlSocket})
	t.Setenv("MESHD_PIN_DIR", "/variable")
	equal(t, locate(written(t, "rules: ["), flagsOf(t, "--control-socket=here.sock")), [2]string{"/variable", "here.sock"})
}

// manyRules shares one port and alternates modes, which is the most work for the checks across rules.
func manyRules(n int) []byte {
	config := []byte("rules:\n")
	for i := range n {
		config = fmt.Appendf(config, `  - name: rule-%d
    mode: %s
    inbound: {port: 443, address: 10.1.%d.%d}
    limits:
      - {per: source, token_bucket: {rate: 100/s, capacity: 200}}
`, i, modes[i%2], i/256, i%256)
	}
	return config
}

func BenchmarkParse(b *testing.B) {
	for _, n := range []int{10, 1000, MaxRules} {
		data := manyRules(n)
		b.Run(fmt.Sprintf("%d rules", n), func(b *testing.B) {
			for b.Loop() {
				must(Parse("meshd.yaml", data))
			}
		})
		b.Run(fmt.Sprintf("%d rules and warnings", n), func(b *testing.B) {
			for b.Loop() {
				must(Parse("meshd.yaml", data)).Warnings()
			}
		})
	}
}
