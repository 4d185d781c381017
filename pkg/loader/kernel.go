package loader

import (
	"errors"
	"fmt"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/features"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// The oldest kernel that meshd is tested on. Older ones are not refused, since some carry backports.
const oldestMajor, oldestMinor = 6, 1

// problem is a failure that the user can mend. It reads as one sentence. Its cause, which may hold a
// verifier's log, is left to errors.As.
type problem struct {
	what, fix string
	cause     error
}

func (p *problem) Error() string { return p.what + "; " + p.fix }
func (p *problem) Unwrap() error { return p.cause }

func lacking(what string, cause error) *problem {
	return &problem{
		what:  "Linux " + kernelRelease() + " " + what,
		fix:   fmt.Sprintf("meshd needs Linux %d.%d or later, with BPF and its JIT enabled", oldestMajor, oldestMinor),
		cause: cause,
	}
}

// explain turns the failure of a BPF system call into a sentence.
func explain(err error) error {
	var verifier *ebpf.VerifierError
	switch {
	case errors.Is(err, unix.EPERM):
		return &problem{
			"the kernel does not let this process use BPF",
			"run meshd as root on the host, or in a privileged container, outside any user namespace or seccomp filter",
			err,
		}
	case errors.Is(err, unix.ENOMEM):
		return &problem{"there is not enough memory for meshd's tables", "lower max_keys, or raise the memory limit", err}
	case errors.Is(err, ebpf.ErrNotSupported), errors.Is(err, unix.ENOSYS):
		return lacking("lacks a BPF feature", err)
	case errors.As(err, &verifier):
		return lacking("refused meshd's programs", err)
	}
	return fmt.Errorf("load the data plane: %w", err)
}

// checkPrivileges names the capabilities that the calling thread lacks. Capabilities held in a user
// namespace look the same but do not count, so it also tries to load a program.
func checkPrivileges() error {
	var missing []string
	if !capable(unix.CAP_BPF) && !capable(unix.CAP_SYS_ADMIN) {
		missing = append(missing, "CAP_BPF")
	}
	if !capable(unix.CAP_NET_ADMIN) {
		missing = append(missing, "CAP_NET_ADMIN")
	}
	if !capable(unix.CAP_PERFMON) && !capable(unix.CAP_SYS_ADMIN) {
		missing = append(missing, "CAP_PERFMON")
	}
	if len(missing) > 0 {
		return &problem{"this process lacks " + strings.Join(missing, ", "), "run meshd as root, with sudo", unix.EPERM}
	}
	if err := features.HaveProgramType(ebpf.SchedCLS); err != nil {
		return explain(err)
	}
	return nil
}

func capable(capability int) bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[capability/32].Effective&(1<<(capability%32)) != 0
}

// haveTCX asks about the loopback device, which every network namespace has.
func haveTCX() bool {
	const loopbackIndex = 1
	_, err := link.QueryPrograms(link.QueryOptions{Target: loopbackIndex, Attach: ebpf.AttachTCXIngress})
	return err == nil
}

func kernelRelease() string {
	var name unix.Utsname
	if err := unix.Uname(&name); err != nil {
		return "of unknown version"
	}
	return unix.ByteSliceToString(name.Release[:])
}
