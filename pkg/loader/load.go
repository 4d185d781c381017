package loader

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/bits"
	"strings"

	"github.com/cilium/ebpf"

	"github.com/meshd/meshd/gen"
)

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
	defer closeMaps(pinned)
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

// CloneMaps returns, by name, handles on the maps in force that outlive the next Load. The caller closes them.
func (l *Loader) CloneMaps() (map[string]*ebpf.Map, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current == nil {
		return nil, errNotLoaded
	}
	clones := make(map[string]*ebpf.Map, len(l.current.maps))
	for name, m := range l.current.maps {
		clone, err := m.Clone()
		if err != nil {
			closeMaps(clones)
			return nil, err
		}
		clones[name] = clone
	}
	return clones, nil
}

func closeMaps(all map[string]*ebpf.Map) {
	for _, m := range all {
		m.Close()
	}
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
