// Package tests runs the real meshd on real sockets, in namespaces of its own.
package tests

import (
	"flag"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"testing"

	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/lab/labtest"
)

// roleVariable makes the test binary a process that a test can freeze or kill.
const roleVariable = "TEST_ROLE"

func TestMain(m *testing.M) {
	switch os.Getenv(roleVariable) {
	case "echo":
		listener, err := net.FileListener(os.NewFile(3, "listener"))
		if err != nil {
			log.Fatal(err)
		}
		serveEcho(listener)
	case "hold":
		_, _ = io.Copy(io.Discard, os.Stdin)
	default:
		// These tests mostly wait, so more of them fit than there are CPUs.
		if err := flag.Set("test.parallel", "6"); err != nil {
			log.Fatal(err)
		}
		labtest.Main(m)
	}
}

type socket interface {
	File() (*os.File, error)
	Close() error
}

// handOver gives a socket away to a new process in the given role.
func handOver(t *testing.T, n *lab.Namespace, role string, s socket) *os.Process {
	t.Helper()
	file, err := s.File()
	labtest.Check(t, err)
	defer file.Close()
	defer s.Close()
	child := exec.CommandContext(t.Context(), lab.Self)
	child.Env = append(os.Environ(), roleVariable+"="+role)
	child.ExtraFiles = []*os.File{file}
	_, err = child.StdinPipe()
	labtest.Check(t, err)
	labtest.Check(t, n.Start(child))
	t.Cleanup(func() { _ = child.Wait() })
	return child.Process
}
