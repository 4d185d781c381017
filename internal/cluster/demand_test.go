package cluster

import (
	"math"
	"testing"
	"time"
)

func near(got, want, tolerance float64) bool { return math.Abs(got-want) <= tolerance }

// feed offers a meter steady demand for a while, with a reading every interval.
func feed(m *meter, rate float64, span time.Duration, evenRate float64) {
	start, base := m.at, m.count
	for elapsed := minInterval; elapsed <= span; elapsed += minInterval {
		m.observe(start.Add(elapsed), base+uint64(rate*elapsed.Seconds()), evidence, evenRate)
	}
}

func startedMeter() *meter {
	var m meter
	m.observe(time.Unix(1, 0), 1_000_000, evidence, 1)
	return &m
}

func TestMeterIgnoresWhatWasOfferedBeforeItsFirstReading(t *testing.T) {
	m := startedMeter()
	if m.measured || m.rate() != 0 {
		t.Fatalf("one reading gave a rate of %v", m.rate())
	}
}

func TestMeterFollowsAFastLimitWithinTwoIntervals(t *testing.T) {
	m := startedMeter()
	for _, rate := range []float64{0, 3000, 200, 0} {
		feed(m, rate, 2*minInterval, 200)
		if !near(m.rate(), rate, 10+rate/50) {
			t.Errorf("read %v/s as %v/s", rate, m.rate())
		}
	}
}

func TestMeterAveragesCallsThatAreRarerThanItsReadings(t *testing.T) {
	m := startedMeter()
	feed(m, 0.1, 309*time.Second, 0.1)
	if !near(m.rate(), 0.1, 0.02) {
		t.Errorf("read 0.1/s as %v/s, nine seconds after a call", m.rate())
	}
}

func TestMeterSurvivesACounterThatStartsAgain(t *testing.T) {
	m := startedMeter()
	feed(m, 500, time.Second, 200)
	m.observe(m.at.Add(minInterval), 3, evidence, 200)
	feed(m, 500, minInterval, 200)
	if !near(m.rate(), 500, 5) {
		t.Errorf("read 500/s as %v/s", m.rate())
	}
}

func TestMeterWaitsOutAReadingThatComesTooSoon(t *testing.T) {
	m := startedMeter()
	m.observe(m.at.Add(time.Microsecond), m.count+1, evidence, 200)
	if m.measured {
		t.Errorf("one call in a microsecond was read as %v/s", m.rate())
	}
}
