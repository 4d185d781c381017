package resolve

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// zone answers by family: with addresses, "" for none, "fail" or "hang".
type zone struct {
	mu      sync.Mutex
	records map[string]string
	queries int
}

func (z *zone) set(v4, v6 string) {
	z.mu.Lock()
	defer z.mu.Unlock()
	z.records, z.queries = map[string]string{"ip4": v4, "ip6": v6}, 0
}

func (z *zone) lookup(ctx context.Context, network, _ string) ([]netip.Addr, error) {
	z.mu.Lock()
	record := z.records[network]
	z.queries++
	z.mu.Unlock()
	switch record {
	case "":
		return nil, &net.DNSError{IsNotFound: true}
	case "fail":
		return nil, &net.DNSError{IsTemporary: true}
	case "hang":
		<-ctx.Done()
		return nil, ctx.Err()
	}
	var addrs []netip.Addr
	for text := range strings.FieldsSeq(record) {
		addrs = append(addrs, netip.MustParseAddr(text))
	}
	return addrs, nil
}

func start(t *testing.T, v4, v6 string) (*zone, *Resolver) {
	t.Helper()
	z := &zone{}
	z.set(v4, v6)
	r := New(z.lookup)
	t.Cleanup(func() { r.Keep(nil) })
	return z, r
}

func signalled(r *Resolver) bool {
	select {
	case <-r.Changed():
		return true
	default:
		return false
	}
}

func TestFollowsChangesAndKeepsTheLastAnswerThroughFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		z, r := start(t, "fail", "fail")
		r.Add(t.Context(), []string{"db"})
		for _, step := range []struct {
			v4, v6, want    string
			failed, changed bool
		}{
			{"fail", "fail", "[]", true, true},
			{"192.0.2.2 ::ffff:192.0.2.1", "2001:db8::1", "[192.0.2.1 192.0.2.2 2001:db8::1]", false, true},
			{"192.0.2.1 192.0.2.2", "2001:db8::1", "[192.0.2.1 192.0.2.2 2001:db8::1]", false, false},
			{"192.0.2.3", "hang", "[192.0.2.3 2001:db8::1]", false, true},
			{"", "", "[192.0.2.3 2001:db8::1]", true, true},
			{"hang", "fail", "[192.0.2.3 2001:db8::1]", true, false},
			{"192.0.2.3", "", "[192.0.2.3]", false, true},
		} {
			z.set(step.v4, step.v6)
			time.Sleep(2 * (refreshEvery + lookupTimeout))
			synctest.Wait()
			got, changed := r.Answers()["db"], signalled(r)
			if fmt.Sprint(got.Addrs) != step.want || (got.Err != nil) != step.failed || changed != step.changed {
				t.Fatalf("%+v: got %v, changed %v", step, got, changed)
			}
		}
	})
}

func TestAddWaitsOnlyForNewNamesAndOnlySoLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, r := start(t, "hang", "hang")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		began := time.Now()
		r.Add(ctx, []string{"a", "b", "c"})
		r.Add(t.Context(), []string{"a", "b"})
		if waited := time.Since(began); waited != time.Second {
			t.Errorf("waited %v", waited)
		}
		if err := r.Answers()["c"].Err; !errors.Is(err, ErrPending) {
			t.Errorf("a name still being looked up has the error %v", err)
		}
	})
}

func TestDroppedNameIsNotAskedForAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		z, r := start(t, "192.0.2.1", "")
		r.Add(t.Context(), []string{"a", "b"})
		r.Keep([]string{"b"})
		if answers := r.Answers(); len(answers) != 1 || len(answers["b"].Addrs) != 1 {
			t.Errorf("kept %v", answers)
		}
		r.Keep(nil)
		z.set("", "")
		time.Sleep(time.Minute)
		synctest.Wait()
		if z.queries != 0 {
			t.Errorf("%d queries", z.queries)
		}
	})
}
