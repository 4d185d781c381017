package calls

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/meshd/meshd/bench/sheet"
)

const poolSize = 16

// route is one way to the server.
type route struct {
	name    string
	address netip.AddrPort
}

// The places of the routes in what routesTo returns.
const (
	direct  = iota
	control // the direct route again: what it seems to add is the method's error
	guarded
	firstProxy
)

func routesTo(port uint16, proxies ...route) []route {
	plain := route{"direct", netip.AddrPortFrom(plainHost, port)}
	return append([]route{plain, plain, {"meshd", netip.AddrPortFrom(guardedHost, port)}}, proxies...)
}

// newPools returns a pool for each route.
func (r *rig) newPools(routes []route, e exchange) []*pool {
	pools := make([]*pool, len(routes))
	for i, route := range routes {
		pools[i] = r.newPool(route.address, e, poolSize)
	}
	return pools
}

// alternate samples each subject in turn, after a round that warms them up.
func alternate[S, T any](r *rig, rounds int, subjects []S, sample func(S) (T, error)) ([][]T, error) {
	samplers := make([]func() (T, error), len(subjects))
	for i, subject := range subjects {
		samplers[i] = func() (T, error) { return sample(subject) }
	}
	if _, err := sheet.Interleave(r.ctx, 1, samplers...); err != nil {
		return nil, err
	}
	return sheet.Interleave(r.ctx, rounds, samplers...)
}

// added is what meshd and each proxy add to a direct call of the same round.
func added(name string, routes []route, samples [][]time.Duration) sheet.Figure {
	over := func(i int) float64 { return sheet.Micros(sheet.Over(samples[i], samples[direct])) }
	f := sheet.Figure{
		Name: name, Unit: "µs", Value: over(guarded),
		Note: fmt.Sprintf("direct %.1f µs; direct again %+.2f µs", sheet.Micros(sheet.Median(samples[direct])), over(control)),
	}
	for i := firstProxy; i < len(routes); i++ {
		f.Peers = append(f.Peers, sheet.Peer{Name: routes[i].name, Value: over(i)})
	}
	return f.AtMostTimes(0.2)
}

// beside is the median of the first route's samples, with those of the others as its peers.
func beside(name string, routes []route, samples [][]time.Duration) sheet.Figure {
	f := sheet.Figure{Name: name, Unit: "µs", Value: sheet.Micros(sheet.Median(samples[0]))}
	for i := 1; i < len(routes); i++ {
		f.Peers = append(f.Peers, sheet.Peer{Name: routes[i].name, Value: sheet.Micros(sheet.Median(samples[i]))})
	}
	return f
}
