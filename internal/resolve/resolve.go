// Package resolve keeps the addresses of a set of DNS names up to date.
package resolve

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	refreshEvery  = 3 * time.Second
	retryEvery    = time.Second // for a name that has no address yet
	lookupTimeout = 4 * time.Second
	maxLookups    = 128 // names at once
)

// Lookup has the form of net.Resolver.LookupNetIP.
type Lookup func(ctx context.Context, network, host string) ([]netip.Addr, error)

// Answer is what is known of a name.
type Answer struct {
	Addrs []netip.Addr // sorted; from the last look-up that succeeded
	Err   error        // of the latest look-up
}

// ErrPending is the error of a name whose first look-up has not ended.
var ErrPending = errors.New("no answer yet")

// Resolver follows names in the background. It is safe for concurrent use.
type Resolver struct {
	lookup  Lookup
	slots   chan struct{}
	changed chan struct{}

	mu        sync.Mutex
	names     map[string]*entry
	inherited map[string][]netip.Addr
}

type entry struct {
	answer Answer
	tried  chan struct{} // closed when the first look-up ends
	stop   context.CancelFunc
}

// New returns a Resolver that follows no name yet.
func New(lookup Lookup) *Resolver {
	return &Resolver{
		lookup:  lookup,
		slots:   make(chan struct{}, maxLookups),
		changed: make(chan struct{}, 1),
		names:   map[string]*entry{},
	}
}

// Inherit gives the names of the next Add a last answer to fall back on.
func (r *Resolver) Inherit(answers map[string][]netip.Addr) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.inherited = answers
}

// Add starts to follow those of the names that are new, and waits for their first look-ups until
// ctx ends. Look-ups that take longer go on.
func (r *Resolver) Add(ctx context.Context, names []string) {
	var added []*entry
	r.mu.Lock()
	for _, name := range names {
		if r.names[name] == nil {
			life, stop := context.WithCancel(context.WithoutCancel(ctx))
			e := &entry{answer: Answer{Addrs: r.inherited[name], Err: ErrPending}, tried: make(chan struct{}), stop: stop}
			r.names[name] = e
			added = append(added, e)
			go r.follow(life, name, e, e.answer.Addrs)
		}
	}
	r.inherited = nil
	r.mu.Unlock()

	for _, e := range added {
		select {
		case <-e.tried:
		case <-ctx.Done():
			return
		}
	}
}

// Keep stops following every name but these. Keep(nil) ends all background work.
func (r *Resolver) Keep(names []string) {
	sorted := slices.Sorted(slices.Values(names))
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, e := range r.names {
		if _, keep := slices.BinarySearch(sorted, name); !keep {
			e.stop()
			delete(r.names, name)
		}
	}
}

// Answers returns what is known of each followed name.
func (r *Resolver) Answers() map[string]Answer {
	r.mu.Lock()
	defer r.mu.Unlock()
	answers := make(map[string]Answer, len(r.names))
	for name, e := range r.names {
		answers[name] = e.answer
	}
	return answers
}

// Changed is ready after a name's addresses change, or its look-ups begin or cease to fail.
func (r *Resolver) Changed() <-chan struct{} { return r.changed }

func (r *Resolver) follow(ctx context.Context, name string, e *entry, known []netip.Addr) {
	markTried := sync.OnceFunc(func() { close(e.tried) })
	defer markTried()

	for {
		select {
		case r.slots <- struct{}{}:
		case <-ctx.Done():
			return
		}
		answer := r.resolve(ctx, name, known)
		<-r.slots
		r.record(e, answer)
		markTried()

		pause := refreshEvery
		if known = answer.Addrs; len(known) == 0 {
			pause = retryEvery
		}
		select {
		case <-time.After(pause - rand.N(pause/4)): // names added together drift apart
		case <-ctx.Done():
			return
		}
	}
}

func (r *Resolver) record(e *entry, answer Answer) {
	r.mu.Lock()
	old := e.answer
	e.answer = answer
	r.mu.Unlock()

	if !slices.Equal(old.Addrs, answer.Addrs) || (old.Err == nil) != (answer.Err == nil) || errors.Is(old.Err, ErrPending) {
		select {
		case r.changed <- struct{}{}:
		default:
		}
	}
}

// resolve asks for each family on its own. Asked for both, Go's resolver reports success when one
// query is lost, which would pass for that family's addresses having been withdrawn.
func (r *Resolver) resolve(ctx context.Context, name string, known []netip.Addr) Answer {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()

	var (
		v4, v6 Answer
		wg     sync.WaitGroup
	)
	wg.Go(func() { v6.Addrs, v6.Err = r.lookup(ctx, "ip6", name) })
	v4.Addrs, v4.Err = r.lookup(ctx, "ip4", name)
	wg.Wait()
	if name == "localhost" { // Many clients take it for both, whatever the hosts file says (RFC 6761).
		v4.Addrs, v6.Addrs = append(v4.Addrs, netip.AddrFrom4([4]byte{127, 0, 0, 1})), append(v6.Addrs, netip.IPv6Loopback())
		v4.Err, v6.Err = nil, nil
	}
	if v4.Err != nil && v6.Err != nil {
		return Answer{Addrs: known, Err: v4.Err}
	}

	var addrs []netip.Addr
	for _, addr := range slices.Concat(v4.Addrs, v6.Addrs) {
		addrs = append(addrs, addr.Unmap().WithZone(""))
	}
	for _, addr := range known {
		if addr.Is4() && unanswered(v4.Err) || addr.Is6() && unanswered(v6.Err) {
			addrs = append(addrs, addr)
		}
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return Answer{Addrs: slices.Compact(addrs)}
}

// unanswered tells a failed query from the answer that there is no address of that family. The
// hosts file gives that answer as an AddrError.
func unanswered(err error) bool {
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		return !dns.IsNotFound
	}
	_, none := errors.AsType[*net.AddrError](err)
	return err != nil && !none
}
