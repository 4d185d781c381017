package policy

import "slices"

// HasRequests reports whether the rule's calls are requests rather than connections.
func (r *Rule) HasRequests() bool { return r.Protocol == HTTP || r.Protocol == RequestReply }

// TracksCalls reports whether the rule follows connections, and counts its calls by endpoint.
func (r *Rule) TracksCalls() bool {
	return r.HasRequests() || r.Breaker != nil || r.Bulkhead != nil || r.Timeouts != Timeouts{}
}

// Queues reports whether the rule can make a packet wait.
func (r *Rule) Queues() bool {
	return slices.ContainsFunc(r.Limits, func(l Limit) bool {
		return l.Mode != Shadow && (l.LeakyBucket != nil || l.TokenBucket != nil && l.TokenBucket.Queue > 0)
	})
}

// AdmittedUnit returns the unit in which the rule's admissions are counted.
func (r *Rule) AdmittedUnit() Unit {
	switch {
	case r.HasRequests():
		return Requests
	case r.Protocol == UDP || slices.ContainsFunc(r.Limits, func(l Limit) bool { return l.Unit == Packets || l.Unit == Bytes }):
		return Packets
	}
	return Connections
}
