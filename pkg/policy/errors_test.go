package policy

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

func mistakes(t *testing.T, name, config string) Errors {
	t.Helper()
	p, err := Parse(name, []byte(config))
	found, ok := errors.AsType[Errors](err)
	if !ok || p != nil {
		t.Errorf("no mistake was found in %.200s", config)
	}
	return found
}

// refused checks that each config has one mistake, whose text holds what the config maps to.
func refused(t *testing.T, name string, configs map[string]string) {
	t.Helper()
	for config, want := range configs {
		if found := mistakes(t, name, config); len(found) != 1 || !strings.Contains(found.Error(), want) {
			t.Errorf("%.200s\ngot  %.500v\nwant %s", config, found, want)
		}
	}
}

func TestO7EveryErrorComesAtOnceWithItsLineAndFix(t *testing.T) {
	equal(t, strings.Split(mistakes(t, "meshd.yaml", `rules:
  - name: web
    limits:
      - token_bucket:
          rate: 0/s
          brust: 5
    inbound: {port: 70000}
  - name: suggestions
    outbound: {to: "10.0.0.1:80"}
    timeouts: {connect: 60}
  - inbound: {port: 80}
  - {name: web, inbound: {port: 81}}
wacth: true
`).Error(), "\n"), []string{
		`meshd.yaml:5: rule "web": limits[0].token_bucket.rate: 0/s is out of range; write a rate from 1/24h to 1000000000/s`,
		`meshd.yaml:6: rule "web": limits[0].token_bucket: unknown key brust; did you mean capacity?`,
		`meshd.yaml:7: rule "web": inbound.port: 70000 is out of range; write a port from 1 to 65535`,
		`meshd.yaml:10: rule "suggestions": timeouts.connect: 60 has no unit; write 60s or 60ms`,
		`meshd.yaml:11: rules[2].name: is missing; add name: my-rule`,
		`meshd.yaml:12: rule "web": name: is also the name of the rule on line 2; rename one`,
		`meshd.yaml:13: unknown key wacth; did you mean watch?`,
	})
}

func TestMistakesInTheFile(t *testing.T) {
	bomb := "x-0: &a0 [x, x]\n"
	for i := range 30 {
		bomb += fmt.Sprintf("x-%d: &a%[1]d [*a%[2]d, *a%[2]d, *a%[2]d]\n", i+1, i)
	}
	refused(t, "meshd.yaml", map[string]string{
		"":                            "meshd.yaml: is empty; to guard nothing, write rules: []",
		"# nothing\n":                 "is empty",
		"rules:\n":                    "rules: must be a list",
		"xdp: true":                   "rules: is missing",
		"rule: []":                    "did you mean rules?",
		"- name: r":                   "must be a set of keys",
		"rules: []\nRules: []":        ":2: rules: is given twice",
		"rules: []\n---\nxdp: true":   ":2: a second YAML document",
		"rules:\n\t- name: r":         ":2: not valid YAML",
		"rules: []\n# caf\xe9":        ":2: is not UTF-8",
		"xdp:\u00a0true\nrules: []":   "line 1 holds a no-break space",
		"interfaces: [“[a]”]":         "line 1 holds a curly quote",
		"rules: []\ninterfaces: ‘lo’": "is in curly quotes",
		"```yaml\nrules: []\n```":     ":1: not valid YAML",
		"rules: &a [*a]":              "inside its own anchor",
		"rules: *a":                   "define it with &",
		"rules: []\n<<: 5":            "merges only sets of keys",
		"rules: []\npin_dir: !env X":  ":2: YAML tags",
		"rules: []\npin_dir: pins":    "not an absolute path",
		"rules: []\ninterfaces: a, b": "write a list like",
		"rules: []\ninterfaces: a[":   "not a pattern",
		"rules: []\nxdp:":             "xdp: has no value",
		"rules: []\ncluster: {}":      "set MESHD_CLUSTER_URL",

		bomb: "with its aliases written out",
		strings.Repeat("[", 99) + strings.Repeat("]", 99): "nested too deeply",
		"rules: []\n#" + strings.Repeat(" ", MaxFileSize): "larger than 4 MiB",
		"rules:\n" + strings.Repeat("- {}\n", MaxRules+1): "4097 rules are too many",
	})
	refused(t, "meshd.json", map[string]string{
		"{}":                                     "is empty",
		"{\n\"rules\": [\n{\n\"name\": \"r\"}]}": ":3: rule \"r\": names no traffic",
		"{\n\"rules\": [],\n}":                   ":3: not valid JSON",
		"{\"rules\": [],\n\"rules\": []\n}":      ":2: rules: is given twice",
	})
	refused(t, "meshd.toml", map[string]string{
		"rules = []\npin_dir = /x":                         ":2: not valid TOML",
		"[[rules]]\nname = 'r'\ninbound = {port = 70000}":  `meshd.toml: rule "r": inbound.port: 70000 is out of range`,
		"rules = " + strings.Repeat("[", MaxFileSize-1000): "not valid TOML",
	})
}

func TestMistakesInRules(t *testing.T) {
	in := func(keys string) string { return oneRule("inbound: {port: 80}, " + keys) }
	to := func(target string) string { return oneRule("outbound: {to: '" + target + "'}") }
	out := func(keys string) string { return oneRule("outbound: {to: 'a:1'}, " + keys) }
	refused(t, "meshd.yaml", map[string]string{
		`rules: [{name: "a\e[2J", inbound: {port: 1}}]`:                        `"a\x1b[2J" holds a character that cannot be printed`,
		"rules: [{name: " + strings.Repeat("é", 32) + ", inbound: {port: 1}}]": "64 bytes long",

		oneRule("mode: enforce"):                                "names no traffic",
		oneRule("inbond: {port: 1}"):                            "did you mean inbound?",
		oneRule("inbound: 80"):                                  "write {port: ...}",
		oneRule("inbound: {port:80}"):                           "unknown key port:80; put a space",
		oneRule("inbound: {port: 90-80}"):                       "write 80-90",
		oneRule("inbound: {port: 1, from: []}"):                 "nothing would match",
		oneRule("inbound: {port: 1, address: 0.0.0.0}"):         "write 0.0.0.0/0",
		oneRule("inbound: {port: 1, from: 10.0.0/8}"):           "not an address",
		in("outbound: {to: 'a:1'}"):                             "a rule for each direction",
		in("protocol: htp, timeouts: {idle: 1s}, fallback: {}"): "did you mean http?",

		to("db"):               "has no port",
		to("db:0"):             "no usable port",
		to("10.0.0.256:80"):    "not an address",
		to("2001:db8::7:80"):   "write IPv6 like",
		to("[fe80::1%eth0]:1"): "has a zone",
		to("http://db:80"):     "write only host:port",
		to("*:443"):            "0.0.0.0/0:443",

		in("protocol: udp, timeouts: {idle: 1s}"):           "udp has no calls",
		in("protocol: udp, bulkhead: {max_connections: 1}"): "udp has no calls",
		out("protocol: udp, breaker: {}"):                   "udp has no calls",
		in("timeouts: {connect: 1s}"):                       "only to outbound",
		in("timeouts: {response: 1s}"):                      "only to outbound",
		in("breaker: {}"):                                   "only to outbound",
		in("timeouts: {idle: 25h}"):                         "from 1ms to 24h",
		in("timeouts: {idle: 1M}"):                          "minutes or months",
		in("bulkhead: {per: source}"):                       "bounds nothing",
		in("bulkhead: {max_requests: 5}"):                   "tcp has no requests",
		in("bulkhead: {max_connections: 262145}"):           "from 1 to 262144",
		out("protocol: request-reply, breaker: {}"):         "needs timeouts.response",
		out("breaker: {failure_rate: 0.5}"):                 "write 50% or 0.5%",
		out("breaker: {failure_rate: 101%}"):                "at most 100%",
		out("breaker: {failure_rate: off}"):                 "would never open",
		out("breaker: {slow_rate: 10%}"):                    "add slow_call",
		out("breaker: {max_open_for: 1s}"):                  "write 5s or more",
		out("breaker: {success_threshold: 1001}"):           "from 1 to 1000",
		out("breaker: {failure_statuses: 503}"):             "set protocol: http",
		out("breaker: {}, fallback: {}"):                    "set protocol: http",
		out("protocol: http, fallback: {}"):                 "would never be served",

		in("limits: [" + strings.Repeat("{token_bucket: {rate: 1/s}}, ", 9) + "]"): "9 limits are too many",
	})
}

func TestMistakesInLimits(t *testing.T) {
	const (
		bucket  = "token_bucket: {rate: 1/s}"
		cluster = "cluster: {url: 'redis://host'}\n"
	)
	tcp := func(keys string) string { return oneLimit(TCP, keys) }
	token := func(keys string) string { return tcp("token_bucket: {" + keys + "}") }
	bytes := func(keys string) string { return tcp("unit: bytes, token_bucket: {" + keys + "}") }
	only := func(keys string) string { return oneLimit(HTTP, bucket+", only: {"+keys+"}") }
	refused(t, "meshd.yaml", map[string]string{
		tcp("per: source"):                                       "has no algorithm",
		tcp("tokenBucket: {rate: 1/s}"):                          "did you mean token_bucket?",
		tcp(bucket + ", leaky_bucket: {rate: 1/s, capacity: 1}"): "an entry of its own",

		tcp(bucket + ", unit: requests"):            "or set protocol: http",
		oneLimit(UDP, bucket+", unit: connections"): "count packets or bytes",
		tcp(bucket + ", per: ip"):                   "did you mean source?",
		tcp(bucket + ", prefix: {v4: 24}"):          "needs per: source",
		tcp(bucket + ", max_keys: 5"):               "only one key",

		token("rate: 100"):                   "write 100/s or 100/min",
		token("rate: '1,000/s'"):             "has a comma",
		token("rate: 1/s, capacity: 1,000"):  "a comma ends a value",
		token("rate: -1/s"):                  "out of range",
		token("rate: 1/25h"):                 "out of range",
		token("rate: 1/0s"):                  "no usable period",
		token("rate: 1MB/s"):                 "set unit: bytes",
		token("rate: 1/s, capacity: 1kB"):    "set unit: bytes",
		token("rate: 1/s, capacity: 1.5"):    "write 2",
		token("rate: 1/s, capacity: 0"):      "out of range",
		token("rate: 1/day, capacity: 3651"): "at most 3650",
		token("rate: 10/s, queue: 301"):      "would wait 30.1s, and 30s is the most; raise the rate, or write at most 300",
		bytes("rate: 100/s"):                 "has no size unit",
		bytes("rate: 10Mb/s"):                "write Mbit or MB",
		bytes("rate: 401Gbit/s"):             "to 400Gbit/s",
		bytes("rate: 1MB/s, capacity: 1500"): "write 1500B",

		tcp("leaky_bucket: {rate: 1/s}"):                               "capacity: is missing",
		tcp("leaky_bucket: {rate: 1/min, capacity: 1}"):                "use a token_bucket",
		tcp("sliding_window: {window: 5ms, threshold: 1}"):             "set buckets: 5",
		tcp("sliding_window: {window: 31d, threshold: 1}"):             "to 30d",
		tcp("sliding_window: {window: 1s, threshold: 1, buckets: 61}"): "from 2 to 60",

		tcp("per: source, max_keys: 16M, sliding_window: {window: 1s, threshold: 1, buckets: 12}"): "2048 MiB is the most",

		tcp(bucket + ", only: {path: /a}"):                        "set protocol: http",
		oneLimit(HTTP, bucket+", unit: packets, only: {path: /}"): "set unit: requests",
		only(""):                                   "is empty",
		only("method: GET POST"):                   "not a method",
		only("path: login"):                        "does not begin with /",
		only("path: /api/*"):                       "not a pattern",
		only("path: /a/../b"):                      "plain form",
		only("path: /%6cogin"):                     "plain form",
		only("path: /" + strings.Repeat("a", 127)): "shorten it to 127",

		tcp(bucket + ", scope: cluster"):                                        "needs a server",
		cluster + tcp(bucket+", scope: cluster, per: source"):                   "only a total",
		cluster + tcp("scope: cluster, token_bucket: {rate: 1/s, queue: 1}"):    "cannot share a queue",
		cluster + tcp("scope: cluster, leaky_bucket: {rate: 1/s, capacity: 1}"): "only a token_bucket",
	})
}

func withFallback(keys string) string {
	return oneRule("protocol: http, inbound: {port: 80}, bulkhead: {max_requests: 1}, fallback: {" + keys + "}")
}

func TestH7AFallbackCannotBreakItsFraming(t *testing.T) {
	refused(t, "meshd.yaml", map[string]string{
		withFallback(`headers: {A: "b\r\nSet-Cookie: c"}`):    "headers.A: holds a line break",
		withFallback(`headers: {A: "b\n"}`):                   "holds a line break",
		withFallback(`headers: {A: [b, "\rc"]}`):              "holds a line break",
		withFallback(`headers: {"A\r\nB": c}`):                "not a header's name",
		withFallback(`headers: {content-LENGTH: 5}`):          "is meshd's to set",
		withFallback(`headers: {Transfer-Encoding: chunked}`): "is meshd's to set",
		withFallback(`headers: {A: b, a: c}`):                 "is given twice",
		withFallback(`status: 204, body: x`):                  "cannot have a body",
		withFallback(`status: 101`):                           "from 200 to 599",
		withFallback(`body: {"items": []}`):                   "quote it",
		withFallback("body: " + strings.Repeat("x", 1000)):    "shorten it to 1024",
	})
}

func TestNoErrorRepeatsAPassword(t *testing.T) {
	for _, setting := range []string{
		"cluster: {url: 'http://:hunter2@host'}",
		"cluster: {url: 'redis://:hunter2@host:port'}",
		"cluster: {url: 'redis://:hunter2%zz@host'}",
		"cluster: {url: 'redis://me:12#hunter2@host'}",
		"cluster: {url: 'redis://host?password=hunter2'}",
		"cluster: {url: redis://me:12,hunter2,x@host}",
		"cluster: {url:redis://:hunter2@host}",
		"cluster: redis://:hunter2@host",
		"cluster: {url: [redis://:hunter2@host]}",
		"xdp: redis://:hunter2@host",
		"redis://:hunter2@host: 1",
	} {
		if found := mistakes(t, "meshd.yaml", "rules: []\n"+setting); strings.Contains(found.Error(), "hunter2") {
			t.Errorf("%s gives %v", setting, found)
		}
	}
}

func TestErrorsAreBoundedInNumber(t *testing.T) {
	found := mistakes(t, "meshd.yaml", oneRule("inbound: {port: ["+strings.Repeat("0, ", 2*maxErrors)+"]}"))
	equal(t, len(found), maxErrors+1)
	equal(t, found[maxErrors].Error(), "meshd.yaml: there may be more errors; mend these first")
}
