package loader

import (
	"errors"
	"fmt"
	"maps"

	"github.com/vishvananda/netlink"
)

// The link types whose packets begin with an Ethernet header.
const (
	encapEthernet = "ether"
	encapLoopback = "loopback"
)

// Attachment says how meshd runs on one interface.
type Attachment struct {
	Name    string
	Index   int
	TC      string // tcx or clsact
	XDP     bool
	XDPNote string // why XDP was asked for and is not in use
}

// Attach makes meshd run on exactly these interfaces, leaving alone the hooks that are already right.
// An interface that has vanished is left out of the result. So is one that fails, which is reported
// in the error and does not hold back the others.
//
// Interfaces are taken one by one: the kernel holds a global lock while it attaches.
func (l *Loader) Attach(links []netlink.Link, xdp bool) ([]Attachment, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current == nil {
		return nil, fmt.Errorf("attach: %w", errNotLoaded)
	}
	spare, err := l.liveHooks()
	if err != nil {
		return nil, err
	}
	if !xdp || l.xdpRefusals == nil {
		l.xdpRefusals = make(map[int]xdpRefusal)
	}
	var attachments []Attachment
	seen := make(map[int]bool)
	for _, each := range links {
		attrs := each.Attrs()
		if seen[attrs.Index] {
			continue
		}
		seen[attrs.Index] = true
		switch attachment, failure := l.attach(attrs, xdp, spare); {
		case failure == nil:
			attachments = append(attachments, attachment)
		case !vanished(failure):
			err = errors.Join(err, fmt.Errorf("attach to %s: %w", attrs.Name, failure))
		}
	}
	maps.DeleteFunc(l.xdpRefusals, func(index int, _ xdpRefusal) bool { return !seen[index] })

	// Unwanted hooks go last, so that moving from a bridge to its ports leaves no gap.
	err = errors.Join(err, l.listXDP(attachments))
	for at, h := range spare {
		if at.program != progWire {
			err = errors.Join(err, removeHook(h))
		}
	}
	return attachments, errors.Join(err, l.dir.removeIdleQdiscs())
}

// liveHooks drops the hooks whose interface is gone and returns the rest.
func (l *Loader) liveHooks() (map[place]hook, error) {
	hooks, err := l.dir.hooks()
	if err != nil {
		return nil, err
	}
	found := make(map[place]hook, len(hooks))
	for _, h := range hooks {
		live, err := h.live()
		if err != nil {
			return nil, fmt.Errorf("inspect %s on interface %d: %w", h.place().program, h.place().index, err)
		}
		if live {
			found[h.place()] = h
		} else if err := removeHook(h); err != nil {
			return nil, err
		}
	}
	return found, nil
}

// attach adds the hooks that one interface lacks, and takes those it has out of spare.
func (l *Loader) attach(attrs *netlink.LinkAttrs, xdp bool, spare map[place]hook) (Attachment, error) {
	programs := [...]string{progInIP, progOutIP}
	if attrs.EncapType == encapEthernet || attrs.EncapType == encapLoopback {
		programs = [...]string{progIn, progOut}
	}
	attachment := Attachment{Name: attrs.Name, Index: attrs.Index, TC: kindTCX}
	var added []hook
	for _, program := range programs {
		at := place{attrs.Index, program}
		h, ok := spare[at]
		if !ok {
			var err error
			if h, err = l.attachTC(at); err != nil {
				// One direction alone would see calls begin and never end.
				for _, half := range added {
					spare[half.place()] = half
				}
				return Attachment{}, err
			}
		}
		delete(spare, at)
		added = append(added, h)
		if _, ok := h.(filter); ok {
			attachment.TC = kindClsact
		}
	}
	if at := (place{attrs.Index, progXDP}); xdp {
		if spare[at] == nil {
			attachment.XDPNote = l.attachXDP(attrs)
		}
		delete(spare, at)
		attachment.XDP = attachment.XDPNote == ""
	}
	return attachment, nil
}

func (l *Loader) attachTC(at place) (hook, error) {
	program := l.current.programs[at.program]
	if l.dir.usesClsact() {
		return l.dir.addFilter(at, program)
	}
	attached, err := attachTCX(at, program)
	if err != nil {
		return nil, err
	}
	pin := l.dir.linkAt(at)
	return pin, pin.keep(attached)
}

// AttachWire runs meshd_wire at the ingress of the agent's TAP, in place of any earlier TAP. The hook
// is not pinned, since the TAP does not outlive the agent.
func (l *Loader) AttachWire(ifindex int) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current == nil {
		return fmt.Errorf("attach to the wire: %w", errNotLoaded)
	}
	err := l.detachWire()
	if err != nil {
		return err
	}
	at, program := place{ifindex, progWire}, l.current.programs[progWire]
	if l.dir.usesClsact() {
		_, err = l.dir.addFilter(at, program)
	} else {
		l.wire, err = attachTCX(at, program)
	}
	if err != nil {
		return fmt.Errorf("attach to the wire: %w", err)
	}
	return nil
}

func (l *Loader) detachWire() error {
	if wire := l.wire; wire != nil {
		l.wire = nil
		return errors.Join(wire.Detach(), wire.Close())
	}
	hooks, err := l.dir.hooks()
	for _, h := range hooks {
		if h.place().program == progWire {
			err = errors.Join(err, removeHook(h))
		}
	}
	return err
}
