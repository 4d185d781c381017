package calls

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/meshd/meshd/bench/sheet"
	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/lab/serverlab"
)

// A proxy runs where meshd does, on the client's host. It also shares the client's CPU, which spares it
// the cost of waking another.
var (
	viaNginx   = route{"nginx", netip.AddrPortFrom(proxyHost, 8001)}
	viaHAProxy = route{"HAProxy", netip.AddrPortFrom(proxyHost, 8002)}
)

// No nginx here logs, or closes a connection for its age.
const nginxDefaults = `
access_log off;
error_log stderr crit;
keepalive_requests 1000000000;
`

const nginxProxy = `
upstream server {
    server %s max_fails=5;
    keepalive 128;
    keepalive_requests 1000000000;
}
proxy_http_version 1.1;
proxy_set_header Connection "";
proxy_buffering off;
proxy_request_buffering off;
proxy_buffer_size 64k;
proxy_buffers 4 64k;
client_body_buffer_size 64k;
`

const haproxyDefaults = `
global
    nbthread 1
    maxconn 256
    tune.bufsize 65536
defaults
    timeout connect 1s
    timeout client 1m
    timeout server 2s
listen proxy
    bind %s
`

// scratch returns a directory that holds the given files.
func (r *rig) scratch(files map[string][]byte) (string, error) {
	dir, err := lab.ScratchDir()
	if err != nil {
		return "", err
	}
	r.atEnd(func() { os.RemoveAll(dir) })
	for name, data := range files {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
			return "", err
		}
	}
	return dir, nil
}

// serve starts a single-threaded server on its host's CPU, and returns its process id.
func (r *rig) serve(n *lab.Namespace, address netip.AddrPort, program string, args ...string) (int, error) {
	if err := sheet.Need(program, program); err != nil {
		return 0, err
	}
	cmd := exec.CommandContext(r.ctx, program, args...)
	if _, err := serverlab.Start(r.ctx, n, address.String(), cmd); err != nil {
		return 0, err
	}
	r.atEnd(func() { serverlab.Kill(cmd) })
	if n == r.Server {
		return cmd.Process.Pid, pin(cmd.Process.Pid, r.serverCPU)
	}
	return cmd.Process.Pid, pin(cmd.Process.Pid, r.clientCPU)
}

func (r *rig) startNginx(n *lab.Namespace, address netip.AddrPort, config string, files map[string][]byte) (int, error) {
	dir, err := r.scratch(files)
	if err != nil {
		return 0, err
	}
	args, err := serverlab.NginxArgs(dir, nginxDefaults+config)
	if err != nil {
		return 0, err
	}
	return r.serve(n, address, "nginx", args...)
}

// startNginxProxy takes a config that listens on viaNginx and passes requests to http://server.
func (r *rig) startNginxProxy(config string) error {
	_, err := r.startNginx(r.Client, viaNginx.address, fmt.Sprintf(nginxProxy, webServer)+config, nil)
	return err
}

// startHAProxy takes the rest of a section that listens on viaHAProxy.
func (r *rig) startHAProxy(config string) error {
	const name = "haproxy.cfg"
	dir, err := r.scratch(map[string][]byte{name: fmt.Appendf(nil, haproxyDefaults+"%s\n", viaHAProxy.address, config)})
	if err != nil {
		return err
	}
	_, err = r.serve(r.Client, viaHAProxy.address, "haproxy", "-db", "-f", filepath.Join(dir, name))
	return err
}
