// Package wire is the agent's TAP device. The data plane redirects to it each packet that must wait,
// and gets it back at its departure time. Packets that the agent makes itself go in the same way.
//
// A held frame carries its departure, in little-endian nanoseconds of CLOCK_MONOTONIC, over the first
// eight bytes of its MAC addresses. The rest is the data plane's business, and comes back unchanged.
package wire

import (
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	tunPath = "/dev/net/tun"
	alias   = "meshd: holds queued packets"

	// vnetHeaderSize is that of struct virtio_net_hdr, which carries a frame's offload state.
	vnetHeaderSize     = 10
	ethernetHeaderSize = 14
	largestMTU         = 65535 - ethernetHeaderSize

	// ringFrames is the longest ring that recent kernels allow. The data plane leaves fewer unread,
	// so none is lost however late the agent reads.
	ringFrames = 32767

	addrGenModeNone = 1 // IN6_ADDR_GEN_MODE_NONE
)

var (
	deviceName = regexp.MustCompile(`^meshd\d+$`)

	// ownMAC lands in the top bytes of the departure of any frame that the host's own stack sends
	// here, and puts it centuries ahead.
	ownMAC = net.HardwareAddr{0xfe, 0xff, 'm', 'e', 's', 'h'}
)

// Wire is a TAP device that lasts until Close, or until the process ends.
type Wire struct {
	file  *os.File
	conn  syscall.RawConn
	index int
}

// Is reports whether an interface is the Wire of any agent, even one that is still being set up.
func Is(link netlink.Link) bool {
	tap, ok := link.(*netlink.Tuntap)
	return ok && tap.NonPersist && tap.Mode == netlink.TUNTAP_MODE_TAP && deviceName.MatchString(tap.Name)
}

// Open makes the device in the calling thread's network namespace, and brings it up.
func Open() (*Wire, error) {
	fd, err := unix.Open(tunPath, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("queues and timeouts need %s (%w); run modprobe tun, or pass the device into the container", tunPath, err)
	}
	// Wrapped while it still blocks, the descriptor stays out of Go's poller, which would wake a
	// second thread for every frame.
	w := &Wire{file: os.NewFile(uintptr(fd), tunPath)}
	if err := w.create(fd); err != nil {
		return nil, errors.Join(fmt.Errorf("make the TAP device: %w", err), w.file.Close())
	}
	return w, nil
}

func (w *Wire) create(fd int) error {
	request, err := unix.NewIfreq("meshd%d")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		return err
	}
	if err := errors.Join(setOffloads(fd), unix.SetNonblock(fd, true)); err != nil {
		return err
	}
	link, err := netlink.LinkByName(request.Name())
	if err != nil {
		return err
	}
	w.index = link.Attrs().Index
	if w.conn, err = w.file.SyscallConn(); err != nil {
		return err
	}
	return configure(link)
}

// setOffloads keeps super-packets whole. Those of UDP are split before Linux 6.2.
func setOffloads(fd int) error {
	const tcp = unix.TUN_F_CSUM | unix.TUN_F_TSO4 | unix.TUN_F_TSO6 | unix.TUN_F_TSO_ECN
	err := unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, tcp|unix.TUN_F_USO4|unix.TUN_F_USO6)
	if errors.Is(err, unix.EINVAL) {
		return unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, tcp)
	}
	return err
}

// configure makes the device silent and lossless before it comes up.
func configure(link netlink.Link) error {
	noAddresses := netlink.LinkSetIP6AddrGenMode(link, addrGenModeNone)
	if errors.Is(noAddresses, unix.EAFNOSUPPORT) {
		noAddresses = nil // The host has no IPv6.
	}
	err := errors.Join(
		noAddresses,
		netlink.LinkSetTxQLen(link, ringFrames),
		netlink.LinkSetAlias(link, alias),
		netlink.LinkSetHardwareAddr(link, ownMAC),
		netlink.LinkSetARPOff(link),
		netlink.LinkSetMulticastOff(link),
		netlink.LinkSetMTU(link, largestMTU),
		netlink.QdiscReplace(&netlink.GenericQdisc{
			QdiscAttrs: netlink.QdiscAttrs{LinkIndex: link.Attrs().Index, Parent: netlink.HANDLE_ROOT},
			QdiscType:  "noqueue",
		}),
	)
	if err != nil {
		return err
	}
	return netlink.LinkSetUp(link)
}

// Index returns the device's interface index.
func (w *Wire) Index() int { return w.index }

// Send injects an Ethernet frame, whose checksums are complete, now. Any goroutine may call it.
func (w *Wire) Send(frame []byte) error {
	return w.use("send a frame", func(fd int) error {
		var buffer [256]byte // begins with a header that asks for no offloads
		_, err := unix.Write(fd, append(buffer[:vnetHeaderSize], frame...))
		return err
	})
}

// Close removes the device, at once or, if Run is under way, when that returns.
func (w *Wire) Close() error { return w.file.Close() }

// use keeps the descriptor open while f runs.
func (w *Wire) use(doing string, f func(fd int) error) error {
	var failure error
	err := w.conn.Control(func(fd uintptr) { failure = f(int(fd)) })
	if err = errors.Join(err, failure); err != nil {
		return fmt.Errorf("%s on the TAP device: %w", doing, err)
	}
	return nil
}
