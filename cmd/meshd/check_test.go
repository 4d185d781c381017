package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestCheckExplainsWarnsAndRefuses(t *testing.T) {
	for name, c := range map[string]struct {
		config         string
		flags          []string
		status         int
		stdout, stderr string
	}{
		"explains": {
			config: "rules: [{name: web, inbound: {port: 443}, limits: [{token_bucket: {rate: 5/s}}]}]",
			stdout: "a pooled one counts once",
		},
		"warns": {
			config: "rules: [{name: all, inbound: {port: 1-1024}, bulkhead: {max_connections: 5}}]",
			stdout: `Rule "all"`, stderr: `warning: rule "all": covers SSH`,
		},
		"takes flags": {config: "rules: []", flags: []string{"--interfaces=eth7"}, stdout: "0 rules on eth7"},
		"refuses": {
			config: "rules:\n- name: web\n  inbound: {port: 70000}",
			status: exitUsage, stderr: `meshd.yaml:3: rule "web": inbound.port: 70000 is out of range`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "meshd.yaml")
			if err := os.WriteFile(path, []byte(c.config), 0o600); err != nil {
				t.Fatal(err)
			}
			var stdout, stderr strings.Builder
			if status := execute(append([]string{"check", "-c", path}, c.flags...), &stdout, &stderr); status != c.status {
				t.Errorf("exit status %d, want %d", status, c.status)
			}
			for _, stream := range [][2]string{{stdout.String(), c.stdout}, {stderr.String(), c.stderr}} {
				if got, want := stream[0], stream[1]; !strings.Contains(got, want) || want == "" && got != "" {
					t.Errorf("got %q, want %q in it", got, want)
				}
			}
		})
	}
}
