// Package serverlab runs other people's servers in a lab namespace.
package serverlab

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/meshd/meshd/internal/lab"
)

const patience = 20 * time.Second

// Start starts cmd and waits until the TCP address takes connections. It returns what the server
// prints. Unless it fails, the caller ends cmd and waits for it.
func Start(ctx context.Context, n *lab.Namespace, address string, cmd *exec.Cmd) (*lab.Buffer, error) {
	var log lab.Buffer
	cmd.Stdout, cmd.Stderr = &log, &log
	if err := n.Start(cmd); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err := lab.Await(ctx, func() bool {
		conn, err := n.Dial(ctx, "tcp", address)
		return err == nil && conn.Close() == nil
	})
	if err != nil {
		Kill(cmd)
		return nil, fmt.Errorf("wait for %s to listen on %s: %w\n%s", cmd.Path, address, err, log.String())
	}
	return &log, nil
}

// Kill ends a command that was started.
func Kill(cmd *exec.Cmd) {
	_ = cmd.Process.Kill() // it may have ended by itself
	_ = cmd.Wait()         // which reports the signal
}

// One process, so that one signal freezes or ends it, and no file outside its own folder.
const nginxConfig = `
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;

events { worker_connections 1024; }

http {
    client_body_temp_path temp;
    fastcgi_temp_path temp;
    proxy_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
    client_max_body_size 0;
%s
}
`

// NginxArgs writes a config with the given http block into dir, and returns the arguments with which
// nginx runs it. Paths in it are relative to dir.
func NginxArgs(dir, http string) ([]string, error) {
	err := os.WriteFile(filepath.Join(dir, "nginx.conf"), fmt.Appendf(nil, nginxConfig, http), 0o600)
	return []string{"-p", dir, "-c", "nginx.conf", "-e", "stderr"}, err
}
