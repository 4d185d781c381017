package dataplane

import (
	"slices"
	"unsafe"

	"github.com/meshd/meshd/gen"
	"github.com/meshd/meshd/pkg/policy"
)

var protocols = map[policy.Protocol]gen.MeshdProtocol{
	policy.UDP: gen.MeshdProtocolPROTOCOL_UDP, policy.TCP: gen.MeshdProtocolPROTOCOL_TCP,
	policy.RequestReply: gen.MeshdProtocolPROTOCOL_REQUEST_REPLY, policy.HTTP: gen.MeshdProtocolPROTOCOL_HTTP,
}

// NeedsWire reports whether some rule has packets held, or sent by a timer.
func NeedsWire(rules []policy.Rule) bool {
	return slices.ContainsFunc(rules, func(r policy.Rule) bool { return r.TracksCalls() || r.Queues() })
}

// compileRule returns a rule that has no place yet, and no limits.
func compileRule(r policy.Rule) gen.MeshdRule {
	out := gen.MeshdRule{
		Protocol: protocols[r.Protocol], LimitCount: uint8(len(r.Limits)),
		Inbound: r.Inbound != nil, Shadow: r.Mode == policy.Shadow, Tracked: r.TracksCalls(),
		DropOnly: !r.TracksCalls() && !r.Queues(), Counted: units[r.AdmittedUnit()],
		ConnectNs: uint64(r.Timeouts.Connect), ResponseNs: uint64(r.Timeouts.Response), IdleNs: uint64(r.Timeouts.Idle),
	}
	putText(out.Name[:], r.Name)
	for _, l := range r.Limits {
		enforced := l.Mode != policy.Shadow
		out.Units |= 1 << units[l.Unit]
		out.DropOnly = out.DropOnly && (!enforced || l.Action == policy.Drop)
		out.Strict = out.Strict || out.Inbound && l.Unit == policy.Requests && (enforced || out.Shadow)
	}
	if b := r.Bulkhead; b != nil {
		out.MaxSlots = [2]uint32{uint32(b.MaxConnections), uint32(b.MaxRequests)}
		out.Bulkhead = compileGrouping(b.Key)
	}
	if b := r.Breaker; b != nil {
		out.HasBreaker, out.BreakerRejects, out.SlowNs = true, b.Action == policy.Reject, uint64(b.SlowCall)
	}
	return out
}

// putText copies text into a C array of char, and returns its length.
func putText(to []int8, text string) int {
	return copy(unsafe.Slice((*byte)(unsafe.Pointer(&to[0])), len(to)), text)
}

// bytesOf returns the memory of a generated struct, whose padding is explicit and zero.
func bytesOf[T any](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}
