package loader

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"github.com/meshd/meshd/gen"
	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/lab/labtest"
)

func TestMain(m *testing.M) { labtest.Main(m) }

// rig is a pair of hosts, with the test's goroutine inside the server.
type rig struct {
	*lab.Pair
	t      *testing.T
	root   string // an empty directory on bpffs
	pinDir string // below it, not yet made
	clsact bool
}

func newRig(t *testing.T) *rig {
	r := &rig{Pair: labtest.Pair(t, lab.Veth), t: t, root: labtest.BPFDir(t)}
	r.pinDir = filepath.Join(r.root, "agents", "one")
	runtime.LockOSThread()
	outside, err := netns.Get()
	r.check(err)
	t.Cleanup(func() {
		r.check(netns.Set(outside))
		outside.Close()
		runtime.UnlockOSThread()
	})
	r.check(netns.Set(netns.NsHandle(r.Server.FD())))
	r.clsact = !haveTCX()
	return r
}

// eachKind runs a test with clsact, and with tcx on kernels that are new enough to have it.
func eachKind(t *testing.T, test func(r *rig)) {
	var major, minor int
	_, err := fmt.Sscanf(kernelRelease(), "%d.%d", &major, &minor)
	labtest.Check(t, err)
	kinds := []string{kindClsact}
	if major*1000+minor >= 6006 {
		kinds = append(kinds, kindTCX)
	}
	for _, kind := range kinds {
		t.Run(kind, func(t *testing.T) {
			r := newRig(t)
			r.clsact = kind == kindClsact
			test(r)
		})
	}
}

func (r *rig) check(err error) {
	r.t.Helper()
	labtest.Check(r.t, err)
}

func (r *rig) open() *Loader {
	r.t.Helper()
	l, err := Open(r.pinDir)
	r.check(err)
	r.t.Cleanup(func() { l.Close() })
	return l
}

func (r *rig) load(l *Loader, sizes map[string]uint32) *gen.MeshdObjects {
	r.t.Helper()
	objects, err := l.Load(Options{Sizes: sizes, Clsact: r.clsact})
	r.check(err)
	return objects
}

func (r *rig) start() (*Loader, *gen.MeshdObjects) {
	r.t.Helper()
	l := r.open()
	return l, r.load(l, nil)
}

func (r *rig) link(name string) netlink.Link {
	r.t.Helper()
	found, err := netlink.LinkByName(name)
	r.check(err)
	return found
}

func (r *rig) links(names ...string) (links []netlink.Link) {
	for _, name := range names {
		links = append(links, r.link(name))
	}
	return links
}

func (r *rig) attach(l *Loader, xdp bool, names ...string) []Attachment {
	r.t.Helper()
	attachments, err := l.Attach(r.links(names...), xdp)
	r.check(err)
	return attachments
}

func (r *rig) addVeth(name string, index int) {
	r.t.Helper()
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.Index = name, index
	r.check(netlink.LinkAdd(&netlink.Veth{LinkAttrs: attrs, PeerName: name + "p", PeerNamespace: netlink.NsFd(r.Client.FD())}))
}

func (r *rig) id(program *ebpf.Program) int {
	r.t.Helper()
	info, err := program.Info()
	r.check(err)
	id, _ := info.ID()
	return int(id)
}

// running lists, in order, the programs that the kernel runs at one side of an interface.
func (r *rig) running(name string, side ebpf.AttachType) (ids []int) {
	r.t.Helper()
	device := r.link(name)
	if side == ebpf.AttachXDP {
		if xdp := device.Attrs().Xdp; xdp != nil && xdp.Attached {
			ids = append(ids, int(xdp.ProgId))
		}
		return ids
	}
	if haveTCX() {
		result, err := link.QueryPrograms(link.QueryOptions{Target: device.Attrs().Index, Attach: side})
		r.check(err)
		for _, program := range result.Programs {
			ids = append(ids, int(program.ID))
		}
	}
	parent := uint32(netlink.HANDLE_MIN_INGRESS)
	if side == ebpf.AttachTCXEgress {
		parent = netlink.HANDLE_MIN_EGRESS
	}
	filters, err := netlink.FilterList(device, parent)
	r.check(err)
	for _, f := range filters {
		if bpf, ok := f.(*netlink.BpfFilter); ok {
			ids = append(ids, bpf.Id)
		}
	}
	return ids
}

func (r *rig) expectAt(name string, side ebpf.AttachType, programs ...*ebpf.Program) {
	r.t.Helper()
	var want []int
	for _, program := range programs {
		if program != nil {
			want = append(want, r.id(program))
		}
	}
	if got := r.running(name, side); !slices.Equal(got, want) {
		r.t.Errorf("%s runs %v at %v, want %v", name, got, side, want)
	}
}

// expect checks that an interface runs just these programs; nil stands for none.
func (r *rig) expect(name string, in, out, xdp *ebpf.Program) {
	r.t.Helper()
	r.expectAt(name, ebpf.AttachTCXIngress, in)
	r.expectAt(name, ebpf.AttachTCXEgress, out)
	r.expectAt(name, ebpf.AttachXDP, xdp)
}

func (r *rig) qdiscs(name string) int {
	r.t.Helper()
	qdiscs, err := ingressQdiscs(r.link(name))
	r.check(err)
	return len(qdiscs)
}

func (r *rig) expectBare(names ...string) {
	r.t.Helper()
	for _, name := range names {
		r.expect(name, nil, nil, nil)
		if r.qdiscs(name) != 0 {
			r.t.Errorf("%s still has a clsact qdisc", name)
		}
	}
}

func (r *rig) expectFiles(want ...string) {
	r.t.Helper()
	var got []string
	r.check(filepath.WalkDir(r.root, func(path string, _ fs.DirEntry, err error) error {
		if path != r.root {
			got = append(got, strings.TrimPrefix(path, r.root+"/"))
		}
		return err
	}))
	if !slices.Equal(got, want) {
		r.t.Errorf("bpffs holds %v, want %v", got, want)
	}
}

func (r *rig) expectListed(objects *gen.MeshdObjects, names ...string) {
	r.t.Helper()
	var got, want []int
	var index uint32
	entries := objects.MeshdXdpDevs.Iterate()
	for entries.Next(&index, new(uint8)) {
		got = append(got, int(index))
	}
	r.check(entries.Err())
	for _, name := range names {
		want = append(want, r.link(name).Attrs().Index)
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		r.t.Errorf("XDP is listed on %v, want %v", got, want)
	}
}

// stranger returns another tool's program, which gives every packet one verdict.
func (r *rig) stranger(kind ebpf.ProgramType, verdict int32) *ebpf.Program {
	r.t.Helper()
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type:         kind,
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, verdict), asm.Return()},
	})
	r.check(err)
	r.t.Cleanup(func() { program.Close() })
	return program
}

func expectSentence(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil || strings.Contains(err.Error(), "\n") {
		t.Fatalf("want one sentence with %q, got: %v", parts, err)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("%q does not say %q", err, part)
		}
	}
}
