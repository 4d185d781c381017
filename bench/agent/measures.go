package agent

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/meshd/meshd/bench/sheet"
)

// measure is one way to sample a host. The time of a command includes starting its process.
type measure struct {
	name, unit string
	rounds     int
	take       func(context.Context, *host) (float64, error)
}

var (
	memory   = measure{"heap+maps", "MB", 1, heapAndMaps}
	resident = measure{"resident", "MB", 1, residentMemory}
	idle     = measure{"idle", "%", 1, idleCPU}

	check = measure{"check", "ms", 5, func(_ context.Context, h *host) (float64, error) {
		return h.timeCommand("check", "-c", h.ConfigPath)
	}}
	status = measure{"status", "ms", 7, func(_ context.Context, h *host) (float64, error) {
		return h.timeCommand("status")
	}}
	scrape    = measure{"scrape", "ms", 7, timeScrape}
	reloadOne = measure{"reload-one", "ms", 5, reloadChanging(1)}
	reloadAll = measure{"reload-all", "ms", 5, reloadChanging(-1)}
	handOver  = measure{"handover", "ms", 3, startAfter(syscall.SIGUSR2)}
	start     = measure{"start", "ms", 3, startAfter(syscall.SIGTERM)}
)

func timed(f func() error) (float64, error) {
	began := time.Now()
	err := f()
	return sheet.Millis(time.Since(began)), err
}

func (h *host) timeCommand(args ...string) (float64, error) {
	return timed(func() error {
		_, err := h.Run(args...)
		return err
	})
}

func timeScrape(_ context.Context, h *host) (float64, error) {
	return timed(func() error {
		code, body, err := h.Get("/metrics")
		if err == nil && code != http.StatusOK {
			err = fmt.Errorf("status %d: %s", code, body)
		}
		h.note = sheet.Quantity(float64(len(body))/1e3, "kB") + ", uncompressed"
		return err
	})
}

// reloadChanging gives so many limits, or all if negative, a rate that they have not had.
func reloadChanging(limits int) func(context.Context, *host) (float64, error) {
	return func(_ context.Context, h *host) (float64, error) {
		h.reloads++
		writeErr := h.WriteConfig(strings.Replace(h.config, usualRate, fmt.Sprintf("rate: %d/s", 100+h.reloads), limits))
		took, err := h.timeCommand("reload")
		return took, cmp.Or(writeErr, err)
	}
}

// startAfter times a new daemon until its rules are in force, once the signal has ended the last.
func startAfter(signal syscall.Signal) func(context.Context, *host) (float64, error) {
	return func(ctx context.Context, h *host) (float64, error) {
		if err := h.Stop(signal); err != nil {
			return 0, err
		}
		return timed(func() error { return h.Start(ctx) })
	}
}
