package loader

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/bits"
	"os"
	"strings"

	"github.com/cilium/ebpf"

	"github.com/meshd/meshd/gen"
)

const stagedDir = "staged"

// Options fits the programs to a policy.
type Options struct {
	// Sizes gives maps, by name, the least number of entries they must hold.
	Sizes map[string]uint32
	// Constants sets the programs' read-only variables, by name.
	Constants map[string]uint64
	// Clsact attaches as on kernels without tcx. It then holds for the life of the pins.
	Clsact bool
}

// Load verifies the programs and swaps them into every hook, an earlier agent's too, so that each
// packet meets either the old ones or the new. Pinned maps are kept. One that is too small is replaced
// by a larger copy, which misses what packets write between the copying and the swap.
//
// If it fails, the previous objects stay in force; if not, they are closed. The Loader owns the result.
func (l *Loader) Load(o Options) (*gen.MeshdObjects, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.dir == nil {
		return nil, fmt.Errorf("load the data plane: %w", fs.ErrClosed)
	}
	spec, err := specFor(o)
	if err != nil {
		return nil, err
	}
	pinned, err := l.dir.openMaps(spec)
	defer func() {
		for _, m := range pinned {
			m.Close()
		}
	}()
	if err != nil {
		return nil, err
	}
	kept := make(map[string]*ebpf.Map)
	for name, m := range pinned {
		if wanted := spec.Maps[name]; m.MaxEntries() >= wanted.MaxEntries {
			wanted.MaxEntries, kept[name] = m.MaxEntries(), m
		}
	}
	next, err := verify(spec, kept)
	if err != nil {
		return nil, err
	}
	fresh := maps.Clone(next.maps)
	maps.DeleteFunc(fresh, func(name string, _ *ebpf.Map) bool { return kept[name] != nil })

	if o.Clsact || !haveTCX() {
		err = l.dir.record(factHandle, uint64(l.dir.filterHandle()))
	}
	if err == nil {
		err = l.install(next, fresh, pinned)
	}
	if err != nil {
		return nil, errors.Join(err, next.objects.Close())
	}
	if l.current != nil {
		l.current.objects.Close()
	}
	l.current = next
	return next.objects, nil
}

func specFor(o Options) (*ebpf.CollectionSpec, error) {
	spec, err := gen.LoadMeshd()
	if err != nil {
		return nil, fmt.Errorf("read the embedded programs: %w", err)
	}
	for _, m := range spec.Maps {
		m.Pinning = ebpf.PinNone // Nothing is pinned until every program is verified.
	}
	for name, size := range o.Sizes {
		m := spec.Maps[name]
		if m == nil {
			return nil, fmt.Errorf("there is no map named %s", name)
		}
		m.MaxEntries = max(size, 1)
	}
	for name, value := range o.Constants {
		v := spec.Variables[name]
		if v == nil || !v.Constant() {
			return nil, fmt.Errorf("there is no constant named %s", name)
		}
		if size := int(v.Size()); size > 8 || bits.Len64(value) > 8*size {
			return nil, fmt.Errorf("constant %s of %d bytes cannot hold %d", name, size, value)
		}
		if err := v.Set(binary.LittleEndian.AppendUint64(nil, value)[:v.Size()]); err != nil {
			return nil, fmt.Errorf("set constant %s: %w", name, err)
		}
	}
	return spec, nil
}

// openMaps returns those of the spec's maps that are pinned, also beside an error.
func (d *pinDir) openMaps(spec *ebpf.CollectionSpec) (map[string]*ebpf.Map, error) {
	pinned := make(map[string]*ebpf.Map)
	for name, wanted := range spec.Maps {
		if !strings.HasPrefix(name, mapPrefix) {
			continue
		}
		m, err := ebpf.LoadPinnedMap(d.mapPath(name), nil)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err == nil {
			pinned[name] = m
			anySize := *wanted
			anySize.MaxEntries = m.MaxEntries()
			err = anySize.Compatible(m)
		}
		if err != nil {
			return pinned, &problem{
				fmt.Sprintf("%s is not the map that this meshd expects (%v)", d.mapPath(name), err),
				"to drop the pins and their counts, run: meshd detach --pin-dir " + d.path,
				err,
			}
		}
	}
	return pinned, nil
}

// verify loads the programs over the kept maps and new ones for the rest. No packet meets them yet.
func verify(spec *ebpf.CollectionSpec, kept map[string]*ebpf.Map) (*loaded, error) {
	collection, err := ebpf.NewCollectionWithOptions(spec, ebpf.CollectionOptions{MapReplacements: kept})
	if err != nil {
		return nil, explain(err)
	}
	defer collection.Close()

	next := &loaded{new(gen.MeshdObjects), maps.Clone(collection.Programs), maps.Clone(collection.Maps)}
	maps.DeleteFunc(next.maps, func(name string, _ *ebpf.Map) bool { return !strings.HasPrefix(name, mapPrefix) })
	if err := collection.Assign(next.objects); err != nil {
		return nil, fmt.Errorf("load the data plane: %w", err)
	}
	return next, nil
}

// install puts verified objects in force. The fresh maps are pinned aside first and renamed last, so
// that little can fail after the swap and a crash never leaves a name without its map.
func (l *Loader) install(next *loaded, fresh, pinned map[string]*ebpf.Map) error {
	staged := l.dir.statePath(stagedDir)
	if err := errors.Join(os.RemoveAll(staged), os.Mkdir(staged, 0o700)); err != nil {
		return l.dir.unusable(err)
	}
	defer os.RemoveAll(staged)

	for name, m := range fresh {
		if err := m.Pin(l.dir.statePath(stagedDir, name)); err != nil {
			return fmt.Errorf("pin map %s: %w", name, err)
		}
	}
	hooks, err := l.dir.hooks()
	if err != nil {
		return err
	}
	for name, m := range fresh {
		if old := pinned[name]; old != nil {
			if err := copyEntries(m, old); err != nil {
				return fmt.Errorf("grow map %s: %w", name, err)
			}
		}
	}
	err = l.swap(next, hooks)
	if err == nil {
		err = l.dir.publish(fresh)
	}
	if err != nil && l.current != nil {
		err = errors.Join(err, l.swap(l.current, hooks))
	}
	return err
}

func (d *pinDir) publish(staged map[string]*ebpf.Map) error {
	for name := range staged {
		if err := os.Rename(d.statePath(stagedDir, name), d.mapPath(name)); err != nil {
			return fmt.Errorf("pin map %s: %w", name, err)
		}
	}
	return d.record(factVersion, StateVersion)
}

// swap goes from the back of the pipeline to its front, so that no new program hands a packet to an
// old one.
func (l *Loader) swap(to *loaded, hooks []hook) error {
	if err := to.maps[mapStages].Put(uint32(0), to.programs[progCalls]); err != nil {
		return fmt.Errorf("swap %s: %w", progCalls, err)
	}
	if l.wire != nil {
		if err := l.wire.Update(to.programs[progWire]); err != nil && !vanished(err) {
			return fmt.Errorf("swap %s: %w", progWire, err)
		}
	}
	for _, h := range hooks {
		at := h.place()
		program := to.programs[at.program]
		if program == nil {
			continue // Attach removes it.
		}
		if err := h.swap(program); err != nil && !vanished(err) {
			return fmt.Errorf("swap %s on interface %d: %w", at.program, at.index, err)
		}
	}
	return nil
}
