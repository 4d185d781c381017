package host_test

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/meshd/meshd/internal/host"
	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/lab/labtest"
	"github.com/meshd/meshd/internal/wire"
)

func TestMain(m *testing.M) { labtest.Main(m) }

func addVeth(t *testing.T, ns *lab.Namespace, name, peer string) {
	labtest.Check(t, ns.Netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: name}, PeerName: peer}))
}

func addLocalRoute(t *testing.T, ns *lab.Namespace, prefix string, table int) {
	destination, err := netlink.ParseIPNet(prefix)
	labtest.Check(t, err)
	labtest.Check(t, ns.Netlink.RouteAdd(&netlink.Route{
		LinkIndex: 1, Dst: destination, Table: table, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST,
	}))
}

func names(patterns ...string) (string, error) {
	links, err := host.Interfaces(patterns)
	var list []string
	for _, link := range links {
		list = append(list, link.Attrs().Name)
	}
	slices.Sort(list)
	return strings.Join(list, " "), err
}

func TestInterfacesByDefaultNameAndPattern(t *testing.T) {
	ns := labtest.Pair(t, lab.Veth).Client
	addVeth(t, ns, "veth1", "meshd7")
	veth, err := ns.Link("veth1")
	labtest.Check(t, err)
	labtest.Check(t, ns.Netlink.LinkAddAltName(veth, "uplink"))
	labtest.Check(t, ns.Do(func() error {
		tap, err := wire.Open()
		if err != nil {
			return err
		}
		defer tap.Close()
		labtest.Check(t, ns.AddAddresses("meshd0", "10.9.0.1/24"))

		for patterns, want := range map[string]string{
			"":             "eth0 lo",
			"*":            "eth0 lo meshd7 veth1",
			"veth* v* lo":  "lo veth1",
			"meshd0 later": "",
			"uplink":       "veth1",
			"up*":          "",
		} {
			if got, err := names(strings.Fields(patterns)...); got != want || err != nil {
				t.Errorf("patterns %q gave %q, %v; want %q", patterns, got, err, want)
			}
		}
		if _, err := names("eth["); err == nil {
			t.Error("a malformed pattern was accepted")
		}
		return nil
	}))
}

func TestOwnAddressesAreTheLocalTable(t *testing.T) {
	ns := labtest.Pair(t, lab.Veth).Client
	addLocalRoute(t, ns, "192.0.2.0/24", unix.RT_TABLE_LOCAL)
	addLocalRoute(t, ns, "0.0.0.0/0", 100) // A transparent proxy's route does not make every address ours.
	var own []netip.Prefix
	labtest.Check(t, ns.Do(func() (err error) {
		own, err = host.OwnAddresses()
		return err
	}))
	for address, want := range map[string]bool{
		"10.0.0.1": true, "10.0.0.255": true, "127.8.8.8": true, "192.0.2.9": true, "255.255.255.255": true,
		"224.0.0.1": true, "fd00::1": true, "::1": true, "ff02::1": true,
		"10.0.0.2": false, "fd00::2": false, "ff05::9": false, "198.51.100.1": false,
	} {
		if slices.ContainsFunc(own, func(p netip.Prefix) bool { return p.Contains(netip.MustParseAddr(address)) }) != want {
			t.Errorf("%s is own: want %v in %v", address, want, own)
		}
	}
	if !slices.IsSortedFunc(own, netip.Prefix.Compare) {
		t.Errorf("not sorted: %v", own)
	}
}

func TestOwnAddressesOutlastALinkThatIsDown(t *testing.T) {
	ns := labtest.Pair(t, lab.Veth).Client
	labtest.Check(t, ns.Sysctl("net.ipv6.conf.all.keep_addr_on_down", "1"))
	link, err := ns.Link(lab.Device)
	labtest.Check(t, err)
	labtest.Check(t, ns.Netlink.LinkSetDown(link))
	labtest.Check(t, ns.Do(func() error {
		own, err := host.OwnAddresses()
		if !slices.Contains(own, netip.MustParsePrefix("fd00::1/128")) {
			t.Errorf("fd00::1 is not in %v", own)
		}
		return err
	}))
}

// watch returns a function that waits until what the watcher last saw has the given text in it.
// Each call of changed waits for the gate.
func watch(t *testing.T, ns *lab.Namespace, gate <-chan struct{}) (sees func(string)) {
	var seen atomic.Pointer[string]
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() {
		done <- ns.Do(func() error {
			host.Watch(ctx, func() {
				links, linksErr := names("*")
				own, ownErr := host.OwnAddresses()
				seen.Store(new(fmt.Sprint(links, own, linksErr, ownErr)))
				select {
				case <-gate:
				case <-ctx.Done():
				}
			})
			return nil
		})
	}()
	t.Cleanup(func() {
		cancel()
		labtest.Check(t, <-done)
	})
	return func(text string) {
		t.Helper()
		labtest.Eventually(t, "the watcher to see "+text, func() bool {
			last := seen.Load()
			return last != nil && strings.Contains(*last, text)
		})
	}
}

func TestWatchFollowsLinksAddressesAndLocalRoutes(t *testing.T) {
	ns, gate := labtest.Namespace(t), make(chan struct{})
	close(gate)
	sees := watch(t, ns, gate)
	sees("lo")
	addVeth(t, ns, "new0", "new1")
	sees("new0 new1")
	labtest.Check(t, ns.AddAddresses("lo", "fd07::7/128"))
	sees("fd07::7/128")
	addLocalRoute(t, ns, "192.0.2.0/24", unix.RT_TABLE_LOCAL)
	sees("192.0.2.0/24")
}

func TestWatchSurvivesLostNotifications(t *testing.T) {
	ns, gate := labtest.Namespace(t), make(chan struct{})
	sees := watch(t, ns, gate)
	sees("lo")
	for i := range 2000 { // Far more than a socket's buffer takes.
		addLocalRoute(t, ns, fmt.Sprintf("10.1.%d.%d/32", i/250, i%250), 100)
	}
	addVeth(t, ns, "lost0", "lost1")
	close(gate)
	sees("lost0")
	addVeth(t, ns, "next0", "next1")
	sees("next0")
}

func TestOwnAddressesReadsNoOtherTable(t *testing.T) {
	const routes = 1000
	ns := labtest.Namespace(t)
	for i := range routes {
		addLocalRoute(t, ns, fmt.Sprintf("10.1.%d.%d/32", i/256, i%256), unix.RT_TABLE_MAIN)
	}
	labtest.Check(t, ns.Do(func() (err error) {
		if allocations := testing.AllocsPerRun(1, func() { _, err = host.OwnAddresses() }); allocations > routes {
			t.Errorf("%v allocations beside %d routes of another table", allocations, routes)
		}
		return err
	}))
}

func TestOwnAddressesNeedsNoLocalTable(t *testing.T) {
	labtest.Check(t, labtest.Namespace(t).Do(func() error {
		// Unlike the lab's, this namespace has never had its loopback up.
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		_, err := host.OwnAddresses()
		return err
	}))
}
