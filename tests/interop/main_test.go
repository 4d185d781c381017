//go:build interop

// Package interop tries meshd with servers and clients that it did not write.
package interop

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/lab/labtest"
	"github.com/meshd/meshd/internal/lab/serverlab"
)

// lifetime bounds every program that a test starts.
const lifetime = 2 * time.Minute

func TestMain(m *testing.M) { labtest.Main(m) }

// command returns a program that is interrupted when the test ends. It inherits no proxy settings.
func command(t *testing.T, name string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), lifetime)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + os.Getenv("HOME"), "LC_ALL=C"}
	cmd.Cancel = func() error {
		return errors.Join(cmd.Process.Signal(syscall.SIGCONT), cmd.Process.Signal(syscall.SIGINT))
	}
	cmd.WaitDelay = 5 * time.Second
	return cmd
}

// mustRun runs a program that has to succeed, and returns what it printed.
func mustRun(t *testing.T, n *lab.Namespace, cmd *exec.Cmd) string {
	t.Helper()
	output, err := n.Run(cmd)
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	return output
}

// serve starts a server on the pair's server host, and waits until it listens on the port.
func serve(t *testing.T, p *lab.Pair, port string, cmd *exec.Cmd) *os.Process {
	t.Helper()
	log, err := serverlab.Start(t.Context(), p.Server, net.JoinHostPort(lab.ServerIPv4, port), cmd)
	labtest.Check(t, err)
	t.Cleanup(func() {
		if err := cmd.Wait(); t.Failed() {
			t.Logf("%s: %v\n%s", cmd, err, log.String())
		}
	})
	return cmd.Process
}

// freeze stops a process, whose kernel goes on accepting and acknowledging, and returns its thaw.
func freeze(t *testing.T, process *os.Process) (thaw func()) {
	t.Helper()
	labtest.Check(t, process.Signal(syscall.SIGSTOP))
	_, err := syscall.Wait4(process.Pid, nil, syscall.WUNTRACED, nil)
	labtest.Check(t, err)
	return func() { labtest.Check(t, process.Signal(syscall.SIGCONT)) }
}

func scratchDir(t *testing.T) string {
	t.Helper()
	dir, err := lab.ScratchDir()
	labtest.Check(t, err)
	t.Cleanup(func() { labtest.Check(t, os.RemoveAll(dir)) })
	return dir
}

func awaitBreaker(t *testing.T, d *lab.Daemon, state string) {
	t.Helper()
	labtest.Eventually(t, "the breaker to be "+state, func() bool {
		return labtest.Metric(t, d, "meshd_breaker_state", "state="+state) == 1
	})
}
