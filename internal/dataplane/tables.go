package dataplane

import (
	"errors"
	"maps"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/meshd/meshd/gen"
	"github.com/meshd/meshd/pkg/loader"
)

// tables holds the Plane's own handles on the maps, since the loader closes its ones at each Load.
type tables struct {
	gen.MeshdMaps
	clock *ebpf.Program

	// The arrays that are shared as memory.
	state  *gen.MeshdState
	rules  []gen.MeshdRule
	limits []gen.MeshdLimit
	gauges []gen.MeshdGauges
	keys   []gen.MeshdKeySet
	cells  []uint64
	ports  []gen.MeshdPort
	nodes  []gen.MeshdNode
	edges  []word32

	byName   map[string]*ebpf.Map
	mappings [][]byte
	err      error // of mapping
}

// word32 is a 32-bit value in an array map, which pads every value to eight bytes.
type word32 struct {
	value, _ uint32
}

func openTables(l *loader.Loader, clock *ebpf.Program) (*tables, error) {
	byName, err := l.CloneMaps()
	if err != nil {
		return nil, err
	}
	t := &tables{byName: byName}
	if t.clock, err = clock.Clone(); err == nil {
		err = (&ebpf.Collection{Maps: maps.Clone(byName)}).Assign(&t.MeshdMaps)
	}
	if err == nil {
		err = t.mapArrays()
	}
	if err != nil {
		return nil, errors.Join(err, t.close())
	}
	return t, nil
}

func (t *tables) mapArrays() error {
	t.state = unsafe.SliceData(mapped[gen.MeshdState](t, t.MeshdState))
	t.rules = mapped[gen.MeshdRule](t, t.MeshdRules)
	t.limits = mapped[gen.MeshdLimit](t, t.MeshdLimits)
	t.gauges = mapped[gen.MeshdGauges](t, t.MeshdGauges)
	t.keys = mapped[gen.MeshdKeySet](t, t.MeshdKeys)
	t.cells = mapped[uint64](t, t.MeshdCells)
	t.ports = mapped[gen.MeshdPort](t, t.MeshdPorts)
	t.nodes = mapped[gen.MeshdNode](t, t.MeshdNodes)
	t.edges = mapped[word32](t, t.MeshdEdges)
	return t.err
}

// mapped returns an array's memory. Unlike ebpf.Memory, it has a type, and goes when the tables close.
func mapped[V any](t *tables, m *ebpf.Map) []V {
	size := int(m.ValueSize()+7) &^ 7 * int(m.MaxEntries())
	memory, err := unix.Mmap(m.FD(), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		t.err = errors.Join(t.err, err)
		return nil
	}
	t.mappings = append(t.mappings, memory)
	return unsafe.Slice((*V)(unsafe.Pointer(&memory[0])), size/int(unsafe.Sizeof(*new(V))))
}

// size returns how many entries a map holds, which is none before there are tables.
func (t *tables) size(name string) uint64 {
	if t == nil {
		return 0
	}
	return uint64(t.byName[name].MaxEntries())
}

func (t *tables) close() error {
	err := t.clock.Close()
	for _, memory := range t.mappings {
		err = errors.Join(err, unix.Munmap(memory))
	}
	for _, m := range t.byName {
		err = errors.Join(err, m.Close())
	}
	return err
}
