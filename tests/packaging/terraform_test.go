//go:build packaging

package packaging

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/meshd/meshd/internal/lab/labtest"
	"github.com/meshd/meshd/pkg/policy"
)

// userData is the part of cloud-init's format that the module uses.
type userData struct {
	Files    []struct{ Path, Content string } `yaml:"write_files"`
	Commands [][]string                       `yaml:"runcmd"`
}

// module returns a copy of the module whose variables are those in testdata.
func module(t *testing.T) string {
	t.Helper()
	t.Setenv("TF_CLI_CONFIG_FILE", os.DevNull)
	dir := t.TempDir()
	labtest.Check(t, os.CopyFS(dir, os.DirFS(checkout(t, "deploy/terraform"))))
	mustRun(t, "", "cp", "testdata/vm.tfvars", filepath.Join(dir, "terraform.tfvars"))
	mustRun(t, dir, "tofu", "init")
	return dir
}

func render(t *testing.T, args ...string) (data userData) {
	t.Helper()
	dir := module(t)
	mustRun(t, dir, "tofu", append([]string{"apply", "-auto-approve"}, args...)...)
	text := mustRun(t, dir, "tofu", "output", "-raw", "user_data")
	labtest.Check(t, yaml.Unmarshal([]byte(text), &data))
	if !strings.HasPrefix(text, "#cloud-config\n") || len(data.Files) != 1 || len(data.Commands) != 1 {
		t.Fatalf("want a cloud config with one file and one command:\n%s", text)
	}
	return data
}

func TestModulesConfigPassesCheck(t *testing.T) {
	file := render(t).Files[0]
	if file.Path != policy.DefaultPath {
		t.Errorf("the config goes to %s", file.Path)
	}
	path := filepath.Join(t.TempDir(), "meshd.yaml")
	labtest.Check(t, os.WriteFile(path, []byte(file.Content), 0o600))
	mustRun(t, "", labtest.Binary(t), "check", "-c", path)

	loaded, err := policy.Load(path, nil)
	labtest.Check(t, err)
	if len(loaded.Rules) != 2 || loaded.MetricsListen != "127.0.0.1:9000" ||
		loaded.Rules[1].Fallback.Body != "it's \"$HOME\": no\n# näh\n" {
		t.Errorf("the variables did not arrive unchanged:\n%s", file.Content)
	}
}

func TestModuleInstallsOnlyThePackageWithTheRightChecksum(t *testing.T) {
	content := []byte("a package")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(content) }))
	defer server.Close()

	// These stand in for the programs that would change this machine.
	bin := t.TempDir()
	for _, name := range []string{"dpkg", "rpm", "meshd", "systemctl"} {
		labtest.Check(t, os.WriteFile(filepath.Join(bin, name), []byte("#!/bin/sh\necho ran "+name+"\n"), 0o700))
	}

	const start = "ran meshd\nran systemctl\nran systemctl\n"
	for _, c := range []struct {
		path     string
		checksum [sha256.Size]byte
		want     string
	}{
		{"/meshd.deb?key=a&b='c'", sha256.Sum256(content), "ran dpkg\n" + start},
		{"/meshd.rpm", sha256.Sum256(content), "ran rpm\n" + start},
		{"/meshd.deb", sha256.Sum256(nil), ""},
	} {
		command := render(t, fmt.Sprintf(`-var=package={url="%s", sha256="%x"}`, server.URL+c.path, c.checksum)).Commands[0]
		output, err := run(t, "", "env", append([]string{"-i", "PATH=" + bin + ":/usr/bin:/bin"}, command...)...)
		if c.want == "" && (err == nil || strings.Contains(output, "ran ")) || c.want != "" && output != c.want {
			t.Errorf("%s: got %v and %q, want %q", c.path, err, output, c.want)
		}
	}
}

func TestModuleRefusesBadVariables(t *testing.T) {
	dir := module(t)
	for variable, want := range map[string]string{
		`rules={web={name="web"}}`:                          "list of objects",
		`settings={rules=[]}`:                               "rules variable",
		`package={url="meshd.tar", sha256=""}`:              "https address",
		`package={url="http://localhost/m.deb", sha256=""}`: "64 hex digits",
	} {
		labtest.Check(t, os.WriteFile(filepath.Join(dir, "bad.tfvars"), []byte(variable), 0o600))
		output, err := run(t, dir, "tofu", "plan", "-no-color", "-var-file=bad.tfvars")
		if err == nil || !strings.Contains(strings.Join(strings.Fields(output), " "), want) {
			t.Errorf("%s: got %v, want a complaint with %q:\n%s", variable, err, want, output)
		}
	}
}
