package calls

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"time"

	"github.com/meshd/meshd/bench/sheet"
	"github.com/meshd/meshd/internal/lab"
)

// patience bounds each wait for something that is sure to happen.
const patience = 5 * time.Second

const guardedDevice = "guarded"

// The server's address on each link, and that of a proxy beside the client.
var (
	plainHost   = netip.MustParseAddr(lab.ServerIPv4)
	guardedHost = netip.MustParseAddr("10.0.1.2")
	proxyHost   = netip.MustParseAddr("127.0.0.1")
)

// rig is two hosts joined by two links, with meshd on the client's end of one. So guarded and plain
// calls reach the same server process, and the plain ones meet no hook.
type rig struct {
	*lab.Pair
	ctx    context.Context
	sheet  *sheet.Sheet
	daemon *lab.Daemon

	clientCPU, serverCPU int
	cleanups             []func()
}

// withRig runs measure on a thread that is in the client's namespace and pinned to the client's CPU.
func withRig(ctx context.Context, s *sheet.Sheet, measure func(*rig) error) (err error) {
	r := &rig{ctx: ctx, sheet: s}
	defer func() {
		for _, cleanup := range slices.Backward(r.cleanups) {
			cleanup()
		}
	}()
	if r.clientCPU, r.serverCPU, err = twoCPUs(); err != nil {
		return err
	}
	if r.Pair, err = lab.NewPair(lab.Veth); err != nil {
		return err
	}
	r.own(r.Pair)
	err = lab.Veth(
		lab.End{Namespace: r.Client, Name: guardedDevice, Addresses: []string{"10.0.1.1/24"}},
		lab.End{Namespace: r.Server, Name: guardedDevice, Addresses: []string{guardedHost.String() + "/24"}},
	)
	if err != nil {
		return err
	}
	// Where BBR is the default, its pacing would set a stream's speed and hide what each packet costs.
	for _, n := range []*lab.Namespace{r.Client, r.Server} {
		if err := n.Sysctl("net.ipv4.tcp_congestion_control", "reno"); err != nil {
			return err
		}
	}
	return r.Client.Do(func() error {
		return onCPU(r.clientCPU, func() error { return measure(r) })
	})
}

func (r *rig) atEnd(cleanup func()) { r.cleanups = append(r.cleanups, cleanup) }

func (r *rig) own(c io.Closer) { r.atEnd(func() { c.Close() }) }

// guard starts meshd with the given YAML list of rules. The agent runs on whichever CPU it likes.
func (r *rig) guard(rules string) (err error) {
	config := fmt.Sprintf("interfaces: [%s]\nrules:\n%s", guardedDevice, rules)
	if r.daemon, err = lab.NewDaemon(r.Client, r.sheet.Binary, config); err != nil {
		return err
	}
	r.own(r.daemon)
	return r.daemon.Start(r.ctx)
}

// agentTime returns the CPU time that the agent uses while f runs.
func (r *rig) agentTime(f func() error) (time.Duration, error) {
	before, err := cpuTime(r.daemon.PID())
	if err := cmp.Or(err, f()); err != nil {
		return 0, err
	}
	after, err := cpuTime(r.daemon.PID())
	return after - before, err
}

// expect fails unless one of meshd's metrics comes to the value that the traffic should have given it.
func (r *rig) expect(want int, metric string, labels ...string) error {
	ctx, cancel := context.WithTimeout(r.ctx, patience)
	defer cancel()
	var (
		metrics lab.Metrics
		err     error
	)
	late := lab.Await(ctx, func() bool {
		metrics, err = r.daemon.Metrics()
		return err != nil || metrics.Sum(metric, labels...) == float64(want)
	})
	if late != nil {
		return errors.Join(r.ctx.Err(), fmt.Errorf("%s%v is %.0f, want %d", metric, labels, metrics.Sum(metric, labels...), want))
	}
	return err
}
