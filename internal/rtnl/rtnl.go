// Package rtnl hides the two ways in which routing netlink loses information: a dump that a change
// interrupts, and a subscription that overflows.
package rtnl

import (
	"context"
	"errors"
	"log/slog"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

const (
	dumpAttempts     = 20
	resubscribeAfter = 250 * time.Millisecond
)

// Dump calls list until no change interrupts it. A partial list is never returned as a whole one.
func Dump[T any](list func() (T, error)) (T, error) {
	for attempt := 1; ; attempt++ {
		result, err := list()
		if !errors.Is(err, netlink.ErrDumpInterrupted) || attempt == dumpAttempts {
			return result, err
		}
		time.Sleep(time.Duration(attempt) * time.Millisecond)
	}
}

// Feed is a subscription to the kernel's notifications.
type Feed struct {
	socket *nl.NetlinkSocket
}

// Next waits for notifications. It returns none if the deadline comes first; the zero time never does.
func (f Feed) Next(deadline time.Time) ([]syscall.NetlinkMessage, error) {
	var timeout unix.Timeval
	if !deadline.IsZero() {
		timeout = unix.NsecToTimeval(max(time.Until(deadline), time.Millisecond).Nanoseconds())
	}
	if err := f.socket.SetReceiveTimeout(&timeout); err != nil {
		return nil, err
	}
	messages, from, err := f.socket.Receive()
	switch {
	case errors.Is(err, unix.EAGAIN):
		return nil, nil
	case err != nil || from.Pid != nl.PidKernel:
		return nil, err
	}
	return messages, nil
}

// Follow calls read with a subscription to the groups, and with a new one each time it fails, until
// ctx ends. Notifications are lost in between, so read must begin by listing what it follows. It runs
// on the caller's goroutine, and so in the caller's network namespace.
func Follow(ctx context.Context, read func(Feed) error, groups ...uint) {
	for {
		err := subscribe(ctx, read, groups)
		if ctx.Err() != nil {
			return
		}
		if !errors.Is(err, unix.ENOBUFS) {
			slog.Warn("lost track of network changes; subscribing again", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(resubscribeAfter):
		}
	}
}

func subscribe(ctx context.Context, read func(Feed) error, groups []uint) error {
	socket, err := nl.Subscribe(unix.NETLINK_ROUTE, groups...)
	if err != nil {
		return err
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, socket.Close)()
	return read(Feed{socket})
}
