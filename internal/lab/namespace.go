// Package lab builds throw-away networks for the demo, the tests and the benchmarks. Everything it
// makes is held by file descriptors, so nothing outlives the process, however that ends.
package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"strings"
	"sync"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// Namespace is an anonymous network namespace whose loopback device is up.
type Namespace struct {
	// Netlink acts on this namespace from any thread.
	Netlink *netlink.Handle

	handle netns.NsHandle

	mu     sync.RWMutex
	closed bool
	owned  []io.Closer
}

// NewNamespace makes a namespace in which IPv6 addresses are usable at once.
func NewNamespace() (*Namespace, error) {
	n := &Namespace{}
	err := visit(func() (err error) {
		n.handle, err = netns.New()
		return err
	}, func() (err error) {
		n.Netlink, err = netlink.NewHandle(unix.NETLINK_ROUTE)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("create a network namespace: %w", err)
	}
	err = errors.Join(
		n.Sysctl("net.ipv6.conf.default.accept_dad", "0"),
		n.Sysctl("net.ipv6.conf.default.router_solicitations", "0"),
		n.bringUp("lo"),
		n.awaitAddress(net.IPv6loopback),
	)
	if err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

// visit runs f on a thread that enter has moved to another namespace, and moves the thread back.
func visit(enter, f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := netns.Get()
	if err != nil {
		return fmt.Errorf("open the current namespace: %w", err)
	}
	defer home.Close()
	if err := enter(); err != nil {
		return err
	}
	defer func() {
		if err := netns.Set(home); err != nil {
			panic(fmt.Sprintf("a thread is stranded in a lab namespace: %v", err))
		}
	}()
	return f()
}

// Do runs f inside the namespace, on the calling goroutine. Sockets that f opens stay in the
// namespace. Goroutines that it starts are outside.
func (n *Namespace) Do(f func() error) error {
	return visit(func() error {
		n.mu.RLock()
		defer n.mu.RUnlock()
		if n.closed {
			return fmt.Errorf("enter a namespace: %w", net.ErrClosed)
		}
		return netns.Set(n.handle)
	}, f)
}

// FD returns the descriptor that holds the namespace. It is valid until Close.
func (n *Namespace) FD() int { return int(n.handle) }

// Dial connects from the namespace to a literal address. It fits http.Transport.DialContext.
func (n *Namespace) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return n.DialWith(ctx, &net.Dialer{KeepAlive: -1}, network, address)
}

// DialWith is Dial with a dialer of the caller's.
func (n *Namespace) DialWith(ctx context.Context, d *net.Dialer, network, address string) (conn net.Conn, err error) {
	err = n.Do(func() error {
		conn, err = d.DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Listen opens a stream listener in the namespace. It speaks plain TCP and sends no keep-alives.
func (n *Namespace) Listen(network, address string) (l net.Listener, err error) {
	config := net.ListenConfig{KeepAlive: -1}
	config.SetMultipathTCP(false)
	err = n.Do(func() error {
		l, err = config.Listen(context.Background(), network, address)
		return err
	})
	return l, err
}

// ListenPacket opens a datagram socket in the namespace.
func (n *Namespace) ListenPacket(network, address string) (conn net.PacketConn, err error) {
	err = n.Do(func() error {
		conn, err = new(net.ListenConfig).ListenPacket(context.Background(), network, address)
		return err
	})
	return conn, err
}

// Sysctl sets one of the namespace's own parameters, such as net.ipv4.ip_forward.
func (n *Namespace) Sysctl(name, value string) error {
	return n.Do(func() error {
		return os.WriteFile("/proc/sys/"+strings.ReplaceAll(name, ".", "/"), []byte(value), 0)
	})
}

// own has Close close c.
func (n *Namespace) own(c io.Closer) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.owned = append(n.owned, c)
}

// Close lets go of the namespace. The kernel deletes it when its last socket and process are gone.
// Closing it again does nothing.
func (n *Namespace) Close() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		return nil
	}
	n.closed = true
	var errs []error
	for _, c := range n.owned {
		errs = append(errs, c.Close())
	}
	n.Netlink.Close()
	return errors.Join(append(errs, n.handle.Close())...)
}
