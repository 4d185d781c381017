package loader

import (
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"github.com/meshd/meshd/internal/lab/labtest"
)

func TestTheNextAgentAdoptsMapsAndSwapsEveryHook(t *testing.T) {
	eachKind(t, func(r *rig) {
		const key = uint32(4242)
		first := r.open()
		o := r.load(first, map[string]uint32{mapXDPDevs: 8})
		r.attach(first, true, "eth0")
		r.check(o.MeshdXdpDevs.Put(key, uint8(7)))
		before := r.running("eth0", ebpf.AttachTCXIngress)
		r.check(first.Close())
		if first.Adopted() || !slices.Equal(r.running("eth0", ebpf.AttachTCXIngress), before) {
			r.t.Fatal("the first agent adopted something, or its hook went with it")
		}

		second := r.open()
		if !second.Adopted() {
			r.t.Error("the pins were not adopted")
		}
		for _, step := range []struct{ wanted, size uint32 }{{16, 16}, {4, 16}} {
			o = r.load(second, map[string]uint32{mapXDPDevs: step.wanted})
			r.expect("eth0", o.MeshdIn, o.MeshdOut, o.MeshdXdp)
			var stage uint32
			r.check(o.MeshdStages.Lookup(uint32(0), &stage))
			if int(stage) != r.id(o.MeshdCalls) {
				r.t.Errorf("the stage is program %d, want %d", stage, r.id(o.MeshdCalls))
			}

			pinned, err := ebpf.LoadPinnedMap(second.dir.mapPath(mapXDPDevs), nil)
			r.check(err)
			var value uint8
			r.check(pinned.Lookup(key, &value))
			if value != 7 || pinned.MaxEntries() != step.size || o.MeshdXdpDevs.MaxEntries() != step.size {
				r.t.Errorf("asking for %d entries gave %v with value %d", step.wanted, pinned, value)
			}
			pinned.Close()
		}
	})
}

func TestAFailedLoadChangesNothing(t *testing.T) {
	r := newRig(t)
	l, o := r.start()
	r.attach(l, true, "eth0")
	size := o.MeshdXdpDevs.MaxEntries()
	for name, options := range map[string]Options{
		"unknown map":      {Sizes: map[string]uint32{"meshd_nothing": 1}},
		"unknown constant": {Constants: map[string]uint64{"nothing": 1}},
		"impossible size":  {Sizes: map[string]uint32{mapXDPDevs: 2 * size, "meshd_events": 1<<30 + 1}},
	} {
		if _, err := l.Load(options); err == nil {
			t.Errorf("%s: no error", name)
		}
	}
	r.expect("eth0", o.MeshdIn, o.MeshdOut, o.MeshdXdp)
	pinned, err := ebpf.LoadPinnedMap(l.dir.mapPath(mapXDPDevs), nil)
	r.check(err)
	defer pinned.Close()
	if pinned.MaxEntries() != size {
		t.Errorf("the pinned map is now %v", pinned)
	}
}

func TestConstantsAreSetByName(t *testing.T) {
	spec, err := specFor(Options{Constants: map[string]uint64{"manual_clock": 1, "tick_ns": 4_000_000}})
	labtest.Check(t, err)
	for name, want := range map[string]uint64{"manual_clock": 1, "tick_ns": 4_000_000} {
		var wide [8]byte
		copy(wide[:], spec.Variables[name].Value)
		if got := binary.LittleEndian.Uint64(wide[:]); got != want {
			t.Errorf("%s is %d, want %d", name, got, want)
		}
	}
}

func TestAPinnedMapOfAnotherShapeIsRefused(t *testing.T) {
	r := newRig(t)
	l := r.open()
	other, err := ebpf.NewMap(&ebpf.MapSpec{Name: mapXDPDevs, Type: ebpf.Hash, KeySize: 8, ValueSize: 8, MaxEntries: 1})
	r.check(err)
	defer other.Close()
	r.check(other.Pin(l.dir.mapPath(mapXDPDevs)))
	_, err = l.Load(Options{})
	expectSentence(t, err, mapXDPDevs, "meshd detach --pin-dir "+r.pinDir)
}

func TestAVerifierErrorIsOneSentenceWithTheLogInReach(t *testing.T) {
	_, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, Instructions: asm.Instructions{asm.Return()}})
	err = explain(err)
	expectSentence(t, err, "refused meshd's programs", "6.1 or later")
	var verifier *ebpf.VerifierError
	if !errors.As(err, &verifier) || len(verifier.Log) == 0 {
		t.Errorf("no log in %#v", err)
	}
}

func TestGrowingKeepsEveryEntry(t *testing.T) {
	type value [3]uint32 // not a multiple of eight bytes, so arrays pad it
	cpus := ebpf.MustPossibleCPU()
	entries := uint32(batchBytes/16 + 100)
	if testing.Short() {
		entries = uint32(os.Getpagesize())
	}
	for name, kind := range map[string]struct {
		ebpf.MapType
		flags uint32
		cpus  int
	}{
		"array":          {ebpf.Array, 0, 1},
		"mapped array":   {ebpf.Array, unix.BPF_F_MMAPABLE, 1},
		"per-CPU array":  {ebpf.PerCPUArray, 0, cpus},
		"hash":           {ebpf.Hash, unix.BPF_F_NO_PREALLOC, 1},
		"per-CPU hash":   {ebpf.PerCPUHash, 0, cpus},
		"evicting table": {ebpf.LRUHash, 0, 1},
	} {
		t.Run(name, func(t *testing.T) {
			var sized [2]*ebpf.Map
			for i := range sized {
				m, err := ebpf.NewMap(&ebpf.MapSpec{
					Type: kind.MapType, Flags: kind.flags, KeySize: 4, ValueSize: 12, MaxEntries: entries * uint32(i+2),
				})
				labtest.Check(t, err)
				defer m.Close()
				sized[i] = m
			}
			keys, values := make([]uint32, entries), make([]value, int(entries)*kind.cpus)
			for i := range values {
				keys[i/kind.cpus], values[i] = 2*uint32(i/kind.cpus)+1, value{1, uint32(i), 3}
			}
			_, err := sized[0].BatchUpdate(keys, values, nil)
			labtest.Check(t, err)
			labtest.Check(t, copyEntries(sized[1], sized[0]))

			got := make([]value, kind.cpus)
			for i, key := range keys {
				if kind.MapType == ebpf.PerCPUArray || kind.MapType == ebpf.PerCPUHash {
					err = sized[1].Lookup(key, got)
				} else {
					err = sized[1].Lookup(key, &got[0])
				}
				if want := values[i*kind.cpus:][:kind.cpus]; err != nil || !slices.Equal(got, want) {
					t.Fatalf("key %d holds %v, %v; want %v", key, got, err, want)
				}
			}
		})
	}
}
