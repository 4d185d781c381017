package neighbour

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/lab/labtest"
)

func TestMain(m *testing.M) { labtest.Main(m) }

// absent are addresses on the pair's link that nobody has.
var absent = map[string]string{"IPv4": "10.0.0.9", "IPv6": "fd00::9"}

type scene struct {
	*lab.Pair
	t     *testing.T
	index int
}

// newScene makes a client whose kernel fails a neighbour after three times retransmit.
func newScene(t *testing.T, retransmit time.Duration) *scene {
	t.Parallel()
	s := &scene{Pair: labtest.Pair(t, lab.Veth), t: t}
	link, err := s.Client.Link(lab.Device)
	labtest.Check(t, err)
	s.index = link.Attrs().Index
	s.retransmit(retransmit)
	return s
}

func (s *scene) retransmit(every time.Duration) {
	for _, family := range []string{"ipv4", "ipv6"} {
		labtest.Check(s.t, s.Client.Sysctl("net."+family+".neigh.eth0.retrans_time_ms", fmt.Sprint(every.Milliseconds())))
	}
}

func (s *scene) start(k *keeper) (stop func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	done := make(chan error)
	go func() { done <- s.Client.Do(func() error { return k.run(ctx) }) }()
	stop = sync.OnceFunc(func() {
		cancel()
		labtest.Check(s.t, <-done)
	})
	s.t.Cleanup(stop)
	return stop
}

func guardingAll() *keeper {
	return &keeper{guarded: func(netip.Addr) bool { return true }, forgetAfter: forgetAfter}
}

func (s *scene) call(address string) {
	conn, err := s.Client.Dial(s.t.Context(), "udp", net.JoinHostPort(address, "9"))
	labtest.Check(s.t, err)
	defer conn.Close()
	_, err = conn.Write([]byte("anyone?"))
	labtest.Check(s.t, err)
}

func (s *scene) entries() (all []netlink.Neigh) {
	labtest.Eventually(s.t, "a whole list", func() bool {
		var err error
		all, err = s.Client.Netlink.NeighList(s.index, netlink.FAMILY_ALL)
		return err == nil
	})
	return all
}

func (s *scene) entry(address string) netlink.Neigh {
	for _, entry := range s.entries() {
		if entry.IP.String() == address {
			return entry
		}
	}
	return netlink.Neigh{}
}

func (s *scene) planted(address string) bool {
	return bytes.Equal(s.entry(address).HardwareAddr, placeholder)
}

func (s *scene) awaitPlanted(address string, want bool) {
	s.t.Helper()
	labtest.Eventually(s.t, fmt.Sprint(address, " planted: ", want), func() bool { return s.planted(address) == want })
}

// fail returns once resolution has failed, with no keeper running. Later failures take an hour.
func (s *scene) fail(addresses ...string) {
	for _, address := range addresses {
		s.call(address)
	}
	for _, address := range addresses {
		labtest.Eventually(s.t, address+" to fail", func() bool { return s.entry(address).State == netlink.NUD_FAILED })
	}
	s.retransmit(20 * time.Minute)
}

func eachFamily(t *testing.T, test func(s *scene, address string)) {
	for family, address := range absent {
		t.Run(family, func(t *testing.T) { test(newScene(t, 20*time.Millisecond), address) })
	}
}

func TestB6PacketsFlowWhileTheHostIsGoneAndReachItWhenItReturns(t *testing.T) {
	eachFamily(t, func(s *scene, address string) {
		var capture int
		labtest.Check(s.t, s.Server.Do(func() (err error) {
			capture, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK, int(networkOrder(unix.ETH_P_ALL)))
			return err
		}))
		defer unix.Close(capture)
		s.fail(address)
		s.start(guardingAll())
		s.awaitPlanted(address, true)
		s.call(address)
		labtest.Eventually(s.t, "the datagram to leave for the placeholder", func() bool {
			frame := make([]byte, 200)
			_, err := unix.Read(capture, frame)
			return err == nil && bytes.HasPrefix(frame, placeholder) && bytes.Contains(frame, []byte("anyone?"))
		})

		addr := netip.MustParseAddr(address)
		labtest.Check(s.t, s.Server.AddAddresses(lab.Device, netip.PrefixFrom(addr, addr.BitLen()).String()))
		returned := time.Now()
		s.awaitPlanted(address, false)
		s.t.Log("found after", time.Since(returned))
		server, err := s.Server.Link(lab.Device)
		labtest.Check(s.t, err)
		s.call(address)
		labtest.Eventually(s.t, "the real address", func() bool {
			return bytes.Equal(s.entry(address).HardwareAddr, server.Attrs().HardwareAddr)
		})
	})
}

func TestAPlaceholderIsPlantedAgainEachTimeItFails(t *testing.T) {
	eachFamily(t, func(s *scene, address string) {
		updates, done := make(chan netlink.NeighUpdate, 4096), make(chan struct{})
		defer close(done)
		labtest.Check(s.t, s.Client.Do(func() error { return netlink.NeighSubscribe(updates, done) }))
		s.start(guardingAll())
		s.call(address)
		plantings, failed := 0, false
		labtest.Eventually(s.t, "three plantings", func() bool {
			for len(updates) > 0 {
				if update := <-updates; update.IP.String() == address {
					if failed && bytes.Equal(update.HardwareAddr, placeholder) {
						plantings++
					}
					failed = update.State == netlink.NUD_FAILED
				}
			}
			return plantings >= 3
		})
	})
}

func TestAPlaceholderLapsesWithNoAgent(t *testing.T) {
	eachFamily(t, func(s *scene, address string) {
		labtest.Check(s.t, s.Client.Do(func() error {
			guardingAll().plant(host{s.index, netip.MustParseAddr(address)})
			return nil
		}))
		labtest.Eventually(s.t, "the entry to fail", func() bool { return s.entry(address).State == netlink.NUD_FAILED })
	})
}

func TestPlantingNeverOverwritesARealAddress(t *testing.T) {
	s := newScene(t, time.Second)
	s.call(lab.ServerIPv4)
	labtest.Eventually(t, "resolution", func() bool { return s.entry(lab.ServerIPv4).State == netlink.NUD_REACHABLE })
	labtest.Check(t, s.Client.Do(func() error {
		guardingAll().plant(host{s.index, netip.MustParseAddr(lab.ServerIPv4)})
		return nil
	}))
	if entry := s.entry(lab.ServerIPv4); s.planted(lab.ServerIPv4) || entry.State != netlink.NUD_REACHABLE {
		t.Errorf("the entry is %+v", entry)
	}
}

func TestPlaceholdersGoAtExitAndWithTheirRule(t *testing.T) {
	s := newScene(t, 20*time.Millisecond)
	s.fail(absent["IPv4"], absent["IPv6"], "10.0.0.10")
	var dropped atomic.Bool
	k := guardingAll()
	k.guarded = func(addr netip.Addr) bool { return !dropped.Load() || addr.String() != "10.0.0.10" }
	stop := s.start(k)
	for _, address := range []string{absent["IPv4"], absent["IPv6"], "10.0.0.10"} {
		s.awaitPlanted(address, true)
	}
	dropped.Store(true)
	s.awaitPlanted("10.0.0.10", false)
	stop()
	if s.planted(absent["IPv4"]) || s.planted(absent["IPv6"]) {
		t.Errorf("left behind: %v", s.entries())
	}
}

func TestGatewaysAndUnguardedHostsAreLeftAlone(t *testing.T) {
	s := newScene(t, 20*time.Millisecond)
	labtest.Check(t, s.Client.RouteVia("10.0.0.254", "fd00::254"))
	s.fail("10.0.0.254", "fd00::254", "10.0.0.20", absent["IPv4"])
	k := guardingAll()
	k.guarded = func(addr netip.Addr) bool { return addr.String() != "10.0.0.20" }
	stop := s.start(k)
	s.awaitPlanted(absent["IPv4"], true)
	stop() // It deletes whatever was planted.
	for _, address := range []string{"10.0.0.254", "fd00::254", "10.0.0.20"} {
		if entry := s.entry(address); entry.State != netlink.NUD_FAILED {
			t.Errorf("%s was touched: %+v", address, entry)
		}
	}
}

func TestAnIPv6ProxyEndsThePlaceholder(t *testing.T) {
	s, address := newScene(t, 20*time.Millisecond), absent["IPv6"]
	s.fail(address)
	s.start(guardingAll())
	s.awaitPlanted(address, true)
	link, err := s.Server.Link(lab.Device)
	labtest.Check(t, err)
	labtest.Check(t, s.Server.Forward())
	labtest.Check(t, s.Server.Sysctl("net.ipv6.conf.eth0.proxy_ndp", "1"))
	labtest.Check(t, s.Server.Netlink.NeighAdd(&netlink.Neigh{LinkIndex: link.Attrs().Index, IP: net.ParseIP(address), Flags: netlink.NTF_PROXY}))
	s.awaitPlanted(address, false)
}

func TestAHostThatNobodyCallsIsForgotten(t *testing.T) {
	s, address := newScene(t, 20*time.Millisecond), absent["IPv4"]
	k := guardingAll()
	k.forgetAfter = 300 * time.Millisecond
	s.start(k)
	labtest.Eventually(t, "a placeholder", func() bool {
		s.call(address)
		return s.planted(address)
	})
	labtest.Eventually(t, "the entry to stay failed", func() bool {
		entry := s.entry(address)
		return entry.State == netlink.NUD_FAILED && time.Duration(entry.Updated)*clockTick > 500*time.Millisecond
	})
}

func TestPlaceholdersAreBounded(t *testing.T) {
	s := newScene(t, 20*time.Millisecond)
	var addresses []string
	for i := range maxPlanted + 5 {
		addresses = append(addresses, fmt.Sprint("10.0.0.", 10+i))
	}
	s.fail(addresses...)
	count := func(state int) (n int) {
		for _, entry := range s.entries() {
			if entry.State == state && entry.Family == netlink.FAMILY_V4 {
				n++
			}
		}
		return n
	}
	stop := s.start(guardingAll())
	labtest.Eventually(t, "the placeholders", func() bool { return count(netlink.NUD_PROBE) >= maxPlanted })
	stop()
	if untouched := count(netlink.NUD_FAILED); untouched != 5 {
		t.Errorf("%d entries were left alone, want 5", untouched)
	}
}
