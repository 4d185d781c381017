package dataplane

import (
	"errors"
	"io"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/meshd/meshd/gen"
)

// tables holds the Plane's own handles on the maps, since the loader closes its ones at each Load.
type tables struct {
	state  *gen.MeshdState
	rules  []gen.MeshdRule
	limits []gen.MeshdLimit
	gauges []gen.MeshdGauges
	keys   []gen.MeshdKeySet
	cells  []uint64
	ports  []gen.MeshdPort
	nodes  []gen.MeshdNode
	edges  []word32

	counters, durations, totals *ebpf.Map
	http, answers               *ebpf.Map
	verdicts, outcomes, slots   *ebpf.Map
	tap, tickets, tails         *ebpf.Map
	events, nudges, errands     *ebpf.Map
	clock                       *ebpf.Program

	sizes    map[string]uint32
	handles  []io.Closer
	mappings [][]byte
	err      error // of opening
}

// word32 is a 32-bit value in an array map, which pads every value to eight bytes.
type word32 struct {
	value, _ uint32
}

func openTables(o *gen.MeshdObjects) (*tables, error) {
	t := &tables{sizes: map[string]uint32{
		gen.MeshdMapMeshdRules: o.MeshdRules.MaxEntries(), gen.MeshdMapMeshdLimits: o.MeshdLimits.MaxEntries(),
		gen.MeshdMapMeshdKeys: o.MeshdKeys.MaxEntries(), gen.MeshdMapMeshdCells: o.MeshdCells.MaxEntries(),
		gen.MeshdMapMeshdNodes: o.MeshdNodes.MaxEntries(), gen.MeshdMapMeshdEdges: o.MeshdEdges.MaxEntries(),
		gen.MeshdMapMeshdCounters: o.MeshdCounters.MaxEntries(), gen.MeshdMapMeshdDurations: o.MeshdDurations.MaxEntries(),
		gen.MeshdMapMeshdHttp: o.MeshdHttp.MaxEntries(), gen.MeshdMapMeshdAnswers: o.MeshdAnswers.MaxEntries(),
		gen.MeshdMapMeshdVerdicts: o.MeshdVerdicts.MaxEntries(), gen.MeshdMapMeshdOutcomes: o.MeshdOutcomes.MaxEntries(),
		gen.MeshdMapMeshdConns: o.MeshdConns.MaxEntries(), gen.MeshdMapMeshdOpenings: o.MeshdOpenings.MaxEntries(),
		gen.MeshdMapMeshdSlots: o.MeshdSlots.MaxEntries(), gen.MeshdMapMeshdTickets: o.MeshdTickets.MaxEntries(),
		gen.MeshdMapMeshdTails: o.MeshdTails.MaxEntries(),
	}}
	t.state = unsafe.SliceData(mapped[gen.MeshdState](t, o.MeshdState))
	t.rules = mapped[gen.MeshdRule](t, o.MeshdRules)
	t.limits = mapped[gen.MeshdLimit](t, o.MeshdLimits)
	t.gauges = mapped[gen.MeshdGauges](t, o.MeshdGauges)
	t.keys = mapped[gen.MeshdKeySet](t, o.MeshdKeys)
	t.cells = mapped[uint64](t, o.MeshdCells)
	t.ports = mapped[gen.MeshdPort](t, o.MeshdPorts)
	t.nodes = mapped[gen.MeshdNode](t, o.MeshdNodes)
	t.edges = mapped[word32](t, o.MeshdEdges)

	t.counters, t.durations, t.totals = clone(t, o.MeshdCounters), clone(t, o.MeshdDurations), clone(t, o.MeshdTotals)
	t.http, t.answers = clone(t, o.MeshdHttp), clone(t, o.MeshdAnswers)
	t.verdicts, t.outcomes, t.slots = clone(t, o.MeshdVerdicts), clone(t, o.MeshdOutcomes), clone(t, o.MeshdSlots)
	t.tap, t.tickets, t.tails = clone(t, o.MeshdTap), clone(t, o.MeshdTickets), clone(t, o.MeshdTails)
	t.events, t.nudges, t.errands = clone(t, o.MeshdEvents), clone(t, o.MeshdNudges), clone(t, o.MeshdErrands)
	t.clock = clone(t, o.MeshdClock)
	if t.err != nil {
		return nil, errors.Join(t.err, t.close())
	}
	return t, nil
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

func clone[H interface {
	io.Closer
	Clone() (H, error)
}](t *tables, handle H) H {
	own, err := handle.Clone()
	t.handles, t.err = append(t.handles, own), errors.Join(t.err, err)
	return own
}

func (t *tables) close() (err error) {
	for _, memory := range t.mappings {
		err = errors.Join(err, unix.Munmap(memory))
	}
	for _, handle := range t.handles {
		err = errors.Join(err, handle.Close())
	}
	return err
}

// each visits a map's first `most` entries, or as many as it has. A per-CPU map has a value for each
// CPU, and any other has one.
func each[K, V any](m *ebpf.Map, most int, visit func(key K, values []V)) error {
	const batchValues, leastBatch = 1024, 64 // the least exceeds any one bucket of a hash map
	width := 1
	if m.Type() == ebpf.PerCPUArray {
		width = ebpf.MustPossibleCPU()
	}
	var cursor ebpf.MapBatchCursor
	var keys []K
	var values []V
	for batch := leastBatch; most > 0; batch = max(leastBatch, batchValues/width) {
		if len(keys) != batch {
			keys, values = make([]K, batch), make([]V, batch*width)
		}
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
	return each(m, int(m.MaxEntries()), func(key K, values []V) { visit(key, &values[0]) })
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

// eachRule visits each CPU's value for each rule, in a per-CPU array by slot. It gives the rule's
// position in the roster.
func eachRule[V any](m *ebpf.Map, r *roster, visit func(position int, value *V)) error {
	var positions []int // by slot, plus one
	for i, e := range r.rules {
		if missing := int(e.rule.Slot) + 1 - len(positions); missing > 0 {
			positions = append(positions, make([]int, missing)...)
		}
		positions[e.rule.Slot] = i + 1
	}
	return each(m, len(positions), func(slot uint32, cpus []V) {
		for cpu := 0; positions[slot] > 0 && cpu < len(cpus); cpu++ {
			visit(positions[slot]-1, &cpus[cpu])
		}
	})
}
