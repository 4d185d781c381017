package loader

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// The ways in which TC programs are attached.
const (
	kindTCX    = "tcx"
	kindClsact = "clsact"
)

// place is one program on one interface.
type place struct {
	index   int
	program string
}

func (p place) egress() bool { return p.program == progOut || p.program == progOutIP }

// hook is a pinned link or a clsact filter that meshd made.
type hook interface {
	place() place
	// live reports whether it still runs on the interface that now has its index.
	live() (bool, error)
	swap(*ebpf.Program) error
	// remove returns once packets no longer meet it.
	remove() error
}

// hooks finds every hook of this directory. Those of another namespace are found only if they are links.
func (d *pinDir) hooks() ([]hook, error) {
	hooks, err := d.links()
	if err != nil || !d.usesClsact() || d.foreign() {
		return hooks, err
	}
	filters, err := d.filters()
	return append(hooks, filters...), err
}

// unhook removes every hook, going on past any that resists.
func (d *pinDir) unhook() error {
	hooks, err := d.hooks()
	for _, h := range hooks {
		err = errors.Join(err, removeHook(h))
	}
	return errors.Join(err, d.removeIdleQdiscs())
}

func removeHook(h hook) error {
	if err := h.remove(); err != nil && !vanished(err) {
		return fmt.Errorf("detach %s from interface %d: %w", h.place().program, h.place().index, err)
	}
	return nil
}

// vanished reports whether an error says that the interface is gone.
func vanished(err error) bool {
	return errors.Is(err, unix.ENODEV) || errors.Is(err, unix.ENOLINK)
}
