package host

import (
	"context"
	"slices"
	"syscall"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/meshd/meshd/internal/rtnl"
)

// gather is how long a change waits for those that come with it.
const gather = 20 * time.Millisecond

// Watch calls changed soon after the result of Interfaces or OwnAddresses may have changed, once for a
// burst of changes. It also calls it at the start, and whenever notifications may have been lost. It
// returns when ctx ends.
func Watch(ctx context.Context, changed func()) {
	rtnl.Follow(ctx, func(feed rtnl.Feed) error {
		for {
			changed()
			if err := awaitChange(feed); err != nil {
				return err
			}
		}
	}, unix.RTNLGRP_LINK, unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV6_IFADDR, unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV6_ROUTE)
}

func awaitChange(feed rtnl.Feed) error {
	var deadline time.Time
	for deadline.IsZero() || time.Now().Before(deadline) {
		messages, err := feed.Next(deadline)
		if err != nil {
			return err
		}
		if deadline.IsZero() && slices.ContainsFunc(messages, matters) {
			deadline = time.Now().Add(gather)
		}
	}
	return nil
}

// matters leaves out routes other than local ones. Those are followed because they come after their
// address, for IPv6 by a second or more, and can come without one.
func matters(m syscall.NetlinkMessage) bool {
	if m.Header.Type != unix.RTM_NEWROUTE && m.Header.Type != unix.RTM_DELROUTE {
		return true
	}
	return len(m.Data) >= unix.SizeofRtMsg && nl.DeserializeRtMsg(m.Data).Table == unix.RT_TABLE_LOCAL
}
