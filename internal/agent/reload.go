package agent

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/meshd/meshd/internal/dataplane"
	"github.com/meshd/meshd/internal/neighbour"
	"github.com/meshd/meshd/pkg/policy"
)

// config is a policy and the version of the file that it came from.
type config struct {
	*policy.Policy
	stamp stamp
}

// read stamps the file first, so that a change during the reading is noticed afterwards.
func (a *agent) read() (*config, error) {
	stamp := stampOf(a.ConfigFile)
	p, err := a.Load()
	return &config{Policy: p, stamp: stamp}, err
}

type reloadResult struct {
	rules int
	err   error
}

func (a *agent) reload(by string) reloadResult {
	a.notifyReloading()
	defer a.notifyReady()

	began := time.Now()
	next, err := a.read()
	if err == nil {
		err = checkFixedSettings(a.policy, next.Policy)
	}
	if err == nil {
		err = a.enforce(next)
	}

	if err != nil {
		a.reloads.Failed++
		a.reloads.LastError = err.Error()
		a.publish()
		a.Log.Error("reload failed", "by", by, "error", err)
		return reloadResult{err: err}
	}
	a.reloads.Succeeded++
	a.reloads.LastError = ""
	a.publish()
	a.Log.Info("reloaded", "by", by, "rules", len(next.Rules), "took", time.Since(began).String())
	return reloadResult{rules: len(next.Rules)}
}

// checkFixedSettings refuses a change to what the agent claimed when it started.
func checkFixedSettings(running, next *policy.Policy) error {
	const handOver = "restart meshd (SIGUSR2 keeps the rules in force meanwhile)"
	var errs []error
	for _, s := range []struct{ key, from, to, remedy string }{
		{"pin_dir", filepath.Clean(running.PinDir), filepath.Clean(next.PinDir), "stop meshd and start it again"},
		{"control_socket", filepath.Clean(running.ControlSocket), filepath.Clean(next.ControlSocket), handOver},
		{"metrics.listen", running.MetricsListen, next.MetricsListen, handOver},
	} {
		if s.from != s.to {
			errs = append(errs, fmt.Errorf("%s cannot change from %q to %q in a reload; put it back, or %s", s.key, s.from, s.to, s.remedy))
		}
	}
	return errors.Join(errs...)
}

// enforce puts a config in force, all or nothing. Whatever can fail is made ready beside what is
// running, and then one of the two is discarded.
func (a *agent) enforce(next *config) error {
	defer a.keepWhatPolicyNeeds()
	a.lookUp(next.Rules)

	fleet, err := a.fleetFor(next.Policy)
	if err != nil {
		return err
	}
	if next.Watch && a.watcher == nil {
		a.watcher = startTask(func(ctx context.Context) { watchFile(ctx, a.Log, a.ConfigFile, next.stamp, a.fileChanged.send) })
	}
	switchTo := a.replacePolicy
	if a.policy == nil {
		switchTo = a.firstPolicy
	}
	if err := switchTo(next.Policy, fleet.firstShare()); err != nil {
		if fleet != a.fleet.Load() {
			fleet.stop(false)
		}
		return err
	}

	a.policy, a.reloads.LoadedAt = next.Policy, time.Now()
	a.breakers.configure(next.Rules)
	a.joinFleet(fleet)
	for _, warning := range next.Warnings() {
		a.Log.Warn("config warning", "rule", warning.Rule, "warning", warning.Message)
	}
	return nil
}

// firstPolicy attaches last, so that the first packet finds everything in place.
func (a *agent) firstPolicy(p *policy.Policy, firstShare float64) error {
	if err := a.apply(p.Rules, firstShare); err != nil {
		return err
	}
	if err := a.openHolderFor(p.Rules); err != nil {
		return err
	}
	return a.attach(p)
}

// replacePolicy changes the rules last, since only that cannot be undone: the state of a removed
// rule goes with it.
func (a *agent) replacePolicy(p *policy.Policy, firstShare float64) error {
	if err := a.openHolderFor(p.Rules); err != nil {
		return err
	}
	var err error
	moved := p.XDP != a.policy.XDP || !slices.Equal(p.Interfaces, a.policy.Interfaces)
	if moved {
		err = a.attach(p)
	}
	if err == nil {
		err = a.apply(p.Rules, firstShare)
	}
	if err != nil && moved {
		a.follow()
	}
	return err
}

// keepWhatPolicyNeeds fits the background work to the policy in force, be that the old or the new.
func (a *agent) keepWhatPolicyNeeds() {
	if a.policy == nil {
		return
	}
	a.resolver.Keep(namesIn(a.policy.Rules))
	if !dataplane.NeedsWire(a.policy.Rules) {
		a.closeHolder()
	}
	if !a.policy.Watch {
		a.watcher.stop()
		a.watcher = nil
	}
	if !slices.ContainsFunc(a.policy.Rules, guardsNeighbours) {
		a.neighbours.stop()
		a.neighbours = nil
	} else if a.neighbours == nil {
		a.neighbours = a.keepRunning("follow neighbours", func(ctx context.Context) error { return neighbour.Run(ctx, a.plane.Guards) })
	}
}

func guardsNeighbours(r policy.Rule) bool {
	return r.Outbound != nil && r.Mode != policy.Shadow && r.TracksCalls()
}
