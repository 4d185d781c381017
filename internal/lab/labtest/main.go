// Package labtest ties package lab to tests: its helpers fail the test on an error, and clean up.
package labtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/meshd/meshd/internal/lab"
)

const (
	binaryVariable = "MESHD_BINARY"
	mainPackage    = "github.com/meshd/meshd/cmd/meshd"
)

// Main is the whole of a TestMain. It runs the tests under lab.Isolate, where the name server is
// 127.0.0.1:53 of whichever namespace asks.
func Main(m *testing.M) {
	if err := isolate(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

func isolate() error {
	if !lab.Isolated() && os.Getenv(binaryVariable) == "" {
		// This fetches the modules that Binary needs while there is still a network. If it fails,
		// the build says why.
		_ = exec.CommandContext(context.Background(), "go", "list", "-deps", mainPackage).Run()
	}
	if err := lab.Isolate(); err != nil {
		return err
	}
	err := unix.Mount(os.DevNull, "/etc/resolv.conf", "", unix.MS_BIND, "")
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("hide the host's name servers: %w", err)
	}
	return nil
}

var binary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv(binaryVariable); path != "" {
		return filepath.Abs(path)
	}
	dir, err := lab.ScratchDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "meshd")
	build := exec.CommandContext(context.Background(), "go", "build", "-buildvcs=false", "-o", path, mainPackage)
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build meshd: %w\n%s", err, output)
	}
	return path, nil
})

// Binary returns the path of meshd: $MESHD_BINARY, or else one built once for this run.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := binary()
	Check(t, err)
	return path
}
