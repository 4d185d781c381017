package wire

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// alarm sleeps until a frame arrives or a time comes. It is a timerfd because that has no slack, where
// a poll's own timeout may be a thousandth late and Go's timers a millisecond.
type alarm struct {
	polled  [2]unix.PollFd // the TAP, the timer
	armedAt int64
}

func newAlarm(tap int) (*alarm, error) {
	timer, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("make a timer: %w", err)
	}
	return &alarm{polled: [2]unix.PollFd{
		{Fd: int32(tap), Events: unix.POLLIN},
		{Fd: int32(timer), Events: unix.POLLIN},
	}}, nil
}

// wait reports whether the TAP has something to say. It may return early.
func (a *alarm) wait(until int64) (readable bool, err error) {
	// Setting the timer also clears its last expiry, so it is never read.
	if until != a.armedAt {
		when := unix.ItimerSpec{Value: unix.NsecToTimespec(until)}
		if err := unix.TimerfdSettime(int(a.polled[1].Fd), unix.TFD_TIMER_ABSTIME, &when, nil); err != nil {
			return false, fmt.Errorf("set the timer: %w", err)
		}
		a.armedAt = until
	}
	if _, err := unix.Ppoll(a.polled[:], nil, nil); err != nil && !errors.Is(err, unix.EINTR) {
		return false, fmt.Errorf("poll: %w", err)
	}
	return a.polled[0].Revents != 0, nil
}

func (a *alarm) close() error { return unix.Close(int(a.polled[1].Fd)) }
