package metrics

import (
	"strings"
	"time"

	dto "github.com/prometheus/client_model/go"

	"github.com/meshd/meshd/internal/dataplane"
)

// exposedBounds picks the histogram cells whose bounds are exposed: powers of two in nanoseconds,
// every one from 4 ms to 9 s, where timeouts are set, and every other one outside that.
var exposedBounds = [...]int{5, 9, 13, 17, 19, 21, 23, 25, 27, 29, 31, 33, 35, 37, 39, 43}

// scrape builds metric families directly. A prometheus.Registry would hash, check and sort every
// sample, which with thousands of rules costs several times more than all the rest.
type scrape struct {
	families []*dto.MetricFamily
	bySeries map[*series]*dto.MetricFamily
	pairs    map[[2]string]*dto.LabelPair
}

func newScrape() *scrape {
	return &scrape{bySeries: map[*series]*dto.MetricFamily{}, pairs: map[[2]string]*dto.LabelPair{}}
}

// count adds a sample that is a whole number.
func (s *scrape) count(of *series, n uint64, labels ...string) { s.add(of, float64(n), labels...) }

// flag adds a sample of 1 or 0.
func (s *scrape) flag(of *series, set bool, labels ...string) {
	if set {
		s.add(of, 1, labels...)
	} else {
		s.add(of, 0, labels...)
	}
}

func (s *scrape) add(of *series, value float64, labels ...string) {
	metric := s.newMetric(of, labels)
	if of.kind == dto.MetricType_COUNTER {
		metric.Counter = &dto.Counter{Value: &value}
	} else {
		metric.Gauge = &dto.Gauge{Value: &value}
	}
}

func (s *scrape) histogram(of *series, h *dataplane.Histogram, labels ...string) {
	var cumulative [len(h.Counts)]uint64
	var total uint64
	for i, n := range h.Counts {
		total += n
		cumulative[i] = total
	}
	buckets := make([]*dto.Bucket, len(exposedBounds))
	for i, cell := range exposedBounds {
		buckets[i] = &dto.Bucket{
			UpperBound:      new(float64(dataplane.DurationBound(cell)) / float64(time.Second)),
			CumulativeCount: &cumulative[cell],
		}
	}
	s.newMetric(of, labels).Histogram = &dto.Histogram{SampleCount: &total, SampleSum: new(h.Sum.Seconds()), Bucket: buckets}
}

func (s *scrape) newMetric(of *series, values []string) *dto.Metric {
	family := s.bySeries[of]
	if family == nil {
		family = &dto.MetricFamily{Name: &of.name, Help: &of.help, Type: &of.kind}
		s.bySeries[of] = family
		s.families = append(s.families, family)
	}
	metric := &dto.Metric{Label: make([]*dto.LabelPair, len(of.labels))}
	for i := range of.labels {
		key := [2]string{of.labels[i], values[i]}
		pair := s.pairs[key]
		if pair == nil {
			// An interface's name may be any bytes, and one bad label would fail the whole scrape.
			pair = &dto.LabelPair{Name: &of.labels[i], Value: new(strings.ToValidUTF8(values[i], "\uFFFD"))}
			s.pairs[key] = pair
		}
		metric.Label[i] = pair
	}
	family.Metric = append(family.Metric, metric)
	return metric
}
