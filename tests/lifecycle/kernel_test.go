package lifecycle

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/lab/labtest"
)

func device(t *testing.T, n *lab.Namespace, name string) netlink.Link {
	t.Helper()
	l, err := n.Link(name)
	labtest.Check(t, err)
	return l
}

// tcHooks counts the programs and filters on an interface, in both directions.
func tcHooks(t *testing.T, n *lab.Namespace, l netlink.Link) (count int) {
	t.Helper()
	for _, parent := range []uint32{netlink.HANDLE_MIN_INGRESS, netlink.HANDLE_MIN_EGRESS} {
		filters, err := n.Netlink.FilterList(l, parent)
		labtest.Check(t, err)
		count += len(filters)
	}
	labtest.Check(t, n.Do(func() error {
		for _, side := range []ebpf.AttachType{ebpf.AttachTCXIngress, ebpf.AttachTCXEgress} {
			found, err := link.QueryPrograms(link.QueryOptions{Target: l.Attrs().Index, Attach: side})
			if errors.Is(err, unix.EINVAL) || errors.Is(err, ebpf.ErrNotSupported) {
				return nil // a kernel without tcx
			}
			if err != nil {
				return err
			}
			count += len(found.Programs)
		}
		return nil
	}))
	return count
}

// footprint describes all that meshd could leave behind in a namespace.
func footprint(t *testing.T, n *lab.Namespace) string {
	t.Helper()
	links, err := n.Netlink.LinkList()
	labtest.Check(t, err)
	var text strings.Builder
	for _, l := range links {
		attrs := l.Attrs()
		fmt.Fprintf(&text, "%s: mtu %d, %d tc hooks", attrs.Name, attrs.MTU, tcHooks(t, n, l))
		if attrs.Xdp != nil && attrs.Xdp.Attached {
			fmt.Fprintf(&text, ", xdp program %d", attrs.Xdp.ProgId)
		}
		qdiscs, err := n.Netlink.QdiscList(l)
		labtest.Check(t, err)
		for _, qdisc := range qdiscs {
			fmt.Fprintf(&text, ", qdisc %s", qdisc.Type())
		}
		text.WriteString("\n")
	}
	return text.String()
}

// expectNoTrace checks that the daemon's namespace is as it was, and that its pins and socket are gone.
func expectNoTrace(t *testing.T, d *lab.Daemon, before string) {
	t.Helper()
	if after := footprint(t, d.Namespace); after != before {
		t.Errorf("the host was:\n%sand is now:\n%s", before, after)
	}
	for _, path := range []string{d.PinDir, d.ControlSocket} {
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s is left: %v", path, err)
		}
	}
}

// bystander is somebody else's program, which counts packets and lets them go on.
type bystander struct {
	program *ebpf.Program
	counter *ebpf.Map
}

func newBystander(t *testing.T, kind ebpf.ProgramType) *bystander {
	t.Helper()
	const tcNext, xdpPass = -1, 2
	verdict := int32(tcNext)
	if kind == ebpf.XDP {
		verdict = xdpPass
	}
	counter, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: 8, MaxEntries: 1})
	labtest.Check(t, err)
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: kind, License: "GPL", Instructions: asm.Instructions{
		asm.LoadMapValue(asm.R1, counter.FD(), 0),
		asm.Mov.Imm(asm.R2, 1),
		asm.StoreXAdd(asm.R1, asm.R2, asm.DWord),
		asm.Mov.Imm(asm.R0, verdict),
		asm.Return(),
	}})
	labtest.Check(t, err)
	t.Cleanup(func() { _, _ = program.Close(), counter.Close() })
	return &bystander{program: program, counter: counter}
}

func (b *bystander) seen(t *testing.T) (packets uint64) {
	t.Helper()
	labtest.Check(t, b.counter.Lookup(uint32(0), &packets))
	return packets
}

func ingressQdisc(l netlink.Link) netlink.QdiscAttrs {
	return netlink.QdiscAttrs{LinkIndex: l.Attrs().Index, Parent: netlink.HANDLE_CLSACT, Handle: netlink.MakeHandle(0xffff, 0)}
}

// addCrowdedDevice adds an interface with no room for meshd's egress hook: tcx is full, and an
// ingress qdisc holds the place of clsact.
func addCrowdedDevice(t *testing.T, n *lab.Namespace, name string) {
	t.Helper()
	labtest.Check(t, lab.Veth(lab.End{Namespace: n, Name: name}, lab.End{Namespace: labtest.Namespace(t), Name: name}))
	l := device(t, n, name)
	labtest.Check(t, n.Netlink.QdiscAdd(&netlink.Ingress{QdiscAttrs: ingressQdisc(l)}))

	const tcxRoom = 64
	for range tcxRoom {
		options := link.RawAttachProgramOptions{
			Target: l.Attrs().Index, Attach: ebpf.AttachTCXEgress, Program: newBystander(t, ebpf.SchedCLS).program,
		}
		err := n.Do(func() error { return link.RawAttachProgram(options) })
		if errors.Is(err, unix.ERANGE) || errors.Is(err, unix.EINVAL) {
			return // full, or a kernel without tcx
		}
		labtest.Check(t, err)
	}
}
