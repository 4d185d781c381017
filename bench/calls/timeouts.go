package calls

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/meshd/meshd/bench/sheet"
)

const timeoutTable = "Timeouts: from the deadline until the caller sees the reset"

// wave is calls to one hung endpoint, which has a rule of its own, sent back to back.
type wave struct {
	calls   int
	sendAt  time.Duration // from the start
	timeout time.Duration
}

// hungCall is a request that will get no reply.
type hungCall struct {
	socket
	deadline, released time.Time
}

func measureTimeoutsApart(r *rig) error {
	// Sending is over before the first deadline, and the spacing is no multiple of a clock tick.
	const spacing = 7300 * time.Microsecond
	waves := make([]wave, sheet.Pick(r.sheet, 100, 10))
	for i := range waves {
		waves[i] = wave{1, time.Duration(i) * spacing, time.Duration(len(waves)) * 8 * time.Millisecond}
	}
	rounds, err := r.hang(waves, sheet.Pick(r.sheet, 5, 1))
	if err != nil {
		return err
	}
	late := lateness(slices.Concat(rounds...))
	r.sheet.Table(timeoutTable).Add(sheet.Figure{
		Name: "One at a time, p99", Unit: "ms", Value: sheet.Millis(sheet.Percentile(late, 99)),
		Note: fmt.Sprintf("median %.3f ms; %d calls", sheet.Millis(sheet.Median(late)), len(late)),
	}.AtMost(5))
	return nil
}

// measureTimeoutBurst gives all calls one timeout, so their deadlines lie as close as they can be sent.
func measureTimeoutBurst(r *rig) error {
	return r.measureCrowd("sent back to back", 0)
}

// measureTimeoutsTogether gives later calls shorter timeouts, so that all deadlines fall together.
func measureTimeoutsTogether(r *rig) error {
	return r.measureCrowd("with one deadline", 3*time.Millisecond)
}

func (r *rig) measureCrowd(name string, stagger time.Duration) error {
	const perWave, timeout = 100, 500 * time.Millisecond
	waves := make([]wave, sheet.Pick(r.sheet, 100, 10))
	for i := range waves {
		sendAt := time.Duration(i) * stagger
		waves[i] = wave{perWave, sendAt, timeout - sendAt}
	}
	rounds, err := r.hang(waves, sheet.Pick(r.sheet, 5, 1))
	if err != nil {
		return err
	}
	var latest, spreads []time.Duration
	for _, calls := range rounds {
		byDeadline := func(a, b hungCall) int { return a.deadline.Compare(b.deadline) }
		spreads = append(spreads, slices.MaxFunc(calls, byDeadline).deadline.Sub(slices.MinFunc(calls, byDeadline).deadline))
		latest = append(latest, slices.Max(lateness(calls)))
	}
	r.sheet.Table(timeoutTable).Add(sheet.Figure{
		Name: fmt.Sprintf("The latest of %d %s", len(rounds[0]), name), Unit: "ms", Value: sheet.Millis(sheet.Median(latest)),
		Note: fmt.Sprintf("deadlines within %.1f ms; worst round %.1f ms",
			sheet.Millis(sheet.Median(spreads)), sheet.Millis(slices.Max(latest))),
	}.AtMost(50))
	return nil
}

func lateness(calls []hungCall) []time.Duration {
	late := make([]time.Duration, len(calls))
	for i, c := range calls {
		late[i] = c.released.Sub(c.deadline)
	}
	return late
}

// hang plays the waves several times, and returns each round's calls once meshd has released them.
func (r *rig) hang(waves []wave, rounds int) ([][]hungCall, error) {
	var rules strings.Builder
	for i, w := range waves {
		fmt.Fprintf(&rules, "- {name: hung%d, protocol: request-reply, outbound: {to: \"%s:%d\"}, timeouts: {response: %v}}\n",
			i, guardedHost, firstPort+i, w.timeout)
		if _, err := r.listen(uint16(firstPort + i)); err != nil {
			return nil, err
		}
	}
	if err := r.guard(rules.String()); err != nil {
		return nil, err
	}
	played, err := sheet.Interleave(r.ctx, rounds, func() ([]hungCall, error) {
		// meshd frees a round's connections a second after it, which would fall on the next one's deadlines.
		defer time.Sleep(sheet.Pick(r.sheet, 2*time.Second, 0))
		return play(waves)
	})
	if err != nil {
		return nil, err
	}
	return played[0], r.expect(rounds*len(played[0][0]), "meshd_calls_total", "outcome=timeout")
}

func play(waves []wave) ([]hungCall, error) {
	poller, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	defer unix.Close(poller)
	var calls []hungCall
	for i, w := range waves {
		for range w.calls {
			s, err := dial(unix.SOCK_STREAM, netip.AddrPortFrom(guardedHost, uint16(firstPort+i)))
			if err != nil {
				return nil, fmt.Errorf("open connection %d: %w", len(calls), err)
			}
			defer s.Close()
			event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT, Fd: int32(len(calls))}
			if err := unix.EpollCtl(poller, unix.EPOLL_CTL_ADD, int(s), &event); err != nil {
				return nil, err
			}
			calls = append(calls, hungCall{socket: s})
		}
	}

	start, unsent := time.Now(), calls
	for _, w := range waves {
		sleepUntil(start.Add(w.sendAt))
		for i := range w.calls {
			unsent[i].deadline = time.Now().Add(w.timeout)
			if err := unsent[i].send([]byte("PING\r\n")); err != nil {
				return nil, err
			}
		}
		unsent = unsent[w.calls:]
	}
	if err := awaitRelease(poller, calls); err != nil {
		return nil, err
	}
	return calls, checkResets(calls)
}

func awaitRelease(poller int, calls []hungCall) error {
	events := make([]unix.EpollEvent, len(calls))
	for waiting := len(calls); waiting > 0; {
		n, err := uninterrupted(func() (int, error) { return unix.EpollWait(poller, events, int(patience.Milliseconds())) })
		now := time.Now()
		if n <= 0 {
			return cmp.Or(err, fmt.Errorf("%d of %d calls were never released", waiting, len(calls)))
		}
		for _, event := range events[:n] {
			calls[event.Fd].released = now
		}
		waiting -= n
	}
	return nil
}

func checkResets(calls []hungCall) error {
	for _, c := range calls {
		if _, err := c.Read(make([]byte, 1)); !errors.Is(err, unix.ECONNRESET) {
			return errors.Join(errors.New("a call ended without a reset"), err)
		}
		if early := c.deadline.Sub(c.released); early > 0 {
			return fmt.Errorf("a call was reset %v before its deadline", early)
		}
	}
	return nil
}
