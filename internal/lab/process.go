package lab

import (
	"bytes"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
)

// forks feeds the one thread that starts children. The kernel sends the parent-death signal when
// the forking thread ends, not the process, so that thread has to last.
var forks = sync.OnceValue(func() chan<- func() {
	jobs := make(chan func())
	go func() {
		runtime.LockOSThread()
		for job := range jobs {
			job()
		}
	}()
	return jobs
})

// Start starts cmd in the namespace. The child is killed when this process ends, and has a process
// group of its own, so that Ctrl-C at a terminal reaches only its parent.
func (n *Namespace) Start(cmd *exec.Cmd) error {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	cmd.SysProcAttr.Setpgid = !cmd.SysProcAttr.Setsid
	started := make(chan error)
	forks() <- func() { started <- n.Do(cmd.Start) }
	return <-started
}

// Run runs cmd in the namespace to its end, and returns its standard output and error together.
func (n *Namespace) Run(cmd *exec.Cmd) (string, error) {
	var output Buffer
	cmd.Stdout, cmd.Stderr = &output, &output
	if err := n.Start(cmd); err != nil {
		return "", err
	}
	err := cmd.Wait()
	return output.String(), err
}

// Buffer collects output that is read while it is still being written.
type Buffer struct {
	mu   sync.Mutex
	data bytes.Buffer
}

// Write appends p.
func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.Write(p)
}

// String returns all that has been written.
func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.String()
}
