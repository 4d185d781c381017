package loader

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// Finding is the result of one check of the host.
type Finding struct {
	Name   string
	OK     bool
	Detail string
	Fix    string // set unless OK
}

// Diagnose checks whether an agent could run on pinDir. It changes nothing, and disturbs no agent.
// Checks that need privileges are left out if those are lacking.
func Diagnose(pinDir string) []Finding {
	privileges := checkPrivileges()
	findings := []Finding{
		finding("kernel", "Linux "+kernelRelease(), checkRelease(kernelRelease())),
		finding("privileges", "may load BPF programs and attach them", privileges),
	}
	if privileges != nil {
		return findings
	}
	hooks := "tcx"
	if !haveTCX() {
		hooks = "clsact, as this kernel has no tcx"
	}
	findings = append(findings,
		finding("programs", "the kernel accepts them; they attach by "+hooks, checkPrograms()),
		finding("tun", "queues and timeouts can have their TAP device", checkTun()),
	)
	return append(findings, diagnosePins(pinDir)...)
}

func finding(name, good string, err error) Finding {
	var p *problem
	switch {
	case err == nil:
		return Finding{Name: name, OK: true, Detail: good}
	case errors.As(err, &p):
		return Finding{Name: name, Detail: p.what, Fix: p.fix}
	}
	return Finding{Name: name, Detail: err.Error(), Fix: "mend that, and run meshd doctor again"}
}

func checkRelease(release string) error {
	var major, minor int
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err != nil {
		return lacking("has a version that meshd cannot read", err)
	}
	if major < oldestMajor || major == oldestMajor && minor < oldestMinor {
		return lacking("is too old", nil)
	}
	return nil
}

// checkPrograms has the kernel verify the programs, over hash maps of one entry to spare memory.
func checkPrograms() error {
	spec, err := specFor(Options{})
	if err != nil {
		return err
	}
	for name, m := range spec.Maps {
		if strings.HasPrefix(name, mapPrefix) && (m.Type == ebpf.Hash || m.Type == ebpf.LRUHash) {
			m.MaxEntries = 1
		}
	}
	verified, err := verify(spec, nil)
	if err != nil {
		return err
	}
	return verified.objects.Close()
}

func checkTun() error {
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return &problem{
			fmt.Sprintf("/dev/net/tun cannot be opened (%v), and queues and timeouts need it", err),
			"run: modprobe tun; in a container, pass the device in",
			err,
		}
	}
	return os.NewSyscallError("close", unix.Close(fd))
}

func diagnosePins(path string) []Finding {
	d, err := newPinDir(path)
	if err != nil {
		return []Finding{finding("bpffs", "", err)}
	}
	if d.needsMount() {
		if !capable(unix.CAP_SYS_ADMIN) {
			return []Finding{finding("bpffs", "", cannotMount(unix.EPERM))}
		}
		return []Finding{finding("bpffs", "meshd will mount one at "+systemBPFFS, nil)}
	}
	if err := d.checkFilesystem(); err != nil {
		return []Finding{finding("bpffs", "", err)}
	}
	adoptable, err := d.adoptable()
	pins := "none yet"
	if adoptable {
		pins = fmt.Sprintf("a data plane of state version %d is pinned; its rules hold with or without an agent, until meshd detach", StateVersion)
	}
	return []Finding{finding("bpffs", d.path+" is on a BPF file system", nil), finding("pins", pins, err)}
}
