package neighbour

import (
	"net"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/meshd/meshd/internal/rtnl"
)

// gatewaysLast spares a router with a full table from listing it at every failure.
const gatewaysLast = 10 * time.Second

// origin is where a solicitation comes from.
type origin struct {
	mac  net.HardwareAddr
	addr netip.Addr
}

// originFor fails for a host that cannot be solicited: one that is not on Ethernet, or has no route.
func originFor(h host) (origin, bool) {
	link, err := netlink.LinkByIndex(h.index)
	if err != nil {
		return origin{}, false
	}
	attrs := link.Attrs()
	if attrs.EncapType != "ether" || attrs.RawFlags&unix.IFF_NOARP != 0 || len(attrs.HardwareAddr) != len(placeholder) {
		return origin{}, false
	}
	routes, err := netlink.RouteGetWithOptions(h.addr.AsSlice(), &netlink.RouteGetOptions{OifIndex: h.index})
	if err != nil || len(routes) == 0 {
		return origin{}, false
	}
	source, ok := netip.AddrFromSlice(routes[0].Src)
	return origin{attrs.HardwareAddr, source.Unmap()}, ok
}

// gateways is a recent list of the next hops in all routing tables.
type gateways struct {
	addrs  map[netip.Addr]bool
	listed time.Time
}

// include says yes when it cannot tell.
func (g *gateways) include(addr netip.Addr) bool {
	if time.Since(g.listed) > gatewaysLast {
		addrs, err := rtnl.Dump(listGateways)
		if err != nil {
			return true
		}
		g.addrs, g.listed = addrs, time.Now()
	}
	return g.addrs[addr]
}

func listGateways() (map[netip.Addr]bool, error) {
	addrs := make(map[netip.Addr]bool)
	add := func(gateway net.IP, via netlink.Destination) {
		if otherFamily, ok := via.(*netlink.Via); ok {
			gateway = otherFamily.Addr
		}
		if addr, ok := netip.AddrFromSlice(gateway); ok {
			addrs[addr.Unmap()] = true
		}
	}
	everyTable := &netlink.Route{Table: unix.RT_TABLE_UNSPEC}
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		err := netlink.RouteListFilteredIter(family, everyTable, netlink.RT_FILTER_TABLE, func(route netlink.Route) bool {
			add(route.Gw, route.Via)
			for _, hop := range route.MultiPath {
				add(hop.Gw, hop.Via)
			}
			return true
		})
		if err != nil {
			return nil, err
		}
	}
	return addrs, nil
}
