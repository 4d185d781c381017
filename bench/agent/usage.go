package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const megabyte = 1e6

// settling is how long a daemon that has just become ready may take to return what starting needed.
const settling = 300 * time.Millisecond

// heapAndMaps adds the Go heap in use, with its garbage, to what the kernel charges for the maps.
func heapAndMaps(_ context.Context, h *host) (float64, error) {
	time.Sleep(settling)
	m, err := h.Metrics()
	if err != nil {
		return 0, err
	}
	heap := m.Sum("go_memstats_heap_inuse_bytes") / megabyte
	maps, err := mapBytes(h.PID())
	if err == nil && (heap == 0 || maps == 0) {
		err = errors.New("found no heap or no map")
	}
	h.note = fmt.Sprintf("heap %.1f, maps %.1f", heap, maps/megabyte)
	return heap + maps/megabyte, err
}

var (
	mapInfo      = regexp.MustCompile(`memlock:\s*(\d+)\nmap_id:\s*(\d+)`)
	anonymousKiB = regexp.MustCompile(`RssAnon:\s*(\d+) kB`)
)

// mapBytes counts each map that a process has open once.
func mapBytes(pid int) (total float64, err error) {
	paths, err := filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", pid))
	if err != nil {
		return 0, err
	}
	seen := map[string]bool{}
	for _, path := range paths {
		info, err := os.ReadFile(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // the scrape's socket may have closed since
			return 0, err
		}
		match := mapInfo.FindStringSubmatch(string(info))
		if match == nil || seen[match[2]] {
			continue
		}
		size, err := strconv.ParseFloat(match[1], 64)
		if err != nil {
			return 0, err
		}
		total, seen[match[2]] = total+size, true
	}
	return total, nil
}

// residentMemory leaves out the binary's pages and the maps.
func residentMemory(_ context.Context, h *host) (float64, error) {
	info, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", h.PID()))
	if err != nil {
		return 0, err
	}
	match := anonymousKiB.FindSubmatch(info)
	if match == nil {
		return 0, errors.New("the kernel does not report RssAnon")
	}
	kib, err := strconv.ParseFloat(string(match[1]), 64)
	h.note = "anonymous pages"
	return kib * 1024 / megabyte, err
}

// idleCPU returns the percentage of one core that the daemon uses while nothing happens.
func idleCPU(_ context.Context, h *host) (float64, error) {
	time.Sleep(settling)
	clock := int32(^h.PID()<<3 | 2) // as clock_getcpuclockid makes it
	var before, after unix.Timespec
	began, err := time.Now(), unix.ClockGettime(clock, &before)
	time.Sleep(h.idleFor)
	if err := errors.Join(err, unix.ClockGettime(clock, &after)); err != nil {
		return 0, fmt.Errorf("read the daemon's CPU time: %w", err)
	}
	h.note = "of a core"
	return 100 * float64(after.Nano()-before.Nano()) / float64(time.Since(began)), nil
}
