//go:build interop

// Package monitoring tries the metrics, the dashboard and the alerts with a real Prometheus.
package monitoring

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/lab/labtest"
)

const (
	alertsFile        = "../../deploy/prometheus/alerts.yaml"
	prometheusAddress = "127.0.0.1:9090"
)

func TestMain(m *testing.M) { labtest.Main(m) }

type prometheus struct {
	client *http.Client
}

// startPrometheus scrapes the daemon and evaluates the alerts several times a second.
func startPrometheus(t *testing.T, daemon *lab.Daemon) prometheus {
	t.Helper()
	alerts, err := filepath.Abs(alertsFile)
	labtest.Check(t, err)
	dir := t.TempDir()
	config := filepath.Join(dir, "prometheus.yaml")
	labtest.Check(t, os.WriteFile(config, fmt.Appendf(nil, `
global: {scrape_interval: 500ms, evaluation_interval: 500ms}
rule_files: [%q]
scrape_configs: [{job_name: meshd, static_configs: [{targets: [%q]}]}]
`, alerts, daemon.MetricsAddress), 0o600))

	var log lab.Buffer
	cmd := exec.CommandContext(t.Context(), "prometheus",
		"--config.file", config, "--storage.tsdb.path", dir, "--web.listen-address", prometheusAddress)
	cmd.Stderr = &log
	labtest.Check(t, daemon.Namespace.Start(cmd))
	t.Cleanup(func() {
		_ = cmd.Wait() // killed with the test's context
		if t.Failed() {
			t.Log(log.String())
		}
	})

	p := prometheus{client(daemon.Namespace)}
	labtest.Eventually(t, "Prometheus to be ready", func() bool {
		_, err := p.query("up")
		return err == nil
	})
	return p
}

func client(n *lab.Namespace) *http.Client {
	return &http.Client{Timeout: labtest.Patience, Transport: &http.Transport{DialContext: n.Dial, DisableKeepAlives: true}}
}

// query returns how many series an expression gives now.
func (p prometheus) query(expression string) (int, error) {
	response, err := p.client.PostForm("http://"+prometheusAddress+"/api/v1/query", url.Values{"query": {expression}})
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	var answer struct {
		Error string
		Data  struct{ Result []json.RawMessage }
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
		return 0, err
	}
	if response.StatusCode != http.StatusOK {
		return 0, fmt.Errorf("%s: %s", expression, answer.Error)
	}
	return len(answer.Data.Result), nil
}
