package lab

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// Self is this process's executable, also where a mount hides its path.
	Self = "/proc/self/exe"

	bpfRoot     = "/sys/fs/bpf"
	scratchRoot = "/run"

	// isolatedVariable holds the id of the process that was isolated, so it means nothing to children.
	isolatedVariable = "LAB_ISOLATED_PID"
)

// Isolate executes the program again, under the same process id, in mount and network namespaces of
// its own, with an empty bpffs on /sys/fs/bpf and an empty tmpfs on /run. There it returns nil. The
// host never sees these mounts, and they go with the process. Call it before any other work.
func Isolate() error {
	if Isolated() {
		return nil
	}
	failed := make(chan error)
	go func() {
		// Namespaces belong to threads, and exec keeps only the calling one. If it fails, the
		// thread stays locked and so ends with this goroutine.
		runtime.LockOSThread()
		failed <- reexecute()
	}()
	err := <-failed
	if errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("making namespaces needs root; run this with sudo (%w)", err)
	}
	return err
}

// Isolated reports whether Isolate has taken effect in this process.
func Isolated() bool { return os.Getenv(isolatedVariable) == strconv.Itoa(os.Getpid()) }

func reexecute() error {
	if err := unix.Unshare(unix.CLONE_NEWNS | unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("unshare: %w", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make mounts private: %w", err)
	}
	for dir, kind := range map[string]string{bpfRoot: "bpf", scratchRoot: "tmpfs"} {
		if err := unix.Mount(kind, dir, kind, 0, "mode=0755"); err != nil {
			return fmt.Errorf("mount %s on %s: %w", kind, dir, err)
		}
	}
	if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}); err != nil {
		return fmt.Errorf("bring lo up: %w", err)
	}
	if err := os.Setenv(isolatedVariable, strconv.Itoa(os.Getpid())); err != nil {
		return err
	}
	return fmt.Errorf("execute again: %w", unix.Exec(Self, os.Args, os.Environ()))
}

// BPFDir makes an empty directory on the private bpffs.
func BPFDir() (string, error) { return privateDir(bpfRoot) }

// ScratchDir makes an empty directory on the private tmpfs. Its path is short enough for sockets.
func ScratchDir() (string, error) { return privateDir(scratchRoot) }

func privateDir(root string) (string, error) {
	if !Isolated() {
		return "", fmt.Errorf("%s is the host's: call lab.Isolate or labtest.Main first", root)
	}
	return os.MkdirTemp(root, "lab")
}
