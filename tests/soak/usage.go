package main

import (
	"context"
	"fmt"
	"math"
	"path/filepath"
	"time"

	"github.com/cilium/ebpf"
)

const usageSamples = 60

// usage is what an agent holds at one moment, in the order of resources.
type usage [len(resources)]float64

// resources names each thing that could leak, and by how much it may rise all the same.
var resources = [...]struct {
	name         string
	scale, slack float64
	metric       string // empty for the maps' memory, which the kernel tells
}{
	{"MB of heap goal", 1e6, 3, "go_memstats_next_gc_bytes"},
	{"MB resident", 1e6, 6, "process_resident_memory_bytes"},
	{"MB of maps", 1e6, 2, ""},
	{"descriptors", 1, 2, "process_open_fds"},
	{"goroutines", 1, 4, "go_goroutines"},
}

// sample records the agent's usage until ctx ends, which is after the span.
func (a *agent) sample(ctx context.Context, span time.Duration) error {
	for sleep(ctx, span/usageSamples) {
		metrics, err := a.Metrics()
		if err != nil {
			return fmt.Errorf("scrape the %s's agent: %w", a.name, err)
		}
		var u usage
		for i, r := range resources {
			if r.metric != "" {
				u[i] = metrics.Sum(r.metric)
			} else if u[i], err = a.mapMemory(); err != nil {
				return err
			}
		}
		a.usage = append(a.usage, u)
	}
	return nil
}

// floors returns the least of a resource in the second quarter of the samples and in the last. The
// first is for warming up, and a leak raises the floor where garbage and a busy moment do not.
func (a *agent) floors(resource int) (early, late float64) {
	floor := func(samples []usage) float64 {
		least := math.Inf(1)
		for _, u := range samples {
			least = min(least, u[resource])
		}
		return least / resources[resource].scale
	}
	quarter := len(a.usage) / 4
	return floor(a.usage[quarter : 2*quarter]), floor(a.usage[3*quarter:])
}

func (a *agent) mapMemory() (bytes float64, err error) {
	paths, err := filepath.Glob(filepath.Join(a.PinDir, "meshd_*"))
	if err != nil {
		return 0, err
	}
	for _, path := range paths {
		err := usePinned(path, func(m *ebpf.Map) error {
			info, err := m.Info()
			if err == nil {
				locked, _ := info.Memlock()
				bytes += float64(locked)
			}
			return err
		})
		if err != nil {
			return 0, err
		}
	}
	return bytes, nil
}

// entries counts the keys of a pinned hash map.
func (a *agent) entries(name string) (count int, err error) {
	err = usePinned(filepath.Join(a.PinDir, name), func(m *ebpf.Map) error {
		var key, value []byte
		entries := m.Iterate()
		for entries.Next(&key, &value) {
			count++
		}
		return entries.Err()
	})
	return count, err
}

func usePinned(path string, use func(*ebpf.Map) error) error {
	m, err := ebpf.LoadPinnedMap(path, nil)
	if err != nil {
		return fmt.Errorf("open %s: %w", path, err)
	}
	defer m.Close()
	return use(m)
}
