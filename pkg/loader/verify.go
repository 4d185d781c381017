package loader

import (
	"cmp"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"golang.org/x/sync/errgroup"

	"github.com/meshd/meshd/gen"
)

// mostVerifiers bounds the CPUs, and the kernel's memory, that a load takes.
const mostVerifiers = 4

// verify loads the programs over the kept maps and new ones for the rest. No packet meets them yet.
func verify(spec *ebpf.CollectionSpec, kept map[string]*ebpf.Map) (*loaded, error) {
	onlyMaps := *spec
	onlyMaps.Programs = nil
	collection, err := ebpf.NewCollectionWithOptions(&onlyMaps, ebpf.CollectionOptions{MapReplacements: kept})
	if err != nil {
		return nil, explain(err)
	}
	defer collection.Close()
	if err := addPrograms(collection, spec); err != nil {
		return nil, explain(err)
	}

	next := &loaded{new(gen.MeshdObjects), maps.Clone(collection.Programs), maps.Clone(collection.Maps)}
	maps.DeleteFunc(next.maps, func(name string, _ *ebpf.Map) bool { return !strings.HasPrefix(name, mapPrefix) })
	if err := collection.Assign(next.objects); err != nil {
		return nil, fmt.Errorf("load the data plane: %w", err)
	}
	return next, nil
}

// addPrograms verifies programs side by side, which is most of a start. The longest go first.
func addPrograms(collection *ebpf.Collection, spec *ebpf.CollectionSpec) error {
	names := slices.SortedFunc(maps.Keys(spec.Programs), func(a, b string) int {
		return cmp.Compare(len(spec.Programs[b].Instructions), len(spec.Programs[a].Instructions))
	})
	options := ebpf.CollectionOptions{MapReplacements: collection.Maps, Cache: btf.NewCache()}
	var (
		group errgroup.Group
		mu    sync.Mutex
	)
	group.SetLimit(min(runtime.GOMAXPROCS(0), mostVerifiers))
	for _, name := range names {
		group.Go(func() error {
			one := *spec
			one.Programs, one.Variables = map[string]*ebpf.ProgramSpec{name: spec.Programs[name]}, nil
			part, err := ebpf.NewCollectionWithOptions(&one, options)
			if err != nil {
				return err
			}
			defer part.Close()
			mu.Lock()
			defer mu.Unlock()
			collection.Programs[name] = part.DetachProgram(name)
			return nil
		})
	}
	return group.Wait()
}
