// Package redislab runs a real redis-server for the tests and benchmarks of the fleet.
package redislab

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/redis/go-redis/v9"

	"github.com/meshd/meshd/internal/lab"
)

// Server is a redis-server that keeps nothing on disk.
type Server struct {
	// Admin reaches the server by a Unix socket, whatever the state of its network.
	Admin *redis.Client

	namespace *lab.Namespace
	dir       string
	args      []string
	cmd       *exec.Cmd
}

// Start starts a server, on port 6379 unless args say otherwise, and waits until it answers. A nil
// namespace means the one that lab.Isolate made for this process. The password may be empty.
func Start(ctx context.Context, n *lab.Namespace, password string, args ...string) (*Server, error) {
	dir, err := lab.ScratchDir() // fails unless the process is isolated
	if err != nil {
		return nil, err
	}
	socket := filepath.Join(dir, "redis.sock")
	s := &Server{
		Admin:     redis.NewClient(&redis.Options{Network: "unix", Addr: socket, Password: password}),
		namespace: n,
		dir:       dir,
		args: append([]string{
			"--save", "", "--dir", dir, "--unixsocket", socket, "--protected-mode", "no", "--requirepass", password,
		}, args...),
	}
	if err := s.Restart(ctx); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Restart kills the server if it runs, starts an empty one, and waits until it answers.
func (s *Server) Restart(ctx context.Context) error {
	s.Kill()
	var output lab.Buffer
	cmd := exec.Command("redis-server", s.args...)
	cmd.Stdout, cmd.Stderr = &output, &output
	if err := s.launch(cmd); err != nil {
		return fmt.Errorf("start redis-server: %w", err)
	}
	s.cmd = cmd
	err := lab.Await(ctx, func() bool {
		_, err := os.Stat(s.Admin.Options().Addr)
		return err == nil && s.Admin.Ping(ctx).Err() == nil
	})
	if err != nil {
		return fmt.Errorf("wait for redis-server: %w\n%s", err, output.String())
	}
	return nil
}

func (s *Server) launch(cmd *exec.Cmd) error {
	if s.namespace != nil {
		return s.namespace.Start(cmd)
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd.Start()
}

// Signal signals the running server.
func (s *Server) Signal(signal syscall.Signal) error { return s.cmd.Process.Signal(signal) }

// Kill ends the server, if it runs.
func (s *Server) Kill() {
	if s.cmd == nil {
		return
	}
	_ = s.cmd.Process.Kill() // it may have ended by itself
	_ = s.cmd.Wait()         // which reports the signal
	s.cmd = nil
	os.Remove(s.Admin.Options().Addr)
}

// Close ends the server and removes its files.
func (s *Server) Close() {
	s.Kill()
	s.Admin.Close()
	os.RemoveAll(s.dir)
}
