package loader

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
)

const (
	linksDir = "links"
	linkName = "%d-%s"
)

// pinnedLink is a tcx or XDP link. Only its pin holds it, so it costs the agent no descriptor.
type pinnedLink struct {
	at   place
	path string
}

func (d *pinDir) links() ([]hook, error) {
	list, err := names(d.statePath(linksDir))
	if err != nil {
		return nil, d.unusable(err)
	}
	var hooks []hook
	for _, name := range list {
		var at place
		if _, err := fmt.Sscanf(name, linkName, &at.index, &at.program); err == nil {
			hooks = append(hooks, d.linkAt(at))
		}
	}
	return hooks, nil
}

func (d *pinDir) linkAt(at place) pinnedLink {
	return pinnedLink{at, d.statePath(linksDir, fmt.Sprintf(linkName, at.index, at.program))}
}

// attachTCX goes nearest to the wire: first at ingress and last at egress.
func attachTCX(at place, program *ebpf.Program) (link.Link, error) {
	anchor := link.Head()
	if at.egress() {
		anchor = link.Tail()
	}
	return link.AttachTCX(link.TCXOptions{Interface: at.index, Program: program, Attach: tcxType(at), Anchor: anchor})
}

func tcxType(at place) ebpf.AttachType {
	if at.egress() {
		return ebpf.AttachTCXEgress
	}
	return ebpf.AttachTCXIngress
}

// keep pins a new link and closes it. If that fails, the closing detaches it.
func (p pinnedLink) keep(l link.Link) error {
	return errors.Join(l.Pin(p.path), l.Close())
}

func (p pinnedLink) use(f func(link.Link) error) error {
	l, err := link.LoadPinnedLink(p.path, nil)
	if err != nil {
		return err
	}
	defer l.Close()
	return f(l)
}

func (p pinnedLink) place() place { return p.at }

// live asks the interface, not the link: a link follows its device into another namespace, where the
// device may keep an index that is then given out again here.
func (p pinnedLink) live() (bool, error) {
	var info *link.Info
	err := p.use(func(l link.Link) (err error) {
		info, err = l.Info()
		return err
	})
	if err != nil {
		return false, err
	}
	if xdp := info.XDP(); xdp != nil {
		return int(xdp.Ifindex) == p.at.index && runsXDP(p.at.index, info.Program), nil
	}
	attached, err := link.QueryPrograms(link.QueryOptions{Target: p.at.index, Attach: tcxType(p.at)})
	if vanished(err) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(attached.Programs, func(program link.AttachedProgram) bool {
		id, ok := program.LinkID()
		return ok && id == info.ID
	}), nil
}

func (p pinnedLink) swap(program *ebpf.Program) error {
	return p.use(func(l link.Link) error { return l.Update(program) })
}

// remove detaches first, because the kernel releases an unpinned link only some time later.
func (p pinnedLink) remove() error {
	return errors.Join(p.use(link.Link.Detach), os.Remove(p.path))
}
