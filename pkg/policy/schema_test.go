package policy

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

var schema = must(jsonschema.NewCompiler().Compile("../../deploy/meshd.schema.json"))

// sections gives the keys that the code reads at each place in a config.
var sections = map[string][]string{
	"":                            append([]string{"$schema"}, policyKeys...),
	"metrics":                     metricsKeys,
	"cluster":                     clusterKeys,
	"rules":                       ruleKeys,
	"rules.inbound":               inboundKeys,
	"rules.outbound":              outboundKeys,
	"rules.limits":                limitKeys,
	"rules.limits.token_bucket":   tokenBucketKeys,
	"rules.limits.leaky_bucket":   leakyBucketKeys,
	"rules.limits.sliding_window": slidingWindowKeys,
	"rules.limits.prefix":         prefixKeys,
	"rules.limits.only":           onlyKeys,
	"rules.timeouts":              timeoutsKeys,
	"rules.bulkhead":              bulkheadKeys,
	"rules.bulkhead.prefix":       prefixKeys,
	"rules.breaker":               breakerKeys,
	"rules.fallback":              fallbackKeys,
}

// walk visits the schema of each place in a config.
func walk(s *jsonschema.Schema, path string, visit func(path string, s *jsonschema.Schema)) {
	if s.Items2020 != nil {
		s = s.Items2020
	}
	if s.Ref != nil {
		s = s.Ref
	}
	visit(path, s)
	for key, property := range s.Properties {
		walk(property, strings.TrimPrefix(path+"."+key, "."), visit)
	}
}

func TestSchemaHasTheKeysChoicesAndBoundsOfTheCode(t *testing.T) {
	got, want := map[string]string{}, map[string]string{}
	walk(schema, "", func(path string, s *jsonschema.Schema) {
		switch {
		case len(s.Properties) > 0 && s.AdditionalProperties == false:
			got[path] = fmt.Sprint(slices.Sorted(maps.Keys(s.Properties)))
		case s.Enum != nil:
			got[path] = fmt.Sprint(s.Enum.Values)
		case s.Maximum != nil:
			got[path] = s.Maximum.RatString()
		}
	})
	for path, keys := range sections {
		want[path] = fmt.Sprint(slices.Sorted(slices.Values(keys)))
	}
	for path, allowed := range map[string]any{
		"rules.protocol": protocols, "rules.mode": modes,
		"rules.limits.unit": units, "rules.limits.per": pers, "rules.limits.action": actions,
		"rules.limits.mode": modes, "rules.limits.scope": scopes, "rules.limits.max_keys": maxKeys,
		"rules.limits.prefix.v4": 32, "rules.limits.prefix.v6": 128, "rules.limits.sliding_window.buckets": maxBuckets,
		"rules.bulkhead.per": pers, "rules.bulkhead.prefix.v4": 32, "rules.bulkhead.prefix.v6": 128,
		"rules.bulkhead.max_connections": maxSlots, "rules.bulkhead.max_requests": maxSlots,
		"rules.breaker.action": actions, "rules.breaker.minimum_calls": maxCalls, "rules.breaker.success_threshold": maxProbes,
		"rules.fallback.status": mostStatus, "cluster.expected_hosts": maxExpectedHosts,
	} {
		want[path] = fmt.Sprint(allowed)
	}
	equal(t, got, want)
}

func validate(config string) error {
	return schema.Validate(must(jsonschema.UnmarshalJSON(bytes.NewReader(reformat(config, json.Marshal)))))
}

func TestSchemaTellsGoodConfigsFromBad(t *testing.T) {
	if err := validate(wholeConfig); err != nil {
		t.Error(err)
	}
	for _, config := range []string{
		oneLimit(TCP, "token_bucket: {rate: 1/s, brust: 5}"),
		oneLimit(TCP, "token_bucket: {rate: 100}"),
		oneLimit(TCP, "per: source"),
		oneRule("outbound: {to: 'a:1'}, timeouts: {connect: 60}"),
		oneRule("inbound: {port: 70000}"),
		oneRule("inbound: {port: 1}, outbound: {to: 'a:1'}"),
		withFallback(`headers: {A: "b\r\nc"}`),
	} {
		if validate(config) == nil {
			t.Errorf("the schema accepts %s", config)
		}
	}
}

func TestExamplesLoadWithoutWarningsAndFitTheSchema(t *testing.T) {
	examples := map[string]string{}
	for _, path := range must(filepath.Glob("../../examples/*.yaml")) {
		examples[path] = string(must(os.ReadFile(path)))
	}
	for i, block := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(reference(), -1) {
		examples[fmt.Sprintf("example %d of the reference", i+1)] = block[1]
	}
	if len(examples) < 5 {
		t.Fatalf("found only %d examples", len(examples))
	}
	for name, config := range examples {
		if warnings := parsed(t, config).Warnings(); len(warnings) > 0 {
			t.Errorf("%s: %v", name, warnings)
		}
		if err := validate(config); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func reference() string { return string(must(os.ReadFile("../../docs/config.md"))) }

func TestTheReferenceNamesEveryKey(t *testing.T) {
	text := reference()
	for path, keys := range sections {
		for _, key := range keys {
			if !regexp.MustCompile("[`.]" + regexp.QuoteMeta(key) + "[`.:]").MatchString(text) {
				t.Errorf("docs/config.md leaves out %s, of %q", key, path)
			}
		}
	}
}
