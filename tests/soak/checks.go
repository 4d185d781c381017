package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/meshd/meshd/internal/lab"
)

// settling bounds each wait after the faults, and a service's longest outage among them. It covers
// TCP's back-off and meshd's keep-alive probes, one after the other.
const settling = time.Minute

// check is one promise, what was measured of it, and each way in which it was broken.
type check struct {
	promise, measured string
	broken            []string
}

func (c *check) require(holds bool, format string, args ...any) {
	if !holds {
		c.broken = append(c.broken, fmt.Sprintf(format, args...))
	}
}

// await examines the site until it finds nothing broken, and keeps the last findings if it never does.
func (c *check) await(ctx context.Context, examine func()) time.Duration {
	began := now()
	for {
		c.broken = nil
		if examine(); len(c.broken) == 0 || now()-began > settling || !sleep(ctx, 200*time.Millisecond) {
			return (now() - began).Round(100 * time.Millisecond)
		}
	}
}

// eachSeries visits the series of some metrics, of both agents.
func (s *site) eachSeries(c *check, visit func(a *agent, series string, value float64), names ...string) {
	for _, a := range s.agents {
		metrics, err := a.Metrics()
		c.require(err == nil, "the %s's agent: %v", a.name, err)
		for series, value := range metrics {
			if name, _, _ := strings.Cut(series, "{"); slices.Contains(names, name) {
				visit(a, series, value)
			}
		}
	}
}

func (s *site) eachLedger(visit func(*service, *ledger)) {
	for _, svc := range s.services {
		svc.books.update(func(l *ledger) { visit(svc, l) })
	}
}

func (s *site) checkBytes() check {
	c, verified := check{promise: "no corrupted byte"}, 0
	s.eachLedger(func(svc *service, l *ledger) {
		verified += l.verified
		c.require(l.corrupted == 0, "%s: %d messages, the first %v", svc.name, l.corrupted, l.firstCorruption)
	})
	for _, a := range s.agents {
		bad, err := badChecksums(a.Namespace)
		c.require(err == nil, "the %s's counters: %v", a.name, err)
		c.require(bad == 0, "the %s discarded %d packets for their checksums", a.name, bad)
	}
	c.measured = fmt.Sprintf("%.0f MB verified", float64(verified)/1e6)
	return c
}

// badChecksums counts the damage that a host's stack hid from the services by discarding it.
func badChecksums(n *lab.Namespace) (count int, err error) {
	var snmp []byte
	err = n.Do(func() (err error) {
		snmp, err = os.ReadFile("/proc/thread-self/net/snmp")
		return err
	})
	column := -1 // each line of names is followed by one of values
	for line := range strings.Lines(string(snmp)) {
		fields := strings.Fields(line)
		if column >= 0 {
			value, parsing := strconv.Atoi(fields[column])
			count, err = count+value, errors.Join(err, parsing)
		}
		column = slices.Index(fields, "InCsumErrors")
	}
	return count, err
}

// awaitRecovery needs the traffic to go on after the faults.
func (s *site) awaitRecovery(ctx context.Context) check {
	c, calm := check{promise: "no stuck breaker"}, now()
	var longest time.Duration
	took := c.await(ctx, func() {
		s.eachLedger(func(svc *service, l *ledger) {
			c.require(l.lastServed > calm, "%s has served nothing since %s", svc.name, l.lastServed)
		})
		s.eachSeries(&c, func(_ *agent, series string, value float64) {
			c.require(value == 0 || strings.Contains(series, `state="closed"`), "%s stays 1", series)
		}, "meshd_breaker_state")
	})
	s.eachLedger(func(svc *service, l *ledger) {
		longest = max(longest, l.longestGap)
		c.require(l.longestGap < settling, "%s served nothing for %s", svc.name, l.longestGap)
	})
	c.measured = fmt.Sprintf("all closed %s after the last fault; the longest outage was %s", took, longest.Round(100*time.Millisecond))
	return c
}

// awaitEmptiness needs the traffic to have stopped.
func (s *site) awaitEmptiness(ctx context.Context) check {
	c := check{promise: "no leaked slot"}
	took := c.await(ctx, func() {
		s.eachSeries(&c, func(a *agent, series string, value float64) {
			c.require(value == 0, "the %s's %s stays %v", a.name, series, value)
		}, "meshd_bulkhead_slots", "meshd_queue_depth", "meshd_held_bytes")
		for _, a := range s.agents {
			for _, table := range []string{"meshd_conns", "meshd_slots", "meshd_tickets"} {
				count, err := a.entries(table)
				c.require(err == nil, "the %s's %s: %v", a.name, table, err)
				c.require(count == 0, "the %s's %s keeps %d entries", a.name, table, count)
			}
		}
	})
	c.measured = fmt.Sprintf("bulkheads, queues and connection tables were empty %s after the last call", took)
	return c
}

func (s *site) checkLimits() check {
	c, peak := check{promise: "no limit exceeded"}, 0.0
	s.eachLedger(func(svc *service, l *ledger) {
		l.meter.closeCell()
		peak = max(peak, l.meter.peak)
		c.require(l.meter.peak <= 1, "%s admitted %s", svc.name, l.meter.peakWas)
		most, at := l.connections.peak()
		c.require(svc.maxConnections == 0 || most <= svc.maxConnections, "%s had %d connections at %s", svc.name, most, at)
		most, at = l.requests.peak()
		c.require(svc.maxRequests == 0 || most <= svc.maxRequests, "%s had %d requests at %s", svc.name, most, at)
	})
	c.measured = fmt.Sprintf("at most %.1f%% of an allowance was used, over any span", 100*peak)
	return c
}

func (s *site) checkUsage() check {
	c := check{promise: "flat memory and descriptors"}
	var lines []string
	for _, a := range s.agents {
		var figures []string
		for i, r := range resources {
			early, late := a.floors(i)
			figures = append(figures, fmt.Sprintf("%.3g to %.3g %s", early, late, r.name))
			c.require(late <= early+r.slack, "the %s's agent went from %s", a.name, figures[i])
		}
		lines = append(lines, a.name+": "+strings.Join(figures, ", "))
	}
	c.measured = strings.Join(lines, "\n")
	return c
}

// checkCoverage keeps a run from passing because nothing was ever refused.
func (s *site) checkCoverage() check {
	c, openings := check{promise: "every guard was put to work"}, 0
	for _, a := range s.agents {
		metrics, err := a.Metrics()
		c.require(err == nil, "the %s's agent: %v", a.name, err)
		for _, svc := range a.services {
			rule := "rule=" + svc.name
			algorithm, _, _ := strings.Cut(svc.limit.config, ":")
			limited := metrics.Sum("meshd_refused_total", rule, "reason="+algorithm) + metrics.Sum("meshd_queued_total", rule)
			c.require(limited > 0, "%s: the limit never refused or delayed anything", svc.name)
			c.require(svc.maxConnections+svc.maxRequests == 0 || metrics.Sum("meshd_refused_total", rule, "reason=bulkhead") > 0,
				"%s: the bulkhead never refused anything", svc.name)
			opened := len(a.logLines(rule+" ", "to=open"))
			c.require(!svc.breaker || opened > 0, "%s: the breaker never opened", svc.name)
			openings += opened
		}
	}
	c.measured = fmt.Sprintf("breakers opened %d times", openings)
	return c
}

func (s *site) stopAgents() check {
	c := check{promise: "no error from an agent", measured: "in its log, or when it stopped"}
	for _, a := range s.agents {
		err := a.Stop(syscall.SIGTERM)
		c.require(err == nil, "the %s's agent: %v", a.name, err)
	}
	err := s.complaints()
	c.require(err == nil, "%v", err)
	return c
}

// complaints returns the agents' errors, and whatever else they printed that is not a log line.
func (s *site) complaints() error {
	var errs []error
	for _, a := range s.agents {
		for _, line := range a.logLines() {
			if strings.Contains(line, "level=ERROR") || !strings.HasPrefix(line, "time=") {
				errs = append(errs, errors.New(a.name+": "+line))
			}
		}
	}
	return errors.Join(errs...)
}

// logLines returns the lines of the agent's log that hold all the words.
func (a *agent) logLines(words ...string) []string {
	return slices.DeleteFunc(strings.Split(strings.TrimSpace(a.Log()), "\n"), func(line string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(line, word) })
	})
}
