package agent

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/meshd/meshd/internal/dataplane"
	"github.com/meshd/meshd/internal/host"
	"github.com/meshd/meshd/internal/report"
	"github.com/meshd/meshd/internal/resolve"
	"github.com/meshd/meshd/pkg/policy"
)

// lookupWait bounds how long a start or a reload waits for names that are new to it.
const lookupWait = 2 * time.Second

// follow brings the kernel in step with the host under the policy in force. If that fails, upkeep
// tries again.
func (a *agent) follow() {
	err := errors.Join(a.refreshHost(), a.openHolderFor(a.policy.Rules), a.attach(a.policy))
	if err != nil && (a.behind == nil || a.behind.Error() != err.Error()) {
		a.Log.Error("cannot follow a change of the host; trying again each second", "error", err)
	}
	a.behind = err
	a.publish()
}

func (a *agent) refreshHost() error {
	h, err := a.survey(a.policy.Rules)
	if err != nil || slices.Equal(h.Own, a.host.Own) && maps.EqualFunc(h.Names, a.host.Names, slices.Equal) {
		return err
	}
	return a.apply(a.policy.Rules, a.fleet.Load().firstShare())
}

func (a *agent) apply(rules []policy.Rule, firstShare float64) error {
	h, err := a.survey(rules)
	if err != nil {
		return err
	}
	h.FirstShare = firstShare
	if err := a.plane.Apply(rules, h); err != nil {
		return err
	}
	a.host = h
	a.saveNames(h.Names)
	return nil
}

// survey finds what the rules' defaults and names stand for now.
func (a *agent) survey(rules []policy.Rule) (dataplane.Host, error) {
	answers := a.resolver.Answers()
	h := dataplane.Host{Names: map[string][]netip.Addr{}}
	for _, name := range namesIn(rules) {
		a.logAnswer(name, answers[name])
		h.Names[name] = answers[name].Addrs
	}
	a.names = answers

	var err error
	if slices.ContainsFunc(rules, func(r policy.Rule) bool { return r.Inbound != nil && len(r.Inbound.Addresses) == 0 }) {
		h.Own, err = host.OwnAddresses()
	}
	return h, err
}

func (a *agent) logAnswer(name string, now resolve.Answer) {
	before := a.names[name]
	switch {
	case now.Err == nil && (before.Err != nil || !slices.Equal(now.Addrs, before.Addrs)):
		a.Log.Info("name resolved", "name", name, "addresses", now.Addrs)
	case now.Err == nil || before.Err != nil:
	case len(now.Addrs) == 0:
		a.Log.Warn("name has no address; calls to it are unguarded until it has", "name", name, "error", now.Err)
	default:
		a.Log.Warn("look-up failed; keeping the last answer", "name", name, "error", now.Err)
	}
}

func (a *agent) lookUp(rules []policy.Rule) {
	ctx, cancel := context.WithTimeout(context.Background(), lookupWait)
	defer cancel()
	a.resolver.Add(ctx, namesIn(rules))
}

// namesIn returns the rules' DNS names, sorted and each once.
func namesIn(rules []policy.Rule) []string {
	var names []string
	for i := range rules {
		if rules[i].Outbound == nil {
			continue
		}
		for _, target := range rules[i].Outbound.To {
			if target.Host != "" {
				names = append(names, target.Host)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// attach puts the hooks on exactly the interfaces that the policy names now. One that fails
// does not hold back the others.
func (a *agent) attach(p *policy.Policy) error {
	links, err := host.Interfaces(p.Interfaces)
	if err != nil {
		return err
	}
	attachments, err := a.loader.Attach(links, p.XDP)
	if err != nil && len(attachments) == 0 {
		return err
	}
	now := make([]report.Interface, len(attachments))
	for i, attachment := range attachments {
		now[i] = report.Interface(attachment)
	}
	a.logInterfaces(now)
	a.interfaces = now
	return err
}

func (a *agent) logInterfaces(now []report.Interface) {
	for _, old := range a.interfaces {
		if !slices.ContainsFunc(now, func(i report.Interface) bool { return i.Index == old.Index }) {
			a.Log.Info("detached", "interface", old.Name)
		}
	}
	for _, i := range now {
		if slices.Contains(a.interfaces, i) {
			continue
		}
		a.Log.Info("attached", "interface", i.Name, "tc", i.TC, "xdp", i.XDP)
		if i.XDPNote != "" {
			a.Log.Warn("no XDP; TC does its work", "interface", i.Name, "why", i.XDPNote)
		}
	}
	if len(now) == 0 && (a.policy == nil || len(a.interfaces) > 0) {
		a.Log.Warn("no interface matches; nothing is guarded until one does")
	}
}
