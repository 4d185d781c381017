package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/meshd/meshd/internal/lab/labtest"
)

// The commands that look at the host get namespaces of their own to look at.
func TestMain(m *testing.M) { labtest.Main(m) }

func TestDoctorPassesASoundHost(t *testing.T) {
	config := configFile(t, "interfaces: [lo, 'veth*']\nrules: [{name: web, inbound: {port: 80}}]")
	expect(t, "doctor -c "+config+" --pin-dir "+labtest.BPFDir(t), exitOK)
}

func TestDoctorSaysHowToFixEachLack(t *testing.T) {
	for config, wants := range map[string][]string{
		"interfaces: [lo, eht0]\nrules: []": {"FAIL  bpffs", "FAIL  interface eht0", "fix: create it, or correct its name"},
		"rules: [{brust: 5}]":               {"FAIL  bpffs", "FAIL  config", "fix: meshd check -c"},
	} {
		out := expect(t, "doctor -c "+configFile(t, config)+" --pin-dir "+t.TempDir(), exitFailure, "2 things to fix")
		for _, want := range wants {
			if !strings.Contains(out, want) {
				t.Errorf("%q is not in\n%s", want, out)
			}
		}
	}
}

func TestDetachWithNothingPinnedSucceeds(t *testing.T) {
	pinDir := filepath.Join(labtest.BPFDir(t), "absent")
	expect(t, "detach -c "+configFile(t, "pin_dir: "+pinDir+"\nrules: [{brust: 5}]"), exitOK, "Nothing is pinned at "+pinDir)
}

func TestDetachLeavesAnOrdinaryDirectoryAlone(t *testing.T) {
	file := configFile(t, "")
	expect(t, "detach --pin-dir "+filepath.Dir(file), exitFailure)
	if _, err := os.Stat(file); err != nil {
		t.Error(err)
	}
}
