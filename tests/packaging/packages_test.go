//go:build packaging

package packaging

import (
	"debug/elf"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/meshd/meshd/internal/lab/labtest"
	"github.com/meshd/meshd/pkg/policy"
)

const nativeDeb = "*_" + runtime.GOARCH + ".deb"

func TestBinariesAreStatic(t *testing.T) {
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		root := t.TempDir()
		mustRun(t, root, "dpkg-deb", "--extract", artifact(t, "*_"+arch+".deb"), ".")
		mustRun(t, root, "cmp", "usr/bin/meshd", artifact(t, "meshd-linux-"+arch))

		binary, err := elf.Open(filepath.Join(root, "usr/bin/meshd"))
		labtest.Check(t, err)
		dynamic := slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
		if binary.Machine != machine || dynamic {
			t.Errorf("the %s binary is for %v, dynamic: %v", arch, binary.Machine, dynamic)
		}
		labtest.Check(t, binary.Close())
	}
}

func TestBothFormatsHoldWhatAnOperatorNeeds(t *testing.T) {
	listings := map[string]string{
		"deb": mustRun(t, "", "dpkg-deb", "--contents", artifact(t, "*_amd64.deb")),
		"rpm": mustRun(t, "", "rpm", "--query", "--list", "--package", artifact(t, "*.x86_64.rpm")),
	}
	for format, listing := range listings {
		for _, path := range []string{
			"/usr/bin/meshd\n",
			policy.DefaultPath,
			"/usr/lib/systemd/system/meshd.service",
			"/usr/lib/systemd/system/meshd-detach.service",
			"/usr/share/bash-completion/completions/meshd",
			"/_meshd",
			"/meshd.fish",
			"/usr/share/meshd/meshd.schema.json",
			"/usr/share/meshd/examples/",
			"/usr/share/doc/meshd/config.md",
			"/usr/share/doc/meshd/operations.md",
		} {
			if !strings.Contains(listing, path) {
				t.Errorf("the %s lacks %s", format, path)
			}
		}
	}
}

func TestUpgradesSpareTheConfig(t *testing.T) {
	for _, listing := range []string{
		mustRun(t, "", "dpkg-deb", "--info", artifact(t, "*_amd64.deb"), "conffiles"),
		mustRun(t, "", "rpm", "--query", "--configfiles", "--package", artifact(t, "*.x86_64.rpm")),
	} {
		if !strings.Contains(listing, policy.DefaultPath) {
			t.Errorf("the files marked as config are %q", listing)
		}
	}
}

func TestDefaultConfigLimitsNothingUntilItsExampleIsUncommented(t *testing.T) {
	shipped := readFile(t, filepath.Join(unpack(t), policy.DefaultPath))
	_, example, _ := strings.Cut(shipped, "# rules:")
	for text, want := range map[string]int{shipped: 0, "rules:" + strings.ReplaceAll(example, "\n# ", "\n"): 1} {
		loaded, err := policy.Parse("meshd.yaml", []byte(text))
		labtest.Check(t, err)
		if len(loaded.Rules) != want {
			t.Errorf("%d rules, want %d, in:\n%s", len(loaded.Rules), want, text)
		}
	}
}

func TestBinaryKnowsThePackagesVersion(t *testing.T) {
	version := mustRun(t, "", "dpkg-deb", "--field", artifact(t, nativeDeb), "Version")
	want := strings.ReplaceAll(strings.TrimSpace(version), "~", "-")
	if got := mustRun(t, unpack(t), "usr/bin/meshd", "--version"); !strings.Contains(got, want) {
		t.Errorf("meshd --version prints %q, want %s", got, want)
	}
}

func TestUnpackedDebRunsTheDemo(t *testing.T) {
	t.Parallel()
	checkDemo(t, mustRun(t, unpack(t), "usr/bin/meshd", "demo"))
}

func TestFreshCloneRunsTheDemoAndInstalls(t *testing.T) {
	t.Parallel()
	clone, staging := t.TempDir(), t.TempDir()
	mustRun(t, clone, "git", "clone", "--quiet", "file://"+checkout(t, "."), ".")
	checkDemo(t, mustRun(t, clone, "make", "demo", "ARGS=")) // not those of the make that runs this test

	mustRun(t, clone, "make", "install", "DESTDIR="+staging)
	mustRun(t, staging, "usr/local/bin/meshd", "check", "-c", "etc/meshd/meshd.yaml")
	unit := readFile(t, filepath.Join(staging, "usr/local/lib/systemd/system/meshd.service"))
	if !strings.Contains(unit, "ExecStart=/usr/local/bin/meshd") {
		t.Errorf("the installed unit does not start the installed binary:\n%s", unit)
	}
}

func checkDemo(t *testing.T, output string) {
	t.Helper()
	if !strings.Contains(output, "the breaker opened") {
		t.Errorf("the demo did not reach its summary:\n%s", output)
	}
}

func TestVagrantfileIsValid(t *testing.T) {
	t.Setenv("VAGRANT_CHECKPOINT_DISABLE", "1")
	t.Setenv("VAGRANT_HOME", t.TempDir())
	t.Setenv("VAGRANT_DOTFILE_PATH", t.TempDir())
	mustRun(t, checkout(t, "."), "vagrant", "validate", "--ignore-provider")
}
