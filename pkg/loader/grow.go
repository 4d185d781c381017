package loader

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

const (
	batchBytes = 1 << 20
	// leastBatch exceeds any one bucket of a hash map, which the kernel returns whole or not at all.
	leastBatch = 64
)

// copyEntries fills a map from a smaller one of the same kind.
func copyEntries(to, from *ebpf.Map) error {
	switch {
	case from.Type() == ebpf.RingBuf:
		return nil
	case from.Flags()&unix.BPF_F_MMAPABLE != 0:
		return copyMemory(to, from)
	}
	return copyBatches(to, from)
}

// copyMemory maps the arrays itself, because ebpf.Memory would keep the old one alive until the next
// garbage collection.
func copyMemory(to, from *ebpf.Map) error {
	stride := (int(from.ValueSize()) + 7) &^ 7
	size := stride * int(from.MaxEntries())
	source, err := unix.Mmap(from.FD(), 0, size, unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return fmt.Errorf("map the old array: %w", err)
	}
	target, err := unix.Mmap(to.FD(), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return errors.Join(fmt.Errorf("map the new array: %w", err), unix.Munmap(source))
	}
	copy(target, source)
	return errors.Join(unix.Munmap(source), unix.Munmap(target))
}

func copyBatches(to, from *ebpf.Map) error {
	valuesPerKey := 1
	if t := from.Type(); t == ebpf.PerCPUArray || t == ebpf.PerCPUHash || t == ebpf.LRUCPUHash {
		var err error
		if valuesPerKey, err = ebpf.PossibleCPU(); err != nil {
			return err
		}
	}
	batch := max(leastBatch, batchBytes/(int(from.KeySize())+int(from.ValueSize())*valuesPerKey))
	keys, values := records(from.KeySize(), batch), records(from.ValueSize(), batch*valuesPerKey)

	var cursor ebpf.MapBatchCursor
	for {
		n, err := from.BatchLookup(&cursor, keys.Interface(), values.Interface(), nil)
		last := errors.Is(err, ebpf.ErrKeyNotExist) // It comes beside the last entries.
		if err != nil && !last {
			return err
		}
		if n > 0 {
			if _, err := to.BatchUpdate(keys.Slice(0, n).Interface(), values.Slice(0, n*valuesPerKey).Interface(), nil); err != nil {
				return err
			}
		}
		if last {
			return nil
		}
	}
}

// records makes a [][size]byte, the only shape in which batch calls take entries of unknown type.
func records(size uint32, count int) reflect.Value {
	return reflect.MakeSlice(reflect.SliceOf(reflect.ArrayOf(int(size), reflect.TypeFor[byte]())), count, count)
}
