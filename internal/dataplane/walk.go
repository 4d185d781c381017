package dataplane

import (
	"errors"

	"github.com/cilium/ebpf"
)

// batchValues is about how many values one system call reads.
const batchValues = 1024

// each visits a map's first `most` entries, or as many as it has, so many at a time. Each has `width` values.
func each[K, V any](m *ebpf.Map, most, batch, width int, visit func(key K, values []V)) error {
	var cursor ebpf.MapBatchCursor
	keys, values := make([]K, batch), make([]V, batch*width)
	for most > 0 {
		n, err := m.BatchLookup(&cursor, keys, values, nil)
		last := errors.Is(err, ebpf.ErrKeyNotExist) // It comes beside the last entries.
		if err != nil && !last {
			return err
		}
		for i := range min(n, most) {
			visit(keys[i], values[i*width:][:width])
		}
		if most -= n; last {
			break
		}
	}
	return nil
}

// eachEntry visits all of a hash map.
func eachEntry[K, V any](m *ebpf.Map, visit func(key K, value *V)) error {
	const batch = 256 // more than any one bucket, which the kernel returns whole or not at all
	size := int(m.MaxEntries())
	return each(m, size, min(size, batch), 1, func(key K, values []V) { visit(key, &values[0]) })
}

// eachSlot visits the first slots of a per-CPU array. With many CPUs a slot is large, so it reads few at a time.
func eachSlot[V any](m *ebpf.Map, slots int, visit func(slot uint32, cpus []V)) error {
	cpus := ebpf.MustPossibleCPU()
	return each(m, slots, min(slots, batchValues/cpus+1), cpus, visit)
}

// remove deletes a key, and reports whether it was there.
func remove[K any](m *ebpf.Map, key K) (bool, error) {
	err := m.Delete(&key)
	if errors.Is(err, ebpf.ErrKeyNotExist) {
		return false, nil
	}
	return err == nil, err
}

// removeWhere deletes the entries of a hash map that are unwanted.
func removeWhere[K, V any](m *ebpf.Map, unwanted func(K) bool) error {
	var failure error
	err := eachEntry(m, func(key K, _ *V) {
		if unwanted(key) && failure == nil {
			_, failure = remove(m, key)
		}
	})
	return errors.Join(err, failure)
}

// eachRule visits each CPU's value for each wanted rule, in a per-CPU array by slot. It gives the
// rule's position in the roster.
func eachRule[V any](m *ebpf.Map, r *roster, wanted func(*entry) bool, visit func(position int, value *V)) error {
	var positions []int // by slot, plus one
	for i, e := range r.rules {
		if !wanted(e) {
			continue
		}
		if missing := int(e.rule.Slot) + 1 - len(positions); missing > 0 {
			positions = append(positions, make([]int, missing)...)
		}
		positions[e.rule.Slot] = i + 1
	}
	return eachSlot(m, len(positions), func(slot uint32, cpus []V) {
		for cpu := 0; positions[slot] > 0 && cpu < len(cpus); cpu++ {
			visit(positions[slot]-1, &cpus[cpu])
		}
	})
}
