package host

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/meshd/meshd/internal/rtnl"
)

// OwnAddresses returns, sorted, the destinations that this host takes as its own: the local, broadcast
// and anycast routes of its local table, the addresses to which every host listens, and those of its
// interfaces. The last have no local route while a link is down, and must be guarded the moment it is up.
func OwnAddresses() ([]netip.Prefix, error) {
	own := []netip.Prefix{
		netip.MustParsePrefix("255.255.255.255/32"),
		netip.MustParsePrefix("224.0.0.1/32"),
		netip.MustParsePrefix("ff02::1/128"),
	}
	handle, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err == nil {
		defer handle.Close()
		// Without this the kernel ignores the filter and sends every table, of which a router's are vast.
		err = handle.SetStrictCheck(true)
	}
	if err != nil {
		return nil, fmt.Errorf("list the local routing table: %w", err)
	}
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		routes, err := rtnl.Dump(func() ([]netlink.Route, error) {
			return handle.RouteListFiltered(family, &netlink.Route{Table: unix.RT_TABLE_LOCAL}, netlink.RT_FILTER_TABLE)
		})
		if err != nil && !errors.Is(err, unix.ENOENT) { // The table is made with its first route.
			return nil, fmt.Errorf("list the local routing table: %w", err)
		}
		for _, route := range routes {
			if prefix, ok := ownPrefix(route); ok {
				own = append(own, prefix)
			}
		}
	}
	addresses, err := rtnl.Dump(func() ([]netlink.Addr, error) { return handle.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, fmt.Errorf("list the addresses: %w", err)
	}
	for _, address := range addresses {
		if addr, ok := netip.AddrFromSlice(address.IP); ok {
			own = append(own, netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen()))
		}
	}
	slices.SortFunc(own, netip.Prefix.Compare)
	return slices.Compact(own), nil
}

func ownPrefix(route netlink.Route) (netip.Prefix, bool) {
	delivered := route.Type == unix.RTN_LOCAL || route.Type == unix.RTN_BROADCAST || route.Type == unix.RTN_ANYCAST
	if !delivered || route.Dst == nil {
		return netip.Prefix{}, false
	}
	addr, ok := netip.AddrFromSlice(route.Dst.IP)
	if route.Family == netlink.FAMILY_V4 {
		addr = addr.Unmap()
	}
	bits, _ := route.Dst.Mask.Size()
	return netip.PrefixFrom(addr, bits).Masked(), ok
}
