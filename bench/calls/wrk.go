package calls

import (
	"cmp"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/meshd/meshd/bench/sheet"
)

var wrkRate = regexp.MustCompile(`Requests/sec:\s+([\d.]+)`)

// measureWrk checks the CPU figure with a client that is not ours. Its rounds last a second, so it is
// the less exact of the two.
func measureWrk(r *rig) error {
	if err := sheet.Need("wrk", "wrk"); err != nil {
		return err
	}
	w, err := r.startWebsite()
	if err != nil {
		return err
	}
	if err := pin(w.pid, r.clientCPU); err != nil {
		return err
	}
	runs := make([]func() (time.Duration, error), len(w.routes))
	for i, via := range w.routes {
		runs[i] = func() (time.Duration, error) { return r.wrk(via) }
	}
	times, err := sheet.Interleave(r.ctx, sheet.Pick(r.sheet, 3, 1), runs...)
	if err != nil {
		return err
	}
	r.sheet.Table(httpTable).Add(added("CPU, under wrk", w.routes, times))

	metrics, err := r.daemon.Metrics()
	counted, least := metrics.Sum("meshd_calls_total", "outcome=success"), 0.0
	for _, each := range times[guarded] {
		least += 0.99 / each.Seconds()
	}
	if err == nil && counted < least {
		err = fmt.Errorf("meshd counted %.0f of wrk's %.0f calls", counted, least)
	}
	return err
}

// wrk loads a route from the client's CPU for a second, and returns the time that passes for each request.
func (r *rig) wrk(via route) (time.Duration, error) {
	report, err := r.Client.Run(exec.CommandContext(r.ctx, "taskset", "--cpu-list", strconv.Itoa(r.clientCPU),
		"wrk", "--threads", "1", "--connections", strconv.Itoa(poolSize), "--duration", "1s", "http://"+via.address.String()))
	match := wrkRate.FindStringSubmatch(report)
	if err != nil || match == nil || strings.Contains(report, "Socket errors") || strings.Contains(report, "Non-2xx") {
		return 0, cmp.Or(r.ctx.Err(), fmt.Errorf("wrk by way of %s failed:\n%s", via.name, report))
	}
	rate, err := strconv.ParseFloat(match[1], 64)
	return time.Duration(float64(time.Second) / rate), err
}
