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

// Tracks reports whether the kernel follows a rule's connections, and counts its calls by endpoint.
func Tracks(r policy.Rule) bool {
	return hasRequests(r) || r.Breaker != nil || r.Bulkhead != nil || r.Timeouts != policy.Timeouts{}
}

// NeedsWire reports whether some rule has packets held, or sent by a timer.
func NeedsWire(rules []policy.Rule) bool {
	return slices.ContainsFunc(rules, func(r policy.Rule) bool { return Tracks(r) || slices.ContainsFunc(r.Limits, hasQueue) })
}

func hasRequests(r policy.Rule) bool {
	return r.Protocol == policy.HTTP || r.Protocol == policy.RequestReply
}

// compileRule returns a rule that has no place yet, and no limits.
func compileRule(r policy.Rule) gen.MeshdRule {
	out := gen.MeshdRule{
		Protocol: protocols[r.Protocol], LimitCount: uint8(len(r.Limits)),
		Inbound: r.Inbound != nil, Shadow: r.Mode == policy.Shadow, Tracked: Tracks(r), DropOnly: !Tracks(r),
		ConnectNs: uint64(r.Timeouts.Connect), ResponseNs: uint64(r.Timeouts.Response), IdleNs: uint64(r.Timeouts.Idle),
	}
	putText(out.Name[:], r.Name)
	countsPackets := r.Protocol == policy.UDP
	for _, l := range r.Limits {
		enforced := l.Mode != policy.Shadow
		out.Units |= 1 << units[l.Unit]
		out.DropOnly = out.DropOnly && !hasQueue(l) && (!enforced || l.Action == policy.Drop)
		out.Strict = out.Strict || out.Inbound && l.Unit == policy.Requests && (enforced || out.Shadow)
		countsPackets = countsPackets || l.Unit == policy.Packets || l.Unit == policy.Bytes
	}
	switch {
	case hasRequests(r):
		out.Counted = gen.MeshdUnitUNIT_REQUESTS
	case countsPackets:
		out.Counted = gen.MeshdUnitUNIT_PACKETS
	default:
		out.Counted = gen.MeshdUnitUNIT_CONNECTIONS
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
