package loader

import (
	"errors"
	"fmt"
	"os"

	"github.com/cilium/ebpf"
)

const stagedDir = "staged"

// install puts verified objects in force. The fresh maps are pinned aside first and renamed last, so
// that little can fail after the swap and a crash never leaves a name without its map.
func (l *Loader) install(next *loaded, fresh, pinned map[string]*ebpf.Map) error {
	staged := l.dir.statePath(stagedDir)
	if err := errors.Join(os.RemoveAll(staged), os.Mkdir(staged, 0o700)); err != nil {
		return l.dir.unusable(err)
	}
	defer os.RemoveAll(staged)

	for name, m := range fresh {
		if err := m.Pin(l.dir.statePath(stagedDir, name)); err != nil {
			return fmt.Errorf("pin map %s: %w", name, err)
		}
	}
	hooks, err := l.dir.hooks()
	if err != nil {
		return err
	}
	for name, m := range fresh {
		if old := pinned[name]; old != nil {
			if err := copyEntries(m, old); err != nil {
				return fmt.Errorf("grow map %s: %w", name, err)
			}
		}
	}
	err = l.swap(next, hooks)
	if err == nil {
		err = l.dir.publish(fresh)
	}
	if err != nil && l.current != nil {
		err = errors.Join(err, l.swap(l.current, hooks))
	}
	return err
}

func (d *pinDir) publish(staged map[string]*ebpf.Map) error {
	for name := range staged {
		if err := os.Rename(d.statePath(stagedDir, name), d.mapPath(name)); err != nil {
			return fmt.Errorf("pin map %s: %w", name, err)
		}
	}
	return d.record(factVersion, StateVersion)
}

// swap goes from the back of the pipeline to its front, so that no new program hands a packet to an
// old one.
func (l *Loader) swap(to *loaded, hooks []hook) error {
	if err := to.maps[mapStages].Put(uint32(0), to.programs[progCalls]); err != nil {
		return fmt.Errorf("swap %s: %w", progCalls, err)
	}
	if l.wire != nil {
		if err := l.wire.Update(to.programs[progWire]); err != nil && !vanished(err) {
			return fmt.Errorf("swap %s: %w", progWire, err)
		}
	}
	for _, h := range hooks {
		at := h.place()
		program := to.programs[at.program]
		if program == nil {
			continue // Attach removes it.
		}
		if err := h.swap(program); err != nil && !vanished(err) {
			return fmt.Errorf("swap %s on interface %d: %w", at.program, at.index, err)
		}
	}
	return nil
}
