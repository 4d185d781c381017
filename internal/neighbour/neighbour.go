// Package neighbour lets the data plane see calls to a host that has vanished from the local network.
//
// While the kernel cannot resolve a neighbour, packets to it never reach TC. So when resolution of a
// guarded address fails, a placeholder MAC address is planted in its entry. Packets then flow again, and
// the data plane answers those that bear it.
//
// The entry is planted in the state PROBE, from which the kernel itself fails it some three seconds
// later. Each such failure plants it again, so a placeholder never outlasts its agent for longer than
// that. Meanwhile the agent solicits the host, since the kernel's probes go to the placeholder.
package neighbour

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/meshd/meshd/internal/rtnl"
)

const (
	// maxPlanted bounds the broadcasts, and keeps well below the 1,024 entries of the kernel's table.
	maxPlanted = 128
	// forgetAfter is how long an entry is kept up with no packet sent to it.
	forgetAfter = 5 * time.Minute
	// Answers are read at every tick, and hosts solicited at every other.
	tick = 250 * time.Millisecond

	// clockTick is the unit of an entry's ages.
	clockTick = 10 * time.Millisecond
)

// placeholder is a locally administered address that spells meshd. The data plane knows it too.
var placeholder = net.HardwareAddr{0x02, 'm', 'e', 's', 'h', 'd'}

// host names one entry of the neighbour table.
type host struct {
	index int
	addr  netip.Addr
}

func (h host) entry() *netlink.Neigh {
	return &netlink.Neigh{LinkIndex: h.index, IP: h.addr.AsSlice()}
}

type keeper struct {
	guarded     func(netip.Addr) bool
	forgetAfter time.Duration

	planted  map[host]origin
	gateways gateways
	asker    *asker // open only while something is planted
	ticks    int
}

// Run keeps placeholders for the vanished hosts whose address is guarded, until ctx ends, and then
// removes them. It works in the calling thread's network namespace. It fails, at once, if it may not
// open raw sockets.
func Run(ctx context.Context, guarded func(netip.Addr) bool) error {
	return (&keeper{guarded: guarded, forgetAfter: forgetAfter}).run(ctx)
}

func (k *keeper) run(ctx context.Context) error {
	trial, err := newAsker()
	if err != nil {
		return err
	}
	trial.close()

	k.planted = make(map[host]origin)
	rtnl.Follow(ctx, k.follow, unix.RTNLGRP_NEIGH)
	for h := range k.planted {
		k.uproot(h)
	}
	k.rest()
	return nil
}

func (k *keeper) follow(feed rtnl.Feed) error {
	entries, err := rtnl.Dump(func() ([]netlink.Neigh, error) { return netlink.NeighList(0, netlink.FAMILY_ALL) })
	if err != nil {
		return err
	}
	clear(k.planted)
	for i := range entries {
		k.observe(&entries[i], false)
	}
	var nextTick time.Time
	for {
		if len(k.planted) == 0 {
			k.rest()
			nextTick = time.Time{}
		} else if !time.Now().Before(nextTick) {
			k.tend()
			nextTick = time.Now().Add(tick)
		}
		messages, err := feed.Next(nextTick)
		if err != nil {
			return err
		}
		for _, m := range messages {
			k.hear(m)
		}
	}
}

func (k *keeper) hear(m syscall.NetlinkMessage) {
	if m.Header.Type != unix.RTM_NEWNEIGH && m.Header.Type != unix.RTM_DELNEIGH {
		return
	}
	if entry, err := netlink.NeighDeserialize(m.Data); err == nil {
		// Deleting an entry fails it first. That bears the deleter's port, where a real failure bears none.
		k.observe(entry, m.Header.Type == unix.RTM_DELNEIGH || entry.State == netlink.NUD_FAILED && m.Header.Pid != 0)
	}
}

func (k *keeper) observe(entry *netlink.Neigh, deleted bool) {
	addr, ok := netip.AddrFromSlice(entry.IP)
	if !ok || entry.Family != netlink.FAMILY_V4 && entry.Family != netlink.FAMILY_V6 {
		return
	}
	h := host{entry.LinkIndex, addr}
	_, known := k.planted[h]
	switch {
	case deleted:
		delete(k.planted, h)
	case entry.State == netlink.NUD_FAILED:
		delete(k.planted, h)
		if k.worthPlanting(entry) && k.take(h) {
			k.plant(h)
		}
	case bytes.Equal(entry.HardwareAddr, placeholder):
		if !known {
			k.take(h) // An earlier agent's, or one from before notifications were lost.
		}
	case len(entry.HardwareAddr) > 0:
		delete(k.planted, h)
	}
}

// worthPlanting leaves out entries that nobody calls any more, and those that another program keeps.
func (k *keeper) worthPlanting(entry *netlink.Neigh) bool {
	return time.Duration(entry.Used)*clockTick < k.forgetAfter &&
		entry.Flags&(netlink.NTF_EXT_LEARNED|netlink.NTF_PROXY) == 0 && entry.FlagsExt&netlink.NTF_EXT_MANAGED == 0
}

// take makes the host one to solicit, if it may have a placeholder. A gateway may not: the kernel
// chooses among routes by whether their gateway has failed.
func (k *keeper) take(h host) bool {
	if len(k.planted) >= maxPlanted || !k.guarded(h.addr) || k.gateways.include(h.addr) {
		return false
	}
	from, ok := originFor(h)
	if !ok {
		return false
	}
	if k.asker == nil {
		var err error
		if k.asker, err = newAsker(); err != nil {
			slog.Warn("cannot look for a vanished neighbour", "address", h.addr, "error", err)
			return false
		}
	}
	k.planted[h] = from
	return true
}

// plant appends rather than replaces, so the kernel keeps a real address that has just come in.
func (k *keeper) plant(h host) {
	entry := h.entry()
	entry.State, entry.HardwareAddr = netlink.NUD_PROBE, placeholder
	if err := netlink.NeighAppend(entry); err != nil {
		delete(k.planted, h)
		warn("cannot mark a neighbour as vanished", h, err)
	}
}

// uproot deletes the entry, unless it has a real address by now. The next packet resolves it afresh.
func (k *keeper) uproot(h host) {
	delete(k.planted, h)
	entries, err := rtnl.Dump(func() ([]netlink.Neigh, error) { return netlink.NeighList(h.index, netlink.FAMILY_ALL) })
	for _, entry := range entries {
		if entry.IP.Equal(h.addr.AsSlice()) && bytes.Equal(entry.HardwareAddr, placeholder) {
			err = netlink.NeighDel(h.entry())
		}
	}
	if err != nil {
		warn("cannot remove a neighbour's placeholder, which will lapse by itself", h, err)
	}
}

// tend reads the answers itself, because the kernel ignores some: any ARP reply within a second of the
// planting, and every advertisement by an IPv6 proxy.
func (k *keeper) tend() {
	for _, h := range k.asker.answers() {
		if _, ok := k.planted[h]; ok {
			k.uproot(h)
		}
	}
	for h, from := range k.planted {
		if !k.guarded(h.addr) {
			k.uproot(h)
		} else if k.ticks%2 == 0 {
			k.asker.solicit(h, from)
		}
	}
	k.ticks++
}

func (k *keeper) rest() {
	if k.asker != nil {
		k.asker.close()
		k.asker, k.ticks = nil, 0
	}
}

func warn(message string, h host, err error) {
	if !errors.Is(err, unix.ENODEV) && !errors.Is(err, unix.ENOENT) {
		slog.Warn(message, "address", h.addr, "interface", h.index, "error", err)
	}
}
