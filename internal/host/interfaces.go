// Package host tells which interfaces and addresses this host has, and when they change. It asks only
// netlink, which answers for the caller's network namespace; sysfs may show another's.
package host

import (
	"fmt"
	"path"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/meshd/meshd/internal/rtnl"
	"github.com/meshd/meshd/internal/wire"
)

// Interfaces returns the interfaces that one of the names or glob patterns matches, in order of index.
// With no patterns it returns every interface that has an address. An agent's TAP is never among them.
func Interfaces(patterns []string) ([]netlink.Link, error) {
	for _, pattern := range patterns {
		if _, err := path.Match(pattern, ""); err != nil {
			return nil, fmt.Errorf("interface pattern %q: %w", pattern, err)
		}
	}
	links, err := rtnl.Dump(netlink.LinkList)
	if err != nil {
		return nil, fmt.Errorf("list interfaces: %w", err)
	}
	wanted := func(attrs *netlink.LinkAttrs) bool { return matches(patterns, attrs) }
	if len(patterns) == 0 {
		addressed, err := addressedIndexes()
		if err != nil {
			return nil, err
		}
		wanted = func(attrs *netlink.LinkAttrs) bool { return addressed[attrs.Index] }
	}
	links = slices.DeleteFunc(links, func(link netlink.Link) bool { return wire.Is(link) || !wanted(link.Attrs()) })
	slices.SortFunc(links, func(a, b netlink.Link) int { return a.Attrs().Index - b.Attrs().Index })
	return links, nil
}

// matches takes an alternative name only when it is spelled out: udev gives most NICs several, which
// would make a pattern catch more than its author sees.
func matches(patterns []string, attrs *netlink.LinkAttrs) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, err := path.Match(pattern, attrs.Name)
		return err == nil && matched || pattern == attrs.Name || slices.Contains(attrs.AltNames, pattern)
	})
}

func addressedIndexes() (map[int]bool, error) {
	addresses, err := rtnl.Dump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, fmt.Errorf("list addresses: %w", err)
	}
	addressed := make(map[int]bool)
	for _, address := range addresses {
		addressed[address.LinkIndex] = true
	}
	return addressed, nil
}
