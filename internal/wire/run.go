package wire

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"runtime"
	"runtime/debug"
	"time"

	"golang.org/x/sys/unix"
)

const (
	beatEvery   = int64(100 * time.Millisecond)
	shrinkEvery = int64(2 * time.Second)

	// longestHold is far beyond any queue. A frame that asks for more is not the data plane's.
	longestHold = uint64(10 * time.Minute)

	// largestFrame is that of BIG TCP, with room for its headers.
	largestFrame = 512<<10 + 4096

	// How many frames go one way before the other way has its turn. Reading is the cheaper, and a
	// frame that is unread may be due.
	writeTurn, readTurn = 64, 256
)

// Sender is the data plane, as a Wire reports to it. Its methods must be quick.
type Sender interface {
	// Heartbeat is called every 100 ms while the device is up.
	Heartbeat()
	// Taken is called with each frame that has been read, which is valid only during the call.
	Taken(frame []byte)
}

// Run holds each frame that arrives and writes it back at its departure; ties leave in order of
// arrival.
//
// When ctx ends it reads what is left and releases everything at once, in order, which takes until the
// next beat is due at the latest. It fails if the device is deleted.
func (w *Wire) Run(ctx context.Context, sender Sender) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return w.use("hold frames", func(fd int) error {
		alarm, err := newAlarm(fd)
		if err != nil {
			return err
		}
		h := holder{sender: sender, fd: fd, alarm: alarm, clock: newClock(), scratch: make([]byte, largestFrame)}
		return errors.Join(h.run(ctx), h.flush(), alarm.close())
	})
}

type holder struct {
	sender  Sender
	fd      int
	alarm   *alarm
	clock   clock
	queue   queue
	scratch []byte
}

func (h *holder) run(ctx context.Context) error {
	var nextBeat, nextShrink int64
	for ctx.Err() == nil {
		now := h.clock.now()
		h.release(now, writeTurn)
		if now >= nextBeat {
			nextBeat = now + beatEvery
			if h.up() {
				h.sender.Heartbeat()
			}
			if now >= nextShrink {
				nextShrink = now + shrinkEvery
				if h.queue.shrink() {
					go debug.FreeOSMemory() // An idle agent might not collect for minutes.
				}
			}
		}
		if err := h.await(nextBeat); err != nil {
			return err
		}
	}
	return nil
}

// await takes in frames until the first departure, or until the given time if that is sooner.
func (h *holder) await(until int64) error {
	if h.queue.due(until) {
		until = h.queue.heap[0].departure
	}
	if until > h.clock.now() {
		if readable, err := h.alarm.wait(until); !readable {
			return err
		}
	}
	return h.read(readTurn)
}

// flush is bounded, since frames keep coming if the data plane was not told to stop.
func (h *holder) flush() error {
	err := h.read(ringFrames)
	h.release(math.MaxInt64, math.MaxInt)
	return err
}

func (h *holder) read(most int) error {
	for range most {
		n, err := unix.Read(h.fd, h.scratch)
		switch {
		case errors.Is(err, unix.EAGAIN):
			return nil
		case errors.Is(err, unix.EINVAL), errors.Is(err, unix.EINTR):
			continue // The kernel dropped a frame whose offloads it cannot describe.
		case err != nil:
			return err
		case n < vnetHeaderSize+ethernetHeaderSize || n > len(h.scratch):
			continue
		}
		departure := binary.LittleEndian.Uint64(h.scratch[vnetHeaderSize:])
		if departure < uint64(h.clock.now())+longestHold {
			h.queue.push(int64(departure), h.scratch[:n])
			h.sender.Taken(h.scratch[vnetHeaderSize:n])
		}
	}
	return nil
}

func (h *holder) release(by int64, most int) {
	for ; most > 0 && h.queue.due(by); most-- {
		// A frame that the device refuses is lost, as on any link. If the device is gone, read says so.
		_, _ = unix.Write(h.fd, h.queue.pop())
	}
}

// up relies on a TAP being writable only while it is up. One that is down drops what is sent to it,
// so without a beat the data plane refuses those packets instead.
func (h *holder) up() bool {
	polled := [1]unix.PollFd{{Fd: int32(h.fd), Events: unix.POLLOUT}}
	_, err := unix.Poll(polled[:], 0)
	return err != nil || polled[0].Revents&unix.POLLOUT != 0
}
