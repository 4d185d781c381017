package loader

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/meshd/meshd/internal/lab/labtest"
	"github.com/meshd/meshd/internal/wire"
)

// leave puts a data plane on eth0 and lo, as an agent that exits leaves it.
func (r *rig) leave() *pinDir {
	l, _ := r.start()
	r.attach(l, true, "eth0", "lo")
	r.check(l.Close())
	return &pinDir{path: r.pinDir}
}

// limitTo leaves the locked thread only these capabilities, until restore is called.
func limitTo(t *testing.T, capabilities ...int) (restore func()) {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var all [2]unix.CapUserData
	labtest.Check(t, unix.Capget(&header, &all[0]))
	few := all
	few[0].Effective, few[1].Effective = 0, 0
	for _, c := range capabilities {
		few[c/32].Effective |= 1 << (c % 32)
	}
	labtest.Check(t, unix.Capset(&header, &few[0]))
	return func() { labtest.Check(t, unix.Capset(&header, &all[0])) }
}

func failures(findings []Finding) (failed []Finding) {
	for _, f := range findings {
		if !f.OK {
			failed = append(failed, f)
		}
	}
	return failed
}

func TestASecondAgentAndDetachAreRefusedWhileOneRuns(t *testing.T) {
	r := newRig(t)
	l := r.open()
	_, err := Open(r.pinDir)
	expectSentence(t, err, "another agent", r.pinDir)
	expectSentence(t, Detach(r.pinDir), "an agent is running", "stop it")
	r.check(l.Close())
	if r.open().Adopted() {
		t.Error("adopted a directory in which nothing was loaded")
	}
}

func TestAnUnknownVersionIsRefusedAndCanBeDetached(t *testing.T) {
	eachKind(t, func(r *rig) {
		d := r.leave()
		r.check(os.Remove(d.statePath(factVersion)))
		r.check(d.record(factVersion, StateVersion+1))
		_, err := Open(r.pinDir)
		expectSentence(r.t, err, "state version", "meshd detach --pin-dir "+r.pinDir)
		if len(r.running("eth0", ebpf.AttachTCXEgress)) != 1 || len(failures(diagnosePins(r.pinDir))) != 1 {
			r.t.Error("the refusal touched a hook, or the diagnosis missed it")
		}
		for range 2 {
			r.check(Detach(r.pinDir))
			r.expectBare("eth0", "lo")
			r.expectFiles()
		}
	})
}

func TestHalfOfADataPlaneIsClearedAndNotAdopted(t *testing.T) {
	eachKind(t, func(r *rig) {
		d := r.leave()
		r.check(os.Remove(d.statePath(factVersion)))
		r.check(os.Mkdir(d.statePath(stagedDir), 0o700))
		r.check(os.Rename(d.mapPath(mapStages), d.statePath(stagedDir, mapStages)))

		l, o := r.start()
		if l.Adopted() {
			r.t.Error("it was adopted")
		}
		r.expectBare("eth0", "lo")
		r.expectListed(o)
		r.check(l.Remove())
		r.expectFiles()
	})
}

func TestPinsOfAnotherNamespaceAreRefused(t *testing.T) {
	r := newRig(t)
	r.leave()
	err := r.Client.Do(func() error {
		_, err := Open(r.pinDir)
		return err
	})
	expectSentence(t, err, "another network namespace", "meshd detach")
	r.check(r.Client.Do(func() error { return Detach(r.pinDir) }))
	r.expectAt("eth0", ebpf.AttachXDP)
	r.expectFiles()
}

func TestDetachLeavesOtherFilesAndOtherAgents(t *testing.T) {
	eachKind(t, func(r *rig) {
		r.pinDir = r.root
		theirs, err := ebpf.NewMap(&ebpf.MapSpec{Name: "theirs", Type: ebpf.Array, KeySize: 4, ValueSize: 4, MaxEntries: 1})
		r.check(err)
		defer theirs.Close()
		r.check(theirs.Pin(filepath.Join(r.root, "meshd_notes")))
		r.check(os.MkdirAll(filepath.Join(r.root, "meshd_second"), 0o700))
		r.leave()

		r.pinDir = filepath.Join(r.root, "meshd_second")
		second, o := r.start()
		r.attach(second, false, "eth0")
		r.check(Detach(r.root))
		r.expect("eth0", o.MeshdIn, o.MeshdOut, nil)
		r.check(second.Remove())
		r.expectFiles("meshd_notes", "meshd_second")
	})
}

func TestAPinDirThatCannotWorkIsExplained(t *testing.T) {
	expectSentence(t, Detach(t.TempDir()), "not on a BPF file system")
	plain := filepath.Join(t.TempDir(), "pins")
	for path, want := range map[string]string{
		plain:                           "not on a BPF file system",
		labtest.BPFDir(t) + "/meshd.v2": "dot",
		"":                              "empty",
	} {
		_, err := Open(path)
		expectSentence(t, err, want)
		if failed := failures(diagnosePins(path)); len(failed) != 1 || failed[0].Fix == "" || exists(path) {
			t.Errorf("%q was made, or was diagnosed as %+v", path, failed)
		}
	}
}

func TestABareMountPointGetsABPFFileSystem(t *testing.T) {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // The thread and its mount namespace end with the goroutine.
		err := unix.Unshare(unix.CLONE_NEWNS)
		if err == nil {
			err = unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
		}
		if err != nil {
			done <- err
			return
		}
		for err == nil {
			err = unix.Unmount(systemBPFFS, unix.MNT_DETACH)
		}
		l, err := Open(systemBPFFS + "/meshd")
		if err == nil {
			err = l.Remove()
		}
		done <- err
	}()
	labtest.Check(t, <-done)
}

func TestMissingPrivilegesAreNamed(t *testing.T) {
	r := newRig(t)
	defer limitTo(t, unix.CAP_BPF)()
	_, err := Open(r.pinDir)
	expectSentence(t, err, "lacks CAP_NET_ADMIN, CAP_PERFMON", "sudo")
	expectSentence(t, Detach(r.pinDir), "sudo")
	if failed := failures(Diagnose(r.pinDir)); len(failed) != 1 || failed[0].Name != "privileges" {
		t.Errorf("diagnosed %+v", failed)
	}
	r.expectFiles()
}

func TestThreeCapabilitiesAreEnough(t *testing.T) {
	eachKind(t, func(r *rig) {
		defer limitTo(r.t, unix.CAP_BPF, unix.CAP_NET_ADMIN, unix.CAP_PERFMON)()
		r.leave()
		l, o := r.start()
		tap, err := wire.Open()
		r.check(err)
		defer tap.Close()
		r.check(l.AttachWire(tap.Index()))
		r.attach(l, true, "eth0")
		r.expect("eth0", o.MeshdIn, o.MeshdOut, o.MeshdXdp)
		r.check(l.Close())
		r.check(Detach(r.pinDir))
		r.expectBare("eth0", "lo")
		r.expectFiles()
	})
}

func TestDiagnosePassesOnAFitHostAndChangesNothing(t *testing.T) {
	r := newRig(t)
	if findings := Diagnose(r.pinDir); len(findings) != 6 || len(failures(findings)) != 0 {
		t.Errorf("diagnosed %+v", findings)
	}
	r.expectFiles()
	for release, fit := range map[string]bool{"5.15.0-91-generic": false, "6.0.9": false, "6.1.0-18-amd64": true, "7.0": true} {
		if err := checkRelease(release); (err == nil) != fit {
			t.Errorf("%s: %v", release, err)
		}
	}
}
