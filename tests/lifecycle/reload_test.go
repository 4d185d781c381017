package lifecycle

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/lab/labtest"
)

func TestReloadKeepsTheStateOfUnchangedRules(t *testing.T) {
	t.Parallel()
	s := newSite(t, lab.Veth)
	d := labtest.Daemon(t, s.Server, rules(quota(portA, 5), quota(portB, 1)))
	s.admitted(at(portA), 3)
	s.expectAdmitted(at(portB), 1)

	labtest.Check(t, d.WriteConfig(rules(quota(portC, 4), quota(portA, 5))))
	labtest.Check(t, d.Signal(syscall.SIGHUP))
	awaitMetric(t, d, 1, "meshd_reloads_total")

	s.expectAdmitted(at(portA), 2)
	s.expectUnlimited(at(portB))
	s.expectAdmitted(at(portC), 4)
	awaitMetric(t, d, 5, "meshd_admitted_total", "rule=quota-8001")
}

func TestFailedReloadChangesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, lab.Veth)
	addCrowdedDevice(t, s.Server, "full0")
	d := labtest.NewDaemon(t, s.Server, "")
	d.Env = []string{"MESHD_PIN_DIR="} // so that the file decides
	pins := "pin_dir: " + d.PinDir + "\n"
	labtest.Check(t, d.WriteConfig(pins+"interfaces: [eth0]\n"+rules(quota(portA, 2))))
	labtest.Check(t, d.Start(t.Context()))
	s.expectAdmitted(at(portA), 2)
	before := footprint(t, s.Server)

	other := rules(quota(portB, 1), slowQueue(portC))
	tests := []struct {
		config string
		code   int
		says   string
	}{
		{rules(quota(portB, 1), "{name: b, inbound: {port: 1}, brust: 5}"), 2, "brust"},
		{"", 2, "empty"},
		{"pin_dir: " + d.PinDir + "2\n" + other, 1, "pin_dir cannot change"},
		{pins + "interfaces: [lo, full0]\n" + other, 1, "full0"},
	}
	for _, tt := range tests {
		labtest.Check(t, d.WriteConfig(tt.config))
		_, err := d.Run("reload")
		expectExit(t, err, tt.code, tt.says)
		if after := footprint(t, s.Server); after != before {
			t.Errorf("%q: the host was:\n%sand is now:\n%s", tt.config, before, after)
		}
		s.expectAdmitted(at(portA), 0)
		s.expectUnlimited(at(portB))
		if got := status(t, d).Config.LastError; !strings.Contains(got, tt.says) {
			t.Errorf("status gives the last error as %q", got)
		}
	}
	awaitMetric(t, d, float64(len(tests)), "meshd_reload_failures_total")
}

func TestTAPExistsOnlyWhileARuleNeedsIt(t *testing.T) {
	t.Parallel()
	s := newSite(t, lab.Veth)
	d := labtest.Daemon(t, s.Server, rules(quota(portA, 1)))
	without, queue := footprint(t, s.Server), s.inbox()

	for range 2 {
		reload(t, d, rules(slowQueue(portC)))
		burst := queue.fill(d)
		reload(t, d, rules(quota(portA, 1)))
		queue.expect(burst)
		if now := footprint(t, s.Server); now != without {
			t.Fatalf("the host was:\n%sand is now:\n%s", without, now)
		}
	}
}

func TestO5WatchKeepsTheLastGoodRulesAndLoadsTheNext(t *testing.T) {
	t.Parallel()
	s := newSite(t, lab.Veth)
	capacity := 1
	next := func() []byte {
		capacity++
		return []byte("watch: true\n" + rules(strings.Replace(quota(portA, capacity), "quota", "v"+strings.Repeat("i", capacity), 1)))
	}
	d := labtest.Daemon(t, s.Server, string(next()))
	path, dir := d.ConfigPath, filepath.Dir(d.ConfigPath)
	s.expectAdmitted(at(portA), capacity)

	write := func(path string, content []byte) {
		labtest.Check(t, os.MkdirAll(filepath.Dir(path), 0o700))
		labtest.Check(t, os.WriteFile(path, content, 0o600))
	}
	point := func(name, target string) {
		labtest.Check(t, os.Symlink(target, name+".new"))
		labtest.Check(t, os.Rename(name+".new", name))
	}
	steps := []struct {
		name   string
		change func()
		good   bool
	}{
		{"emptied", func() { write(path, nil) }, false},
		{"written in place", func() { write(path, next()) }, true},
		{"removed", func() { labtest.Check(t, os.Remove(path)) }, false},
		{"renamed into place", func() {
			write(path+".new", next())
			labtest.Check(t, os.Rename(path+".new", path))
		}, true},
		{"replaced by a symlink", func() {
			write(filepath.Join(dir, "one", "meshd.yaml"), next())
			point(filepath.Join(dir, "data"), "one")
			point(path, "data/meshd.yaml")
		}, true},
		{"swapped behind the symlink", func() {
			write(filepath.Join(dir, "two", "meshd.yaml"), next())
			point(filepath.Join(dir, "data"), "two")
		}, true},
		{"written behind the symlink", func() { write(path, next()) }, true},
	}
	for _, step := range steps {
		counter := "meshd_reload_failures_total"
		if step.good {
			counter = "meshd_reloads_total"
		}
		before := labtest.Metric(t, d, counter)
		step.change()
		labtest.Eventually(t, "a reload of the file "+step.name, func() bool { return labtest.Metric(t, d, counter) > before })
		if step.good {
			s.expectAdmitted(at(portA), capacity)
		}
		s.expectAdmitted(at(portA), 0)
	}
}
