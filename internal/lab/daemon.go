package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
)

// daemonPatience is generous enough for an emulated CPU.
const daemonPatience = 3 * time.Minute

var readyLine = regexp.MustCompile(`msg"?[=:]"?ready\b`)

// Daemon is a real meshd in a namespace, with a config file, pins and a control socket of its own.
// Its fields may be changed before Start, and reach meshd as MESHD_* variables.
type Daemon struct {
	Namespace      *Namespace
	Binary         string
	ConfigPath     string
	PinDir         string
	ControlSocket  string
	MetricsAddress string   // inside the namespace
	Env            []string // further variables

	dirs []string
	log  Buffer
	run  *daemonRun
}

// daemonRun is one life of the process. Its err is valid once exited is closed.
type daemonRun struct {
	process *os.Process
	exited  chan struct{}
	err     error
}

// NewDaemon prepares a daemon with the given YAML config, and does not start it.
func NewDaemon(n *Namespace, binary, config string) (*Daemon, error) {
	scratch, err := ScratchDir()
	if err != nil {
		return nil, err
	}
	pins, err := BPFDir()
	if err != nil {
		return nil, err
	}
	d := &Daemon{
		Namespace:      n,
		Binary:         binary,
		ConfigPath:     filepath.Join(scratch, "meshd.yaml"),
		PinDir:         filepath.Join(pins, "meshd"),
		ControlSocket:  filepath.Join(scratch, "meshd.sock"),
		MetricsAddress: "127.0.0.1:9464",
		dirs:           []string{scratch, pins},
	}
	return d, d.WriteConfig(config)
}

// WriteConfig replaces the config file's content.
func (d *Daemon) WriteConfig(config string) error {
	return os.WriteFile(d.ConfigPath, []byte(config), 0o600)
}

// Command returns a meshd command that finds this daemon's socket and pins. Start it in d.Namespace.
func (d *Daemon) Command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, d.Binary, args...)
	inherited := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "MESHD_") || strings.HasPrefix(variable, "NOTIFY_SOCKET=")
	})
	cmd.Env = slices.Concat(inherited, []string{
		"MESHD_PIN_DIR=" + d.PinDir,
		"MESHD_CONTROL_SOCKET=" + d.ControlSocket,
		"MESHD_METRICS_LISTEN=" + d.MetricsAddress,
	}, d.Env)
	return cmd
}

// Run runs a client command, such as status, and returns all that it printed.
func (d *Daemon) Run(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), daemonPatience)
	defer cancel()
	output, err := d.Namespace.Run(d.Command(ctx, args...))
	if err != nil {
		err = fmt.Errorf("meshd %s: %w: %s", strings.Join(args, " "), err, output)
	}
	return output, err
}

// Start starts "meshd run", with any further arguments, and waits until its rules are in force. It
// may be called again once the process has ended. An early exit is returned as an *exec.ExitError.
func (d *Daemon) Start(ctx context.Context, args ...string) error {
	if d.Running() {
		return errors.New("meshd is already running")
	}
	cmd := d.Command(context.WithoutCancel(ctx), append([]string{"run", "-c", d.ConfigPath}, args...)...)
	cmd.Stdout, cmd.Stderr = &d.log, &d.log
	earlier := len(d.Log())
	if err := d.Namespace.Start(cmd); err != nil {
		return fmt.Errorf("start meshd: %w", err)
	}
	run := &daemonRun{process: cmd.Process, exited: make(chan struct{})}
	d.run = run
	go func() {
		run.err = cmd.Wait()
		close(run.exited)
	}()

	ctx, cancel := context.WithTimeout(ctx, daemonPatience)
	defer cancel()
	err := Await(ctx, func() bool { return !d.Running() || readyLine.MatchString(d.Log()[earlier:]) })
	if err == nil && !d.Running() {
		err = errors.Join(errors.New("it exited"), run.err)
	}
	if err != nil {
		return fmt.Errorf("meshd did not become ready: %w\n%s", err, d.Log()[earlier:])
	}
	return nil
}

// Running reports whether the process was started and has not ended.
func (d *Daemon) Running() bool {
	if d.run == nil {
		return false
	}
	select {
	case <-d.run.exited:
		return false
	default:
		return true
	}
}

// PID returns the id of the process last started.
func (d *Daemon) PID() int { return d.run.process.Pid }

// Signal signals the process last started.
func (d *Daemon) Signal(signal syscall.Signal) error { return d.run.process.Signal(signal) }

// Wait waits for the process to end. The error is nil if it exited with status 0.
func (d *Daemon) Wait() error {
	select {
	case <-d.run.exited:
		return d.run.err
	case <-time.After(daemonPatience):
		return errors.New("meshd did not exit")
	}
}

// Stop sends the signal and waits for the process to end. Dying of SIGKILL is not an error.
func (d *Daemon) Stop(signal syscall.Signal) error {
	if err := d.Signal(signal); err != nil {
		return fmt.Errorf("signal meshd: %w", err)
	}
	if err := d.Wait(); err != nil && (signal != syscall.SIGKILL || d.Running()) {
		return fmt.Errorf("stop meshd: %w", err)
	}
	return nil
}

// Log returns what every run so far has printed.
func (d *Daemon) Log() string { return d.log.String() }

// Get fetches a path from the metrics listener.
func (d *Daemon) Get(path string) (status int, body string, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), daemonPatience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+d.MetricsAddress+path, nil)
	if err != nil {
		return 0, "", err
	}
	transport := http.Transport{DialContext: d.Namespace.Dial, DisableKeepAlives: true, DisableCompression: true}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return 0, "", fmt.Errorf("get %s: %w", path, err)
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	return response.StatusCode, string(data), err
}

// Close kills the process if it runs, and removes its files and pins.
func (d *Daemon) Close() error {
	var errs []error
	if d.Running() {
		errs = append(errs, d.Stop(syscall.SIGKILL))
	}
	for _, dir := range d.dirs {
		errs = append(errs, os.RemoveAll(dir))
	}
	return errors.Join(errs...)
}
