package lab

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Impairment says how a lossy link mistreats TCP and UDP packets. It spares all others, because a
// lost neighbour solicitation only stalls a test for a second.
type Impairment struct {
	Loss    float64 // the share that is dropped
	Reorder float64 // the share that is overtaken by the next packet
	Seed    uint64
}

// overtakeWindow is how long a packet waits for another to overtake it.
const overtakeWindow = 5 * time.Millisecond

// Tun is a Cable made of two tun devices, which have no link header.
func Tun(a, b End) error { return relay(a, b, unix.IFF_TUN, Impairment{}) }

// Lossy returns a Cable made of two TAP devices, impaired alike in both directions.
func Lossy(impairment Impairment) Cable {
	return func(a, b End) error { return relay(a, b, unix.IFF_TAP, impairment) }
}

func relay(a, b End, mode uint16, impairment Impairment) error {
	first, err := openTuntap(a, mode)
	if err != nil {
		return err
	}
	second, err := openTuntap(b, mode)
	if err != nil {
		return err
	}
	go impairment.carry(first, second, 0)
	go impairment.carry(second, first, 1)
	return configure(a, b)
}

// openTuntap makes a device that lasts until its namespace is closed.
func openTuntap(at End, mode uint16) (file *os.File, err error) {
	request, err := unix.NewIfreq(at.Name)
	if err != nil {
		return nil, fmt.Errorf("name %q: %w", at.Name, err)
	}
	request.SetUint16(mode | unix.IFF_NO_PI)
	err = at.Namespace.Do(func() error {
		fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
			return errors.Join(err, unix.Close(fd))
		}
		file = os.NewFile(uintptr(fd), at.Name)
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("create %s: %w", at.Name, err)
	}
	at.Namespace.own(file)
	return file, nil
}

// carry copies packets one way until from is closed. One that cannot be written is lost, as on a wire.
func (i Impairment) carry(from, to *os.File, direction uint64) {
	random := rand.New(rand.NewPCG(i.Seed, direction))
	buffer := make([]byte, 1<<16)
	var held []byte
	for {
		n, err := from.Read(buffer)
		if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
		if packet := buffer[:n]; n > 0 {
			exposed := isTransportFrame(packet)
			if exposed && random.Float64() < i.Loss {
				continue
			}
			if exposed && held == nil && random.Float64() < i.Reorder {
				held = bytes.Clone(packet)
				_ = from.SetReadDeadline(time.Now().Add(overtakeWindow))
				continue
			}
			_, _ = to.Write(packet)
		}
		if held != nil {
			_, _ = to.Write(held)
			held = nil
			_ = from.SetReadDeadline(time.Time{})
		}
	}
}

func isTransportFrame(frame []byte) bool {
	const etherType, ipv6Next, ipv4Protocol = 12, 20, 23
	if len(frame) <= ipv4Protocol {
		return false
	}
	var protocol byte
	switch int(frame[etherType])<<8 | int(frame[etherType+1]) {
	case unix.ETH_P_IP:
		protocol = frame[ipv4Protocol]
	case unix.ETH_P_IPV6:
		protocol = frame[ipv6Next]
	}
	return protocol == unix.IPPROTO_TCP || protocol == unix.IPPROTO_UDP
}
