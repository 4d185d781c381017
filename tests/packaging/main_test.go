//go:build packaging

// Package packaging tests what is shipped: the files that make packages leaves in dist, and deploy.
package packaging

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/lab/labtest"
)

func TestMain(m *testing.M) { labtest.Main(m) }

// checkout returns the absolute path of a file in the source tree.
func checkout(t *testing.T, name string) string {
	t.Helper()
	path, err := filepath.Abs(filepath.Join("../..", name))
	labtest.Check(t, err)
	return path
}

// artifact returns the one file in dist that matches the pattern.
func artifact(t *testing.T, pattern string) string {
	t.Helper()
	matches, err := filepath.Glob(checkout(t, "dist/"+pattern))
	if err != nil || len(matches) != 1 {
		t.Fatalf("dist/%s matches %q; run make packages", pattern, matches)
	}
	return matches[0]
}

// unpack extracts this machine's .deb outside the checkout, and returns the root of its files.
func unpack(t *testing.T) string {
	t.Helper()
	root := t.TempDir()
	mustRun(t, root, "dpkg-deb", "--extract", artifact(t, nativeDeb), ".")
	return root
}

// run runs a program in a folder, and returns all that it printed.
func run(t *testing.T, dir, name string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func mustRun(t *testing.T, dir, name string, args ...string) string {
	t.Helper()
	output, err := run(t, dir, name, args...)
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", name, args, err, output)
	}
	return output
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	labtest.Check(t, err)
	return string(data)
}
