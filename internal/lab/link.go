package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// End describes one end of a link.
type End struct {
	Namespace *Namespace
	Name      string
	Addresses []string // with prefix lengths, as in 10.0.0.1/24
}

// Cable joins two ends. When it returns, both are up and carry traffic.
type Cable func(a, b End) error

// Veth is a Cable made of a veth pair.
func Veth(a, b End) error {
	attrs := netlink.NewLinkAttrs()
	attrs.Name = a.Name
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerNamespace = b.Name, netlink.NsFd(b.Namespace.FD())
	if err := a.Namespace.Netlink.LinkAdd(veth); err != nil {
		return fmt.Errorf("create veth %s: %w", a.Name, err)
	}
	return configure(a, b)
}

// Bridge makes a bridge at the given end, over ports that exist in its namespace.
func Bridge(at End, ports ...string) error {
	n := at.Namespace
	bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs(), MulticastSnooping: new(false)}
	bridge.Name = at.Name
	if err := n.Netlink.LinkAdd(bridge); err != nil {
		return fmt.Errorf("create bridge %s: %w", at.Name, err)
	}
	for _, name := range ports {
		port, err := n.Link(name)
		if err != nil {
			return err
		}
		if err := n.Netlink.LinkSetMaster(port, bridge); err != nil {
			return fmt.Errorf("add %s to %s: %w", name, at.Name, err)
		}
	}
	return configure(at)
}

// configure brings every end up before it waits for any, since a carrier needs both.
func configure(ends ...End) error {
	for _, e := range ends {
		if err := e.Namespace.bringUp(e.Name); err != nil {
			return err
		}
	}
	for _, e := range ends {
		err := settle(e.Name+" to come up", func() bool {
			link, err := e.Namespace.Link(e.Name)
			return err == nil && link.Attrs().RawFlags&unix.IFF_RUNNING != 0
		})
		if err != nil {
			return err
		}
		if err := e.Namespace.AddAddresses(e.Name, e.Addresses...); err != nil {
			return err
		}
	}
	return nil
}

// Link finds an interface by name.
func (n *Namespace) Link(name string) (netlink.Link, error) {
	link, err := n.Netlink.LinkByName(name)
	if err != nil {
		return nil, fmt.Errorf("find %s: %w", name, err)
	}
	return link, nil
}

func (n *Namespace) bringUp(name string) error {
	link, err := n.Link(name)
	if err != nil {
		return err
	}
	if err := n.Netlink.LinkSetUp(link); err != nil {
		return fmt.Errorf("bring %s up: %w", name, err)
	}
	return nil
}

// AddAddresses gives an interface addresses, written with prefix lengths, and waits until they work.
func (n *Namespace) AddAddresses(name string, addresses ...string) error {
	link, err := n.Link(name)
	if err != nil {
		return err
	}
	for _, text := range addresses {
		address, err := netlink.ParseAddr(text)
		if err != nil {
			return err
		}
		address.Flags = unix.IFA_F_NODAD
		if err := n.Netlink.AddrAdd(link, address); err != nil {
			return fmt.Errorf("add %s to %s: %w", text, name, err)
		}
		if err := n.awaitAddress(address.IP); err != nil {
			return err
		}
	}
	return nil
}

// awaitAddress is needed because the kernel finishes IPv6 addresses in the background.
func (n *Namespace) awaitAddress(ip net.IP) error {
	return settle(ip.String()+" to become local", func() bool {
		routes, err := n.Netlink.RouteGet(ip)
		return err == nil && len(routes) > 0 && routes[0].Type == unix.RTN_LOCAL
	})
}

// RouteVia adds a default route through each gateway; give one for each address family.
func (n *Namespace) RouteVia(gateways ...string) error {
	for _, gateway := range gateways {
		if err := n.Netlink.RouteAdd(&netlink.Route{Gw: net.ParseIP(gateway)}); err != nil {
			return fmt.Errorf("route via %s: %w", gateway, err)
		}
	}
	return nil
}

// Forward makes the namespace a router for both address families.
func (n *Namespace) Forward() error {
	return errors.Join(n.Sysctl("net.ipv4.ip_forward", "1"), n.Sysctl("net.ipv6.conf.all.forwarding", "1"))
}

func settle(what string, done func() bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	if err := Await(ctx, done); err != nil {
		return fmt.Errorf("wait for %s: %w", what, err)
	}
	return nil
}

// Await polls done, at first often, until it holds or ctx ends.
func Await(ctx context.Context, done func() bool) error {
	for pause := time.Millisecond; !done(); pause = min(2*pause, 25*time.Millisecond) {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
	return nil
}
