// Package dataplane is the only code that knows the layout of the kernel's maps. Rules and verdicts go
// in, and counts and events come out.
package dataplane

import (
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshd/meshd/gen"
	"github.com/meshd/meshd/pkg/loader"
)

var errNoRules = errors.New("the data plane has no rules in force")

// Options configures a Plane.
type Options struct {
	// ManualClock makes the limits take their time from SetClock.
	ManualClock bool
}

// Plane is a handle on the data plane. Its methods may be called from any goroutine.
type Plane struct {
	options Options
	loader  *loader.Loader
	roster  atomic.Pointer[roster]
	// endpointCount is how many the last reading found, for which the next makes room at once.
	endpointCount atomic.Int64

	// changing is held by whatever changes the rules, and is taken before mu.
	changing sync.Mutex
	programs gen.MeshdPrograms
	flipped  time.Time
	outdated bool // packets meet maps that the tables do not hold

	// mu keeps the tables mapped. It is locked for writing only for the moment of a swap.
	mu     sync.RWMutex
	tables *tables
}

// roster names the rules in force. It is never changed, only replaced.
type roster struct {
	rules   []*entry // in the policy's order
	byName  map[string]*entry
	byID    map[uint32]*entry
	guarded []netip.Prefix
}

// Open returns a Plane that loads nothing until Apply.
func Open(l *loader.Loader, o Options) *Plane {
	p := &Plane{options: o, loader: l, outdated: l.Adopted()}
	p.roster.Store(&roster{})
	return p
}

// Close lets go of the maps, and changes nothing in them.
func (p *Plane) Close() error { return p.swapTables(nil) }

// Programs returns the loaded programs, which are valid until the next Apply.
func (p *Plane) Programs() gen.MeshdPrograms {
	p.changing.Lock()
	defer p.changing.Unlock()
	return p.programs
}

// load verifies the programs over maps of at least the given sizes.
func (p *Plane) load(sizes map[string]uint32) error {
	constants := map[string]uint64{gen.MeshdVarTickNs: uint64(tick())}
	if p.options.ManualClock {
		constants[gen.MeshdVarManualClock] = 1
	}
	objects, err := p.loader.Load(loader.Options{Sizes: sizes, Constants: constants})
	if err != nil {
		return err
	}
	p.programs = objects.MeshdPrograms
	t, err := openTables(p.loader, objects.MeshdClock)
	if p.outdated = err != nil; p.outdated {
		return fmt.Errorf("open the data plane's maps: %w", err)
	}
	return p.swapTables(t)
}

func (p *Plane) swapTables(next *tables) error {
	p.mu.Lock()
	old := p.tables
	p.tables = next
	p.mu.Unlock()
	if old == nil {
		return nil
	}
	return old.close()
}

// use runs f while the tables stay mapped.
func (p *Plane) use(f func(*tables) error) error {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if p.tables == nil {
		return errNoRules
	}
	return f(p.tables)
}

// setState changes a word of the shared state, if there is one yet.
func (p *Plane) setState(word func(*gen.MeshdState) *uint64, value uint64) {
	_ = p.use(func(t *tables) error {
		atomic.StoreUint64(word(t.state), value)
		return nil
	})
}
