package dataplane_test

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"

	"github.com/meshd/meshd/gen"
	"github.com/meshd/meshd/internal/dataplane"
)

// mapSizes returns how many entries each pinned map can hold.
func (r rig) mapSizes() map[string]uint32 {
	r.t.Helper()
	sizes := map[string]uint32{}
	r.check(filepath.WalkDir(r.pins, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || !strings.HasPrefix(entry.Name(), "meshd_") {
			return err
		}
		m, err := ebpf.LoadPinnedMap(path, nil)
		if err != nil {
			return err
		}
		sizes[entry.Name()] = m.MaxEntries()
		return m.Close()
	}))
	return sizes
}

// TestReloadsKeepWhatIsUnchangedAndClearTheRest adds, removes, reorders and changes rules and limits at
// random. The model keeps a limit's history exactly while its rule has it.
func TestReloadsKeepWhatIsUnchangedAndClearTheRest(t *testing.T) {
	var pool []limitModel
	for _, per := range []string{"total", "source"} {
		for _, allowance := range []int{3, 5} {
			pool = append(pool,
				limitModel{Algorithm: tokenBucket, Unit: "packets", Per: per, Refill: 4 * time.Second, Capacity: allowance},
				limitModel{Algorithm: slidingWindow, Unit: "packets", Per: per, Cell: time.Second, Cells: 2 * allowance, Threshold: allowance})
		}
	}
	r, random := newRig(t), rand.New(rand.NewPCG(1, 0))
	lanes, models := r.newLanes("udp", slices.Concat(allPaths, allPaths)...), map[string]*ruleModel{}
	for reload := range scaled(25, 8) {
		random.Shuffle(len(lanes), func(i, j int) { lanes[i], lanes[j] = lanes[j], lanes[i] })
		var rules []string
		for _, l := range lanes {
			if random.IntN(6) == 0 {
				delete(models, l.name)
				continue
			}
			models[l.name] = reloaded(models[l.name], pool, random)
			rules = append(rules, l.rule(models[l.name].yaml()))
		}
		r.apply(rules...)

		now := time.Duration(reload) * time.Second
		r.at(now)
		for _, l := range lanes {
			model := models[l.name]
			for range 6 {
				p, want := l.from(random.IntN(2)), true
				if model != nil {
					_, want = model.offer(epoch+now, p)
				}
				expect(t, fmt.Sprintf("after reload %d, a packet of %s passes", reload, l.name), l.admits(p), want)
			}
			if model != nil {
				expect(t, fmt.Sprintf("after reload %d, the counts of %s", reload, l.name), countsOf(l.stats()), model.counts)
			}
		}
	}
}

// reloaded returns a rule with most of its limits in another order, and perhaps a new one.
func reloaded(old *ruleModel, pool []limitModel, random *rand.Rand) *ruleModel {
	if old == nil {
		old = new(ruleModel)
	}
	next := &ruleModel{counts: old.counts, histories: map[limitKey][]spent{}}
	for _, i := range random.Perm(len(pool)) {
		was := slices.Index(old.limits, pool[i])
		if was >= 0 && random.IntN(5) > 0 || was < 0 && random.IntN(12) == 0 {
			for key, history := range old.histories {
				if key.limit == was {
					next.histories[limitKey{len(next.limits), key.flowKey}] = history
				}
			}
			next.limits = append(next.limits, pool[i])
		}
	}
	if len(next.limits) == 0 {
		return reloaded(old, pool, random)
	}
	return next
}

func TestAnyChangeToALimitClearsIt(t *testing.T) {
	const bucket, window = "token_bucket: {rate: 1/h, capacity: 2}", "sliding_window: {window: 1h, threshold: 2}"
	changes := []struct {
		before, after string
		kept          bool
	}{
		{bucket, "token_bucket: {rate: 1/60min, capacity: 2}, per: total", true},
		{bucket, "token_bucket: {rate: 2/h, capacity: 2}", false},
		{bucket, window, false},
		{bucket, bucket + ", per: destination, max_keys: 64", false},
		{bucket + ", per: source, max_keys: 64", bucket + ", per: source, max_keys: 128", false},
		{bucket + ", per: source, max_keys: 64", bucket + ", per: source, max_keys: 64, prefix: {v4: 31, v6: 63}", false},
		{bucket + ", mode: shadow", bucket, false},
		{window, "sliding_window: {window: 2h, threshold: 2}", false},
		{window, "sliding_window: {window: 1h, threshold: 2, buckets: 5}", false},
	}
	r := newRig(t)
	var lanes []lane
	var before, after []string
	for i, c := range changes {
		l := r.newLanes("udp", allPaths[i%len(allPaths)])[0]
		lanes, before, after = append(lanes, l), append(before, l.rule("limits: [{"+c.before+"}]")), append(after, l.rule("limits: [{"+c.after+"}]"))
	}
	r.apply(before...)
	for _, l := range lanes {
		l.offer(l.from(0), 2)
	}
	r.apply(after...)
	for i, l := range lanes {
		expect(t, fmt.Sprintf("admitted after %+v is none", changes[i]), l.offer(l.from(0), 2) == 0, changes[i].kept)
	}
}

func TestARuleThatMovesToAnotherPortKeepsItsState(t *testing.T) {
	const keys = "limits: [{token_bucket: {rate: 1/h, capacity: 3}}]"
	for _, p := range []path{{xdp, true}, {egress, false}} {
		onPaths(t, []path{p}, "udp", keys, func(l lane) {
			l.offer(l.from(0), 2)
			moved := l
			moved.port = 999
			l.apply(moved.rule(keys))
			expect(l.t, "passed on the old port", l.offer(l.from(0), 5), 5)
			moved.expectRoom("on the new port", moved.from(0), 1)
		})
	}
}

func TestManyReloadsDoNotGrowTheMaps(t *testing.T) {
	r, random := newRig(t), rand.New(rand.NewPCG(2, 0))
	sizes := r.mapSizes()
	// Together these rules need several times the tables' room. One in each reload outlives the others.
	var survivor []string
	for range scaled(25, 12) {
		rules := survivor
		for _, l := range r.newLanes("udp", slices.Concat(allPaths, allPaths)...) {
			rules = append(rules, l.rule(fmt.Sprintf(
				"limits: [{per: source, max_keys: %d, token_bucket: {rate: 1/s}}, {per: source, max_keys: %d, sliding_window: {window: 1min, threshold: 1000, buckets: 40}}]",
				1+random.IntN(6000), 1+random.IntN(4000))))
		}
		r.apply(rules...)
		survivor = []string{rules[random.IntN(len(rules))]}
	}
	if after := r.mapSizes(); len(sizes) == 0 || !maps.Equal(after, sizes) {
		t.Fatalf("the maps went from %v to %v", sizes, after)
	}
}

func TestStateOutlivesGrowthOfTheMapsAndItsPlane(t *testing.T) {
	const sources = 20
	r := newRig(t)
	buckets, windows := r.newLanes("udp", allPaths...), r.newLanes("udp", allPaths...)
	limited, guarded := slices.Concat(buckets, windows), r.newLanes("tcp", path{egress, true})[0]
	rules := slices.Concat(
		rulesOf(buckets, "limits: [{per: source, max_keys: 4096, token_bucket: {rate: 1/min, capacity: 3}}]"),
		rulesOf(windows, "limits: [{per: source, max_keys: 4096, sliding_window: {window: 3min, buckets: 3, threshold: 3}}]"),
		[]string{guarded.rule("breaker: {open_for: 1h}, timeouts: {connect: 1h}, bulkhead: {max_connections: 1}")})
	r.apply(rules...)
	for minute := range 3 {
		r.at(time.Duration(minute) * time.Minute)
		for _, l := range limited {
			for n := range sources {
				l.offer(l.from(n), 1)
			}
		}
	}
	for _, l := range buckets {
		for n := range sources {
			l.drain(l.from(n))
		}
	}
	expect(t, "the first connection passes", guarded.admits(guarded.syn(1)), true)
	broken := dataplane.EndpointID{Rule: guarded.name, Addr: guarded.endpoint(1)}
	r.check(r.SetVerdict(broken, dataplane.Verdict{Gate: dataplane.GateOpen, Forced: true}))

	minute, before := 2*time.Minute, r.totals()
	expectKept := func(when string) {
		minute += time.Minute
		r.at(minute)
		for i, l := range limited {
			for n := range sources {
				l.expectRoom(when, l.from(n), 1)
			}
			before.Rules[i].Admitted += sources
			expect(t, "counted as admitted "+when, l.stats().Admitted, before.Rules[i].Admitted)
		}
		second := guarded.syn(1)
		second.from = guarded.caller(1)
		guarded.expectReset(second, 0, 2)
		expect(t, "slots "+when, guarded.stats().ConnectionSlots, 1)
		expect(t, "the verdict "+when, r.verdicts()[broken].Gate, dataplane.GateOpen)
	}

	sizes := r.mapSizes()
	for _, l := range r.newLanes("udp", slices.Repeat(allPaths, int(sizes[gen.MeshdMapMeshdCounters])/len(allPaths)+1)...) {
		rules = append(rules, l.rule(onePacketAnHour))
	}
	rules = append(rules, r.newLanes("udp", allPaths[0])[0].rule(fmt.Sprintf(
		"limits: [{per: source, max_keys: %d, token_bucket: {rate: 1/s}}, {per: source, max_keys: %d, sliding_window: {window: 1min, threshold: 100000, buckets: 20}}]",
		2*sizes[gen.MeshdMapMeshdKeys], sizes[gen.MeshdMapMeshdCells]/10)))
	r.apply(rules...)
	grown := r.mapSizes()
	for _, name := range []string{gen.MeshdMapMeshdKeys, gen.MeshdMapMeshdCells, gen.MeshdMapMeshdCounters} {
		expect(t, name+" has grown", grown[name] > sizes[name], true)
	}
	expectKept("after growth")

	r.check(errors.Join(r.Close(), r.loader.Close()))
	r.check(r.open(manual))
	r.apply(rules[:len(limited)+1]...)
	expectKept("under a new Plane")
}

func TestAReloadThatFailsChangesNothing(t *testing.T) {
	onPaths(t, xdpPaths[:1], "udp", onePacketAnHour, func(l lane) {
		l.expectRoom("at first", l.from(0), 1)
		rules, err := parseRules(l.rule("limits: [{per: source, token_bucket: {rate: 1/s}}]"))
		l.check(err)
		rules[0].Limits[0].MaxKeys = 1<<31 - 1
		if l.Apply(rules, host) == nil {
			l.t.Fatal("two billion keys were accepted")
		}
		l.expectRoom("afterwards", l.from(0), 0)
		l.expectRoom("of another source", l.from(1), 1)
	})
}
