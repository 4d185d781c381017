package labtest

import (
	"context"
	"io"
	"os"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/lab"
)

// Patience bounds a wait for something that is sure to happen. Only a failing test waits this long.
const Patience = 20 * time.Second

// Check ends the test if err is not nil.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually ends the test unless done comes to hold within Patience.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	if lab.Await(ctx, done) != nil {
		t.Fatalf("gave up waiting for %s", what)
	}
}

func closeAfter(t testing.TB, c io.Closer) {
	t.Cleanup(func() {
		if err := c.Close(); err != nil {
			t.Errorf("clean up: %v", err)
		}
	})
}

// Namespace returns a namespace that lasts as long as the test.
func Namespace(t testing.TB) *lab.Namespace {
	t.Helper()
	n, err := lab.NewNamespace()
	Check(t, err)
	closeAfter(t, n)
	return n
}

// Pair returns two hosts that last as long as the test.
func Pair(t testing.TB, cable lab.Cable) *lab.Pair {
	t.Helper()
	p, err := lab.NewPair(cable)
	Check(t, err)
	closeAfter(t, p)
	return p
}

// Injector returns an injector that lasts as long as the test.
func Injector(t testing.TB, n *lab.Namespace, name string) *lab.Injector {
	t.Helper()
	i, err := n.NewInjector(name)
	Check(t, err)
	closeAfter(t, i)
	return i
}

// BPFDir returns an empty directory on a bpffs, which is removed after the test.
func BPFDir(t testing.TB) string {
	t.Helper()
	dir, err := lab.BPFDir()
	Check(t, err)
	t.Cleanup(func() { Check(t, os.RemoveAll(dir)) })
	return dir
}

// NewDaemon prepares a daemon and does not start it. A test that fails shows its log.
func NewDaemon(t testing.TB, n *lab.Namespace, config string) *lab.Daemon {
	t.Helper()
	d, err := lab.NewDaemon(n, Binary(t), config)
	Check(t, err)
	closeAfter(t, d)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("meshd's log:\n%s", d.Log())
		}
	})
	return d
}

// Daemon returns a daemon whose rules are in force.
func Daemon(t testing.TB, n *lab.Namespace, config string) *lab.Daemon {
	t.Helper()
	d := NewDaemon(t, n, config)
	Check(t, d.Start(t.Context()))
	return d
}

// Metric scrapes the daemon and returns lab.Metrics.Sum.
func Metric(t testing.TB, d *lab.Daemon, metric string, labels ...string) float64 {
	t.Helper()
	metrics, err := d.Metrics()
	Check(t, err)
	return metrics.Sum(metric, labels...)
}
