package tests

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/lab/labtest"
)

func demoCommand(t *testing.T) *exec.Cmd {
	t.Helper()
	if testing.Short() {
		t.Skip("the demo's load needs a CPU that is not emulated")
	}
	return exec.CommandContext(t.Context(), labtest.Binary(t), "demo")
}

func TestTheDemoMeasuresWhatItClaims(t *testing.T) {
	t.Parallel()
	output, err := labtest.Namespace(t).Run(demoCommand(t))
	if err != nil || !strings.Contains(output, "the breaker opened") || strings.Contains(output, "\x1b") {
		t.Fatalf("%v; want a summary in plain lines:\n%s", err, output)
	}
}

// childrenOf returns the folder in /proc of each of a process's children.
func childrenOf(t *testing.T, parent int) []string {
	t.Helper()
	paths, err := filepath.Glob("/proc/[0-9]*/status")
	labtest.Check(t, err)
	var children []string
	for _, path := range paths {
		if status, _ := os.ReadFile(path); strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", parent)) {
			children = append(children, filepath.Dir(path))
		}
	}
	return children
}

func TestAnInterruptedDemoLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			host, demo := labtest.Namespace(t), demoCommand(t)
			mounts, err := os.ReadFile("/proc/self/mounts")
			labtest.Check(t, err)
			var output lab.Buffer
			demo.Stdout, demo.Stderr = &output, &output
			labtest.Check(t, host.Start(demo))
			labtest.Eventually(t, "the flood", func() bool { return strings.Contains(output.String(), "flooder") })
			daemons := childrenOf(t, demo.Process.Pid)
			if len(daemons) == 0 {
				t.Fatal("the demo runs no daemon")
			}

			labtest.Check(t, demo.Process.Signal(signal))
			err = demo.Wait()
			if signal == syscall.SIGINT && (demo.ProcessState.ExitCode() != 1 || !strings.Contains(output.String(), "interrupted")) {
				t.Errorf("it ended with %v:\n%s", err, output.String())
			}
			for _, daemon := range daemons {
				labtest.Eventually(t, "its daemon to end", func() bool {
					_, err := os.Readlink(daemon + "/exe")
					return err != nil
				})
			}
			if links, err := host.Netlink.LinkList(); err != nil || len(links) != 1 {
				t.Errorf("%d interfaces are left (%v), want only lo", len(links), err)
			}
			if now, _ := os.ReadFile("/proc/self/mounts"); string(now) != string(mounts) {
				t.Errorf("the mounts changed to:\n%s", now)
			}
		})
	}
}
