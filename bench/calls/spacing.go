package calls

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/meshd/meshd/bench/sheet"
)

const (
	queueTable = "Queues"
	pacedPath  = "/paced"
	spacing    = time.Millisecond
	pacedBurst = 100
)

const (
	pacedRules = `
- {name: requests, protocol: http, outbound: {to: "%[1]s"}, limits: [{leaky_bucket: {rate: 1000/s, capacity: %[2]d}}]}
- {name: datagrams, protocol: udp, outbound: {to: "%[1]s"}, limits: [{leaky_bucket: {rate: 1000/s, capacity: %[2]d}}]}
`
	pacedNginx = `
limit_req_zone $server_port zone=paced:1m rate=1000r/s;
server {
    listen %s;
    location / {
        limit_req zone=paced burst=%d;
        proxy_pass http://server;
    }
}
`
)

// measureSpacing sends bursts into each queue, and takes the gaps between their arrivals at the server.
func measureSpacing(r *rig) error {
	endpoint := netip.AddrPortFrom(guardedHost, webPort)
	bursts, err := r.pacedBursts(endpoint)
	if err != nil {
		return err
	}
	arrivals, err := r.newCapture()
	if err != nil {
		return err
	}
	rounds := sheet.Pick(r.sheet, 20, 1)
	samples, err := alternate(r, rounds, bursts, func(burst func() error) ([]time.Duration, error) {
		time.Sleep(5 * spacing) // for the bucket to empty
		if err := burst(); err != nil {
			return nil, err
		}
		return arrivals.spacingErrors()
	})
	if err != nil {
		return err
	}
	at := func(subject int, percentile float64) float64 {
		return sheet.Micros(sheet.Percentile(slices.Concat(samples[subject]...), percentile))
	}
	r.sheet.Table(queueTable).Add(sheet.Figure{
		Name: "Spacing error at 1,000 requests/s, p99", Unit: "µs", Value: at(0, 99),
		Peers: []sheet.Peer{{Name: "nginx limit_req", Value: at(1, 99)}},
		Note:  fmt.Sprintf("median %.1f µs; nginx's %.1f µs", at(0, 50), at(1, 50)),
	}.AtMost(100))
	r.sheet.Table(queueTable).Add(sheet.Figure{
		Name: "Spacing error at 1,000 datagrams/s, p99", Unit: "µs", Value: at(2, 99),
		Note: fmt.Sprintf("median %.1f µs", at(2, 50)),
	}.AtMost(100))
	return r.expect(2*(1+rounds)*pacedBurst, "meshd_admitted_total")
}

// pacedBursts returns functions that each send a burst and wait until it is through: requests by way
// of meshd, requests by way of nginx, and datagrams by way of meshd.
func (r *rig) pacedBursts(endpoint netip.AddrPort) ([]func() error, error) {
	if _, err := r.startWebServer(); err != nil {
		return nil, err
	}
	if err := r.startNginxProxy(fmt.Sprintf(pacedNginx, viaNginx.address, pacedBurst)); err != nil {
		return nil, err
	}
	if err := r.guard(fmt.Sprintf(pacedRules, endpoint, pacedBurst)); err != nil {
		return nil, err
	}
	if _, err := r.bind(unix.SOCK_DGRAM, webPort); err != nil {
		return nil, err
	}
	sender, err := dial(unix.SOCK_DGRAM, endpoint)
	if err != nil {
		return nil, err
	}
	r.own(sender)

	get := exchange{request(http.MethodGet, pacedPath, 100, nil), expectResponse(http.StatusOK, greeting)}
	requests := func(to netip.AddrPort) func() error {
		p := r.newPool(to, get, pacedBurst)
		return func() error {
			_, err := p.load(1)
			return err
		}
	}
	datagrams := func() (err error) {
		for i := 0; i < pacedBurst && err == nil; i++ {
			err = sender.send(get.request)
		}
		time.Sleep(pacedBurst * spacing)
		return err
	}
	return []func() error{requests(endpoint), requests(viaNginx.address), datagrams}, nil
}

// capture keeps the packets that reach the server with the kernel's time for each, so that they can be
// read after a burst without disturbing it.
type capture struct{ socket }

func (r *rig) newCapture() (c capture, err error) {
	ipv4 := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_IP))
	err = r.Server.Do(func() (err error) {
		c.socket, err = newSocket(unix.AF_PACKET, unix.SOCK_DGRAM, int(ipv4))
		return err
	})
	if err != nil {
		return c, err
	}
	r.own(c)
	return c, cmp.Or(c.enlarge(), unix.SetsockoptInt(int(c.socket), unix.SOL_SOCKET, unix.SO_TIMESTAMPNS, 1))
}

// spacingErrors reads one burst, and returns how far each gap in it is from the spacing.
func (c capture) spacingErrors() ([]time.Duration, error) {
	var (
		arrivals []time.Duration
		packet   = make([]byte, 2048)
		stamp    = make([]byte, unix.CmsgSpace(binary.Size(unix.Timespec{})))
	)
	for len(arrivals) < pacedBurst {
		n, err := uninterrupted(func() (int, error) {
			n, _, _, _, err := unix.Recvmsg(int(c.socket), packet, stamp, 0)
			return n, err
		})
		if err != nil {
			return nil, errors.Join(fmt.Errorf("%d of a burst of %d arrived", len(arrivals), pacedBurst), err)
		}
		if bytes.Contains(packet[:n], []byte(pacedPath)) {
			var at unix.Timespec
			if _, err := binary.Decode(stamp[unix.CmsgLen(0):], binary.NativeEndian, &at); err != nil {
				return nil, err
			}
			arrivals = append(arrivals, time.Duration(at.Nano()))
		}
	}
	slices.Sort(arrivals)
	deviations := make([]time.Duration, len(arrivals)-1)
	for i := range deviations {
		deviations[i] = (arrivals[i+1] - arrivals[i] - spacing).Abs()
	}
	return deviations, nil
}
