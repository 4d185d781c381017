package dataplane

import (
	"encoding/binary"
	"math"
	"math/bits"
	"net"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/meshd/meshd/gen"
	"github.com/meshd/meshd/pkg/policy"
)

const (
	ways = len(gen.MeshdKeySet{}.Keys)

	// The limits that have keys and no max_keys share a budget.
	keyBudget, mostDefaultKeys, leastDefaultKeys = 1 << 19, 1 << 18, 1 << 9

	// The most units that bpf/limits.h charges at once.
	mostBytesCharged, mostPacketsCharged = 1 << 20, 1 << 16
	smallestPacket                       = 28

	// A bucket's clock is made finer until one charge is this many steps of it. Each doubling halves
	// the time in which it wraps, which at the finest is 208 days.
	wantedSteps, mostTimeShift = 1 << 18, 10
	mostCostShift              = 16
	mostByteCost               = 1 << 42 // so that no charge overflows
	longestSpan                = 1 << 62

	// coarseTicks is how many ticks a burst or a cell must span for the coarse clock to do.
	coarseTicks = 25
	// clockSlack is how far a limit's clock may step back without the limit forgetting a debt.
	clockSlack = 10 * time.Minute
)

var (
	units = map[policy.Unit]gen.MeshdUnit{
		policy.Packets: gen.MeshdUnitUNIT_PACKETS, policy.Bytes: gen.MeshdUnitUNIT_BYTES,
		policy.Connections: gen.MeshdUnitUNIT_CONNECTIONS, policy.Requests: gen.MeshdUnitUNIT_REQUESTS,
	}
	pers = map[policy.Per]gen.MeshdPer{
		policy.PerTotal: gen.MeshdPerPER_TOTAL, policy.PerSource: gen.MeshdPerPER_SOURCE,
		policy.PerDestination: gen.MeshdPerPER_DESTINATION, policy.PerConnection: gen.MeshdPerPER_CONNECTION,
	}
)

func isWindow(l *gen.MeshdLimit) bool { return l.Algorithm == gen.MeshdReasonREASON_SLIDING_WINDOW }

// defaultKeys returns the share of the key budget that falls to each limit that names no max_keys.
func defaultKeys(rules []policy.Rule) int {
	sharers := 0
	for i := range rules {
		for _, l := range rules[i].Limits {
			if l.Key.Per != policy.PerTotal && l.MaxKeys == 0 {
				sharers++
			}
		}
	}
	return min(max(keyBudget/max(sharers, 1), leastDefaultKeys), mostDefaultKeys)
}

// compileLimit returns a limit that has the size of its slices, but no place yet.
func compileLimit(l policy.Limit, defaultKeys int) gen.MeshdLimit {
	out := gen.MeshdLimit{
		Unit: units[l.Unit], Grouping: compileGrouping(l.Key),
		Shadow: l.Mode == policy.Shadow, Rejects: l.Action == policy.Reject, Shared: l.Scope == policy.ScopeCluster,
	}
	switch {
	case l.TokenBucket != nil:
		out.Algorithm = gen.MeshdReasonREASON_TOKEN_BUCKET
		compileBucket(&out, l.TokenBucket.Rate, l.TokenBucket.Capacity, l.TokenBucket.Queue)
	case l.LeakyBucket != nil:
		out.Algorithm = gen.MeshdReasonREASON_LEAKY_BUCKET
		compileBucket(&out, l.LeakyBucket.Rate, 0, l.LeakyBucket.Capacity)
	default:
		out.Algorithm = gen.MeshdReasonREASON_SLIDING_WINDOW
		compileWindow(&out, l.SlidingWindow)
	}

	// A share of the budget is left out, so that a limit keeps its keys when others come and go.
	out.SetCount = uint32(l.MaxKeys)
	digest := xxhash.New()
	_, _ = digest.Write(bytesOf(&out))
	_, _ = digest.WriteString(l.Only.Method + " " + l.Only.Path)
	out.Fingerprint = digest.Sum64()

	keys := l.MaxKeys
	if keys == 0 {
		keys = defaultKeys
	}
	switch {
	case l.Key.Per == policy.PerTotal:
		keys = 0
	case isWindow(&out): // whose keys take more memory
		keys += keys / 4
	default:
		keys *= 2
	}
	// An odd length keeps one caller's keys, in limit after limit, from all falling in one cache set.
	out.SetCount = uint32((keys+ways-1)/ways) | 1
	return out
}

func compileGrouping(key policy.Key) gen.MeshdGrouping {
	g := gen.MeshdGrouping{Per: pers[key.Per]}
	if key.Per == policy.PerSource {
		v4, v6 := net.CIDRMask(96+key.PrefixV4, 128), net.CIDRMask(key.PrefixV6, 128)
		g.V4Mask = binary.NativeEndian.Uint64(v4[8:])
		g.V6Mask = [2]uint64{binary.NativeEndian.Uint64(v6), binary.NativeEndian.Uint64(v6[8:])}
	}
	return g
}

// compileBucket rounds the cost down, so that a caller at exactly the rate is never refused.
func compileBucket(out *gen.MeshdLimit, rate policy.Rate, capacity, queue uint64) {
	unitNs := float64(rate.Period) / rate.Count
	least, most := 1.0, 1.0 // units in one charge
	switch out.Unit {
	case gen.MeshdUnitUNIT_BYTES:
		least, most = smallestPacket, mostBytesCharged
	case gen.MeshdUnitUNIT_PACKETS:
		most = mostPacketsCharged
	}
	spanNs := (float64(capacity+queue)+most)*unitNs + float64(clockSlack)
	steps := 1.0
	for out.TimeShift < mostTimeShift && least*unitNs*steps < wantedSteps && spanNs*steps*2 < longestSpan {
		out.TimeShift, steps = out.TimeShift+1, steps*2
	}
	cost := unitNs * steps
	for out.Unit == gen.MeshdUnitUNIT_BYTES && out.CostShift < mostCostShift && cost*2 < mostByteCost {
		out.CostShift, cost = out.CostShift+1, cost*2
	}
	out.Cost = uint64(max(cost, 1))
	out.Burst, out.MaxWait = timeOf(out, capacity), timeOf(out, queue)
	out.Horizon = uint64(math.Min(spanNs*steps, longestSpan))
	if out.Shared { // A small share makes a charge long.
		out.Horizon = longestSpan
	}

	roomNs := (float64(capacity) - 1) * unitNs
	if out.Unit == gen.MeshdUnitUNIT_BYTES {
		roomNs = (float64(capacity) - math.MaxUint16) * unitNs
	}
	// A tick can be lost at each charge of a full bucket, so it must be a thousandth of that.
	out.Coarse = queue == 0 && (roomNs >= float64(coarseTicks*tick()) || least*unitNs >= float64(1000*tick()))
}

// timeOf returns the time that refills so many units.
func timeOf(l *gen.MeshdLimit, units uint64) uint64 {
	high, low := bits.Mul64(units, l.Cost)
	return high<<(64-l.CostShift) | low>>l.CostShift
}

func compileWindow(out *gen.MeshdLimit, w *policy.SlidingWindow) {
	cell := w.Window / time.Duration(w.Buckets)
	out.CellNs, out.CellCount, out.Threshold = uint64(cell), uint8(w.Buckets), w.Threshold
	out.Coarse = cell >= coarseTicks*tick()

	// The last charge that is admitted can bring a count to almost twice the threshold.
	out.CountBits = uint8(bits.Len64(2 * w.Threshold))
	out.LaneShift = uint8(max(3, bits.Len8(out.CountBits-1)))
	out.WordsPerKey = uint8((w.Buckets<<out.LaneShift + 63) / 64)
	// Cell numbers wrap, so only a sliver of them may pass for the future.
	out.Horizon = min(uint64(clockSlack/cell)+1, 1<<(64-out.CountBits-12))
}

// cellWords returns the length of a limit's slice of meshd_cells.
func cellWords(l *gen.MeshdLimit) uint32 { return l.SetCount * uint32(ways) * uint32(l.WordsPerKey) }

// owes mirrors owed in bpf/keys.h.
func owes(l *gen.MeshdLimit, word, moment uint64) bool {
	if !isWindow(l) {
		return debtOf(l, word, moment) > 0
	}
	age := int64((moment-word>>l.CountBits)<<l.CountBits) >> l.CountBits
	return word&(1<<l.CountBits-1) > 1 && age >= -int64(l.Horizon) && age < int64(l.CellCount)
}

func debtOf(l *gen.MeshdLimit, word, moment uint64) uint64 {
	if debt := word - moment; debt <= l.Horizon {
		return debt
	}
	return 0
}
