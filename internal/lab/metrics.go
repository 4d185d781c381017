package lab

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// Metrics is one scrape: the value of each series, by its name and labels as they were served.
type Metrics map[string]float64

// Metrics scrapes the daemon.
func (d *Daemon) Metrics() (Metrics, error) {
	status, body, err := d.Get("/metrics")
	if err != nil {
		return nil, err
	}
	if status != http.StatusOK {
		return nil, fmt.Errorf("get /metrics: status %d: %s", status, body)
	}
	metrics := Metrics{}
	for line := range strings.Lines(body) {
		space := strings.LastIndexByte(line, ' ')
		if space < 0 || line[0] == '#' {
			continue
		}
		if metrics[line[:space]], err = strconv.ParseFloat(strings.TrimSpace(line[space:]), 64); err != nil {
			return nil, fmt.Errorf("read %q: %w", line, err)
		}
	}
	return metrics, nil
}

// Sum adds up the series of a metric that have all the given labels, each written as name=value.
func (m Metrics) Sum(metric string, labels ...string) float64 {
	var sum float64
	for series, value := range m {
		name, has, _ := strings.Cut(series, "{")
		lacks := func(label string) bool {
			key, want, _ := strings.Cut(label, "=")
			return !strings.Contains(","+has, ","+key+"="+strconv.Quote(want))
		}
		if name == metric && !slices.ContainsFunc(labels, lacks) {
			sum += value
		}
	}
	return sum
}
