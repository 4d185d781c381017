package control

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

// maxSocketPath is the room in sockaddr_un, less the closing NUL.
const maxSocketPath = 107

// socket is a listening unix socket whose Close removes whatever was made for it.
type socket struct {
	*net.UnixListener
	path     string
	file     fs.FileInfo
	madeDirs []string // deepest first
	closing  sync.Once
}

// socketPath makes a path absolute, which also keeps "@name" out of the abstract namespace, where
// there are no permissions.
func socketPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err == nil && len(path) > maxSocketPath {
		err = fmt.Errorf("its path is longer than %d bytes; choose a shorter control_socket", maxSocketPath)
	}
	return path, err
}

func listen(path string) (*socket, error) {
	path, err := socketPath(path)
	if err != nil {
		return nil, err
	}
	s := &socket{path: path, madeDirs: missingDirs(filepath.Dir(path))}
	if err := s.bind(); err != nil {
		s.removeDirs()
		return nil, err
	}
	return s, nil
}

func missingDirs(dir string) []string {
	if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return append([]string{dir}, missingDirs(filepath.Dir(dir))...)
}

func (s *socket) bind() error {
	if err := os.MkdirAll(filepath.Dir(s.path), 0o700); err != nil {
		return err
	}
	if err := removeStale(s.path); err != nil {
		return err
	}
	listener, err := (&net.ListenConfig{Control: makePrivate}).Listen(context.Background(), "unix", s.path)
	if err != nil {
		return err
	}
	if s.file, err = os.Lstat(s.path); err != nil {
		return errors.Join(err, listener.Close())
	}
	s.UnixListener, _ = listener.(*net.UnixListener)
	s.SetUnlinkOnClose(false)
	return nil
}

// makePrivate runs before bind. Linux gives the file the mode of the socket it names, so the file
// is never open to others, whatever the umask.
func makePrivate(_, _ string, conn syscall.RawConn) error {
	var chmod error
	err := conn.Control(func(fd uintptr) { chmod = syscall.Fchmod(int(fd), 0o600) })
	return errors.Join(err, chmod)
}

// removeStale removes a socket that nobody listens on. Only a refusal proves that: a frozen daemon
// still accepts, or has a full backlog.
func removeStale(path string) error {
	file, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if file.Mode().Type() != fs.ModeSocket {
		return errors.New("something that is not a socket is in its place; move it or choose another control_socket")
	}
	conn, err := (&net.Dialer{Timeout: time.Second}).DialContext(context.Background(), "unix", path)
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return os.Remove(path)
	case err == nil:
		_ = conn.Close()
	case !errors.Is(err, syscall.EAGAIN):
		return err
	}
	return errors.New("another daemon is listening on it; stop that one or choose another control_socket")
}

// Close removes the file before it stops listening, and only if it is still this socket's, so that
// it never takes a successor's.
func (s *socket) Close() error {
	var err error
	s.closing.Do(func() {
		if file, statErr := os.Lstat(s.path); statErr == nil && os.SameFile(file, s.file) {
			err = os.Remove(s.path)
		}
		err = errors.Join(err, s.UnixListener.Close())
		s.removeDirs()
	})
	return err
}

func (s *socket) removeDirs() {
	for _, dir := range s.madeDirs {
		_ = syscall.Rmdir(dir) // it stays if others have put something in it
	}
}
