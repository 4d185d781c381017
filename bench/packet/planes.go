package packet

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/meshd/meshd/internal/dataplane"
	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/wire"
	"github.com/meshd/meshd/pkg/loader"
	"github.com/meshd/meshd/pkg/policy"
)

// plane is meshd's data plane, with rules in force and attached to no interface.
type plane struct {
	*dataplane.Plane
	loader *loader.Loader
	wire   *wire.Wire // lets a queue fill, so that a refusal is that of a full one
}

func (p *plane) open(config string) error {
	parsed, err := policy.Parse("bench.yaml", []byte(config))
	if err != nil {
		return err
	}
	pins, err := lab.BPFDir()
	if err != nil {
		return err
	}
	if p.loader, err = loader.Open(filepath.Join(pins, "meshd")); err != nil {
		return err
	}
	p.Plane = dataplane.Open(p.loader, dataplane.Options{})
	host := dataplane.Host{FirstShare: 1}
	for _, own := range []netip.Addr{serverV4, serverV6, netip.MustParseAddr("127.0.0.1"), netip.IPv6Loopback()} {
		host.Own = append(host.Own, netip.PrefixFrom(own, own.BitLen()))
	}
	if err := p.Apply(parsed.Rules, host); err != nil || !dataplane.NeedsWire(parsed.Rules) {
		return err
	}
	if p.wire, err = wire.Open(); err != nil {
		return err
	}
	return p.UseWire(p.wire.Index())
}

func (p *plane) program(h hook) *ebpf.Program {
	programs := p.Programs()
	return map[hook]*ebpf.Program{xdp: programs.MeshdXdp, tc: programs.MeshdIn, tcEgress: programs.MeshdOut}[h]
}

// verdicts fails if a packet was refused for any other reason than a limit's.
func (p *plane) verdicts() (v verdicts, err error) {
	stats, err := p.Stats()
	if err != nil {
		return v, err
	}
	astray := stats.QueueOverflow
	for _, rule := range stats.Rules {
		v.admitted += rule.Admitted
		for i, reason := range dataplane.Reasons {
			if slices.Contains([]algorithm{tokenBucket, leakyBucket, slidingWindow}, algorithm(reason)) {
				v.refused += rule.Refused[i]
			} else {
				astray += rule.Refused[i]
			}
		}
	}
	if astray > 0 {
		return v, fmt.Errorf("%d packets were refused, but not by a limit", astray)
	}
	return v, nil
}

func (p *plane) close() {
	if p.wire != nil {
		p.wire.Close()
	}
	if p.loader != nil {
		p.Close()
		_ = p.loader.Remove() // its pins go with the process in any case
	}
}

// planeKey holds the hook because TC does more for each packet once XDP has run.
type planeKey struct {
	config string
	hook   hook
}

// planes saves loading the same rules again for neighbouring cells.
type planes map[planeKey]*plane

func (ps planes) get(key planeKey) (*plane, error) {
	if p := ps[key]; p != nil {
		return p, nil
	}
	ps[key] = &plane{}
	return ps[key], ps[key].open(key.config)
}

func (ps planes) keepOnly(subjects []subject) {
	for key, p := range ps {
		if !slices.ContainsFunc(subjects, func(s subject) bool { return s.planeKey() == key }) {
			p.close()
			delete(ps, key)
		}
	}
}
