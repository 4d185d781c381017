package control_test

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/meshd/meshd/internal/control"
	"github.com/meshd/meshd/internal/report/reporttest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one that says %q", err, text)
	}
}

func listen(t *testing.T, path string) *control.Server {
	t.Helper()
	server, err := control.Listen(path)
	check(t, err)
	t.Cleanup(func() { check(t, server.Close()) })
	return server
}

func dial(t *testing.T, path string) {
	t.Helper()
	conn, err := net.Dial("unix", path)
	check(t, err)
	check(t, conn.Close())
}

func TestSocketIsPrivateWhateverTheUmask(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0))
	path := filepath.Join(reporttest.SocketDir(t), "run", "meshd.sock")
	listen(t, path)
	for path, want := range map[string]os.FileMode{path: 0o600, filepath.Dir(path): 0o700} {
		file, err := os.Stat(path)
		check(t, err)
		if got := file.Mode().Perm(); got != want {
			t.Errorf("%s has mode %v, want %v", path, got, want)
		}
	}
}

func TestAbstractNameBecomesAFile(t *testing.T) {
	t.Chdir(reporttest.SocketDir(t))
	listen(t, "@meshd")
	_, err := os.Stat("@meshd")
	check(t, err)
}

func TestCloseRemovesOnlyWhatListenMade(t *testing.T) {
	dir := reporttest.SocketDir(t)
	check(t, listen(t, filepath.Join(dir, "a", "b", "meshd.sock")).Close())
	left, err := os.ReadDir(dir)
	check(t, err)
	if len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestCloseLeavesASuccessorsSocket(t *testing.T) {
	path := filepath.Join(reporttest.SocketDir(t), "run", "meshd.sock")
	first := listen(t, path)
	check(t, os.Remove(path))
	listen(t, path)
	check(t, first.Close())
	dial(t, path)
}

func TestStaleSocketIsReplaced(t *testing.T) {
	path := filepath.Join(reporttest.SocketDir(t), "meshd.sock")
	dead, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	check(t, err)
	dead.SetUnlinkOnClose(false)
	check(t, dead.Close())

	_, err = control.NewClient(path).Status(t.Context())
	wantError(t, err, "no daemon is listening")
	listen(t, path)
	dial(t, path)
}

func TestLiveSocketIsNeverReplaced(t *testing.T) {
	path := filepath.Join(reporttest.SocketDir(t), "meshd.sock")
	fd, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	check(t, err)
	defer syscall.Close(fd)
	check(t, syscall.Bind(fd, &syscall.SockaddrUnix{Name: path}))
	check(t, syscall.Listen(fd, 0))

	// Nobody accepts, so the first attempt fills the backlog and the others meet a full one.
	for range 3 {
		_, err = control.Listen(path)
		wantError(t, err, "another daemon is listening")
	}
	_, err = control.NewClient(path).Status(t.Context())
	wantError(t, err, "may be frozen")
}

func TestFileInTheWayIsKept(t *testing.T) {
	path := filepath.Join(reporttest.SocketDir(t), "meshd.yaml")
	check(t, os.WriteFile(path, []byte("rules: []"), 0o600))
	_, err := control.Listen(path)
	wantError(t, err, "not a socket")
	_, err = os.ReadFile(path)
	check(t, err)
}

func TestOverlongPathIsExplained(t *testing.T) {
	path := filepath.Join(reporttest.SocketDir(t), strings.Repeat("x", 120))
	_, err := control.Listen(path)
	wantError(t, err, "choose a shorter control_socket")
	_, err = control.NewClient(path).Status(t.Context())
	wantError(t, err, "choose a shorter control_socket")
}
