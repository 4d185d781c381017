// Package agent is the daemon. It wires the other packages together, and keeps the kernel in step
// with the config, the host's interfaces and addresses, and DNS.
package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"runtime/debug"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/meshd/meshd/internal/control"
	"github.com/meshd/meshd/internal/dataplane"
	"github.com/meshd/meshd/internal/host"
	"github.com/meshd/meshd/internal/metrics"
	"github.com/meshd/meshd/internal/report"
	"github.com/meshd/meshd/internal/resolve"
	"github.com/meshd/meshd/pkg/loader"
	"github.com/meshd/meshd/pkg/policy"
)

// Signals lists the signals that Run acts on.
var Signals = []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM, syscall.SIGUSR2}

// Options configures Run.
type Options struct {
	ConfigFile string
	// Load reads ConfigFile, at the start and at each reload.
	Load func() (*policy.Policy, error)
	// Signals delivers the signals of the same name: SIGHUP reloads, SIGUSR2 ends Run and leaves
	// the data plane for the next agent, and any other ends Run and removes the data plane.
	Signals <-chan os.Signal
	Version string
	Log     *slog.Logger
}

// upkeepEvery is the pace of tidying, and of retrying what failed.
const upkeepEvery = time.Second

// agent's fields belong to the goroutine that called Run, apart from the last group.
type agent struct {
	Options
	loader   *loader.Loader
	resolver *resolve.Resolver
	nameFile nameFile

	policy     *policy.Policy // in force; nil before the first
	host       dataplane.Host // what policy was last applied with
	names      map[string]resolve.Answer
	interfaces []report.Interface
	behind     error // why the kernel is not in step with the host
	reloads    report.Reloads
	started    time.Time

	holder     *holder
	watcher    *task
	neighbours *task
	tasks      []*task

	plane          *dataplane.Plane
	breakers       *breakers
	feed           control.Feed
	fleet          atomic.Pointer[fleet]
	view           atomic.Pointer[view]
	reloadRequests chan chan<- reloadResult
	fileChanged    wakeup
	hostChanged    wakeup
	serverFailed   chan error
	stopping       chan struct{}
}

// Run enforces the config until a signal ends it. If it fails, the kernel is left as it was found
// or, once there is a data plane that traffic relies on, with that data plane.
func Run(o Options) error {
	a := &agent{
		Options:        o,
		resolver:       resolve.New(net.DefaultResolver.LookupNetIP),
		started:        time.Now(),
		reloadRequests: make(chan chan<- reloadResult),
		fileChanged:    newWakeup(),
		hostChanged:    newWakeup(),
		serverFailed:   make(chan error, 2),
		stopping:       make(chan struct{}),
	}
	config, err := a.read()
	if err != nil {
		return err
	}
	if a.loader, err = loader.Open(config.PinDir); err != nil {
		return err
	}
	if a.nameFile = nameFileOf(config.Policy); a.loader.Adopted() {
		a.resolver.Inherit(a.nameFile.load())
	}
	a.plane = dataplane.Open(a.loader, dataplane.Options{})
	a.breakers = newBreakers(a.plane)

	detach, err := a.run(config)
	if err := errors.Join(err, a.stop(detach)); err != nil {
		return err
	}
	a.Log.Info("stopped", "detached", detach)
	return nil
}

// run reports whether the data plane is to be removed. Its addresses are claimed before the kernel
// is touched, and given up before the lock on the pins is, so the next agent finds them free.
func (a *agent) run(config *config) (detach bool, err error) {
	fresh := !a.loader.Adopted()
	commands, err := control.Listen(config.ControlSocket)
	if err != nil {
		return fresh, err
	}
	defer commands.Close()
	servers := []func(context.Context) error{func(ctx context.Context) error { return commands.Serve(ctx, a, &a.feed) }}

	metricsAddress := "off"
	if config.MetricsListen != "" {
		scrapes, err := metrics.Listen(config.MetricsListen)
		if err != nil {
			return fresh, err
		}
		defer scrapes.Close()
		metricsAddress = scrapes.Addr().String()
		servers = append(servers, func(ctx context.Context) error { return scrapes.Serve(ctx, a) })
	}

	if err := a.enforce(config); err != nil {
		return fresh, err
	}
	a.tasks = []*task{
		startTask(a.breakers.poll),
		startTask(a.announceBreakers),
		a.keepRunning("follow failures", func(ctx context.Context) error { return a.plane.Nudges(ctx, a.breakers.nudge) }),
		a.keepRunning("follow events", func(ctx context.Context) error { return a.plane.Events(ctx, a.feed.Observe) }),
		startTask(func(ctx context.Context) { host.Watch(ctx, a.hostChanged.send) }),
	}
	a.Log.Info("started", "version", a.Version, "config", a.ConfigFile, "rules", len(config.Rules),
		"adopted", !fresh, "metrics", metricsAddress)
	a.publish()
	for _, server := range servers {
		a.tasks = append(a.tasks, a.serve(server))
	}

	a.notifyReady()
	defer a.notifyStopping()
	debug.FreeOSMemory() // loading parsed the kernel's BTF, which is several times the live heap
	return a.loop()
}

func (a *agent) serve(run func(context.Context) error) *task {
	return startTask(func(ctx context.Context) {
		if err := run(ctx); err != nil {
			a.serverFailed <- err
		}
	})
}

// loop makes every change to what is in force, one at a time.
func (a *agent) loop() (detach bool, err error) {
	upkeep, watchdog := time.Tick(upkeepEvery), time.Tick(a.watchdogPeriod())
	following := newPacer() // Following costs more with each interface, and containers come in crowds.
	for {
		select {
		case signal := <-a.Signals:
			if signal != syscall.SIGHUP {
				a.Log.Info("stopping", "signal", signal.String())
				return signal != syscall.SIGUSR2, nil
			}
			a.reload("SIGHUP")
		case reply := <-a.reloadRequests:
			reply <- a.reload("command")
		case <-a.fileChanged:
			a.reload("watch")
		case <-a.hostChanged:
			following.ask()
		case <-a.resolver.Changed():
			following.ask()
		case <-following.due.C:
			following.run(a.follow)
		case <-upkeep:
			a.upkeep()
		case <-watchdog:
			a.notifyAlive()
		case err := <-a.serverFailed:
			return false, err
		}
	}
}

func (a *agent) upkeep() {
	if a.holder != nil && a.holder.broken() {
		a.closeHolder()
		a.follow()
	} else if a.behind != nil {
		a.follow()
	}
	if err := a.plane.Tidy(); err != nil {
		a.Log.Warn("cannot tidy the queues", "error", err)
	}
}

// stop undoes whatever part of run was done. Held packets return through the hooks, so they are
// released before the hooks go.
func (a *agent) stop(detach bool) error {
	close(a.stopping)
	a.closeHolder()
	for _, t := range append(a.tasks, a.watcher, a.neighbours) {
		t.stop()
	}
	a.breakers.stop()
	a.resolver.Keep(nil)
	a.fleet.Load().stop(detach)

	release := a.loader.Close
	if detach {
		release = a.loader.Remove
	}
	if detach && a.policy != nil { // before that, the socket's path may be another agent's
		a.saveNames(nil)
	}
	if err := errors.Join(a.plane.Close(), release()); err != nil {
		return fmt.Errorf("release the data plane: %w", err)
	}
	return nil
}
