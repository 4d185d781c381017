// Package loader loads meshd's BPF programs, pins their maps, attaches them to interfaces, swaps them
// in place and takes it all away again.
//
// What is attached is never remembered in the process. It is read from the pins and from the kernel
// each time, so an agent treats its predecessor's hooks exactly as its own. All work happens on the
// calling goroutine, in its network namespace.
package loader

import (
	"errors"
	"fmt"
	"io/fs"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"github.com/meshd/meshd/gen"
)

// StateVersion numbers the layout of the pinned maps. It must change whenever a key or a value does,
// because the kernel compares only their sizes.
const StateVersion = 1

// The programs and maps that the loader has to know by name.
const (
	progXDP   = "meshd_xdp"
	progIn    = "meshd_in"
	progOut   = "meshd_out"
	progInIP  = "meshd_in_ip"
	progOutIP = "meshd_out_ip"
	progCalls = "meshd_calls"
	progWire  = "meshd_wire"

	mapPrefix  = "meshd_"
	mapStages  = "meshd_stages"
	mapXDPDevs = "meshd_xdp_devs"
)

var errNotLoaded = errors.New("no programs are loaded")

// Loader owns one pin directory, the objects pinned in it and the hooks that run them. Its methods
// may be called from any goroutine.
type Loader struct {
	adopted bool

	mu          sync.Mutex
	dir         *pinDir // nil once closed
	current     *loaded // nil before the first Load
	wire        link.Link
	xdpRefusals map[int]xdpRefusal
}

// loaded is the result of one Load. The maps by name point at the same objects.
type loaded struct {
	objects  *gen.MeshdObjects
	programs map[string]*ebpf.Program
	maps     map[string]*ebpf.Map
}

// Open takes the pin directory for this process alone, making it if need be. It touches no hook of an
// earlier agent, and refuses pins that it could misread.
func Open(pinDir string) (*Loader, error) {
	if err := checkPrivileges(); err != nil {
		return nil, err
	}
	dir, err := makePinDir(pinDir)
	if err != nil {
		return nil, err
	}
	adopted, err := dir.claim()
	if err != nil {
		return nil, errors.Join(err, dir.unlock())
	}
	return &Loader{adopted: adopted, dir: dir}, nil
}

// Adopted reports whether an earlier agent's pins were there.
func (l *Loader) Adopted() bool { return l.adopted }

// Close lets go of the data plane and leaves its hooks and pins for the next agent.
func (l *Loader) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.close()
}

// Remove takes away every hook and pin, then closes. No packet meets meshd after it returns.
func (l *Loader) Remove() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.dir == nil {
		return fmt.Errorf("remove the data plane: %w", fs.ErrClosed)
	}
	return errors.Join(l.dir.remove(), l.close())
}

func (l *Loader) close() error {
	if l.dir == nil {
		return nil
	}
	err := l.detachWire()
	if l.current != nil {
		err = errors.Join(err, l.current.objects.Close())
	}
	err = errors.Join(err, l.dir.unlock())
	l.dir, l.current = nil, nil
	return err
}

// Detach removes every hook and pin that an agent left in pinDir, whatever its state version. It is
// no error if there are none. It is refused while the agent runs.
func Detach(pinDir string) error {
	if err := checkPrivileges(); err != nil {
		return err
	}
	dir, err := newPinDir(pinDir)
	if err != nil {
		return err
	}
	err = dir.lock()
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return dir.unhook() // Unlike links, clsact filters outlive a deleted directory.
	case errors.Is(err, errLocked):
		return fmt.Errorf("an agent is running on %s; stop it (systemctl stop meshd, or SIGTERM), "+
			"which detaches too, or kill it and detach again", dir.path)
	case err != nil:
		return err
	}
	if err = dir.checkFilesystem(); err == nil {
		err = dir.remove()
	}
	return errors.Join(err, dir.unlock())
}
