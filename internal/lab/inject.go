package lab

import (
	"context"
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Injector sends raw frames out of one interface.
type Injector struct {
	fd int
}

// NewInjector opens a packet socket on the named interface. Frames pass its egress hooks.
func (n *Namespace) NewInjector(name string) (*Injector, error) {
	link, err := n.Link(name)
	if err != nil {
		return nil, err
	}
	i := &Injector{}
	err = n.Do(func() (err error) {
		i.fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("open a packet socket: %w", err)
	}
	if err := unix.Bind(i.fd, &unix.SockaddrLinklayer{Ifindex: link.Attrs().Index}); err != nil {
		return nil, errors.Join(fmt.Errorf("bind to %s: %w", name, err), i.Close())
	}
	return i, nil
}

// Send sends each frame once.
func (i *Injector) Send(frames ...[]byte) error {
	_, err := i.Flood(context.Background(), frames, len(frames))
	return err
}

// mmsghdr is struct mmsghdr, which x/sys lacks.
type mmsghdr struct {
	header unix.Msghdr
	_      uint32
}

// Flood sends count frames as fast as it can, going round the given ones. It stops early when ctx
// ends, and returns how many it sent. A frame that a hook drops counts as sent.
func (i *Injector) Flood(ctx context.Context, frames [][]byte, count int) (int, error) {
	const batch = 64
	if len(frames) == 0 {
		return 0, nil
	}
	// The list runs one batch past the last frame, so that a batch may start at any of them.
	messages := make([]mmsghdr, len(frames)+batch)
	for m := range messages {
		frame := frames[m%len(frames)]
		vector := &unix.Iovec{Base: unsafe.SliceData(frame)}
		vector.SetLen(len(frame))
		messages[m].header.Iov = vector
		messages[m].header.SetIovlen(1)
	}
	sent := 0
	for sent < count && ctx.Err() == nil {
		n, _, errno := unix.Syscall6(unix.SYS_SENDMMSG, uintptr(i.fd),
			uintptr(unsafe.Pointer(&messages[sent%len(frames)])), uintptr(min(batch, count-sent)), 0, 0, 0)
		switch errno {
		case 0:
			sent += int(n)
		case unix.ENOBUFS:
			sent++
		case unix.EINTR:
		default:
			return sent, fmt.Errorf("send frames: %w", errno)
		}
	}
	return sent, nil
}

// Close closes the socket.
func (i *Injector) Close() error { return unix.Close(i.fd) }
