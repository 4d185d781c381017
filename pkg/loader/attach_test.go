package loader

import (
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/wire"
)

const xdpPass = 2

func (r *rig) addClsact(name string) {
	r.check(netlink.QdiscAdd(&netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{
		LinkIndex: r.link(name).Attrs().Index, Parent: netlink.HANDLE_CLSACT, Handle: netlink.MakeHandle(0xffff, 0),
	}}))
}

func (r *rig) addFilter(parent uint32, priority, protocol uint16, program *ebpf.Program) {
	r.check(netlink.FilterAdd(&netlink.BpfFilter{
		FilterAttrs: netlink.FilterAttrs{LinkIndex: r.link("eth0").Attrs().Index, Parent: parent, Priority: priority, Handle: 1, Protocol: protocol},
		Fd:          program.FD(), Name: "stranger", DirectAction: true,
	}))
}

func TestAttachReconcilesAndRemoveLeavesNothing(t *testing.T) {
	eachKind(t, func(r *rig) {
		r.check(lab.Tun(lab.End{Namespace: r.Server, Name: "tun0"}, lab.End{Namespace: r.Client, Name: "tun0"}))
		r.check(lab.Bridge(lab.End{Namespace: r.Server, Name: "br0"}))
		l, o := r.start()
		for range 2 {
			got := r.attach(l, true, "eth0", "lo", "tun0", "br0", "eth0")
			if len(got) != 4 {
				r.t.Fatalf("attached %+v", got)
			}
			for i, note := range []string{"", "loopback", "no Ethernet header", "no native XDP"} {
				if a := got[i]; (a.TC == kindClsact) != r.clsact || a.XDP != (note == "") || !strings.Contains(a.XDPNote, note) {
					r.t.Errorf("attached %+v, want the note %q", a, note)
				}
			}
			r.expect("eth0", o.MeshdIn, o.MeshdOut, o.MeshdXdp)
			r.expect("lo", o.MeshdIn, o.MeshdOut, nil)
			r.expect("br0", o.MeshdIn, o.MeshdOut, nil)
			r.expect("tun0", o.MeshdInIp, o.MeshdOutIp, nil)
			r.expectListed(o, "eth0")
		}

		if got := r.attach(l, false, "eth0"); got[0].XDP || got[0].XDPNote != "" {
			r.t.Errorf("without XDP: %+v", got)
		}
		r.expect("eth0", o.MeshdIn, o.MeshdOut, nil)
		r.expectBare("lo", "tun0", "br0")
		r.expectListed(o)

		r.attach(l, true, "eth0", "lo")
		r.check(l.Remove())
		r.expectBare("eth0", "lo")
		r.expectFiles()
	})
}

func TestO3OtherFiltersAndXDPProgramsAreNeverReplaced(t *testing.T) {
	eachKind(t, func(r *rig) {
		classifier, dropper := r.stranger(ebpf.SchedCLS, 0), r.stranger(ebpf.XDP, xdpPass)
		r.addVeth("generic", 0)
		r.addClsact("eth0")
		r.addFilter(netlink.HANDLE_MIN_INGRESS, 1, unix.ETH_P_ALL, classifier)
		r.addFilter(netlink.HANDLE_MIN_EGRESS, 1, unix.ETH_P_ARP, classifier)
		r.check(netlink.LinkSetXdpFdWithFlags(r.link("eth0"), dropper.FD(), unix.XDP_FLAGS_DRV_MODE))
		r.check(netlink.LinkSetXdpFdWithFlags(r.link("generic"), dropper.FD(), unix.XDP_FLAGS_SKB_MODE))

		l, o := r.start()
		for _, a := range r.attach(l, true, "eth0", "generic") {
			if a.XDP || !strings.Contains(a.XDPNote, "another XDP program") {
				r.t.Errorf("attached %+v", a)
			}
		}
		r.expectAt("eth0", ebpf.AttachTCXIngress, o.MeshdIn, classifier)
		if r.clsact { // Priority 1 is taken, for a protocol that cannot share it.
			r.expectAt("eth0", ebpf.AttachTCXEgress, classifier, o.MeshdOut)
		} else {
			r.expectAt("eth0", ebpf.AttachTCXEgress, o.MeshdOut, classifier)
		}
		r.expect("generic", o.MeshdIn, o.MeshdOut, dropper)
		r.expectListed(o)

		r.check(netlink.LinkSetXdpFdWithFlags(r.link("generic"), -1, unix.XDP_FLAGS_SKB_MODE))
		r.attach(l, true, "eth0", "generic")
		r.expectListed(o, "generic")

		r.check(l.Remove())
		r.expect("eth0", classifier, classifier, dropper)
	})
}

func TestMeshdsPlaceAmongProgramsOfItsOwnKind(t *testing.T) {
	eachKind(t, func(r *rig) {
		other := r.stranger(ebpf.SchedCLS, -1)
		if r.clsact {
			r.addClsact("eth0")
			r.addFilter(netlink.HANDLE_MIN_INGRESS, 10, unix.ETH_P_IP, other)
			r.addFilter(netlink.HANDLE_MIN_EGRESS, 49152, unix.ETH_P_ALL, other)
		} else {
			for _, side := range []ebpf.AttachType{ebpf.AttachTCXIngress, ebpf.AttachTCXEgress} {
				attached, err := link.AttachTCX(link.TCXOptions{Interface: r.link("eth0").Attrs().Index, Program: other, Attach: side})
				r.check(err)
				r.t.Cleanup(func() { attached.Close() })
			}
		}
		l, o := r.start()
		r.attach(l, false, "eth0")
		r.expectAt("eth0", ebpf.AttachTCXIngress, o.MeshdIn, other)
		if r.clsact {
			r.expectAt("eth0", ebpf.AttachTCXEgress, o.MeshdOut, other)
		} else {
			r.expectAt("eth0", ebpf.AttachTCXEgress, other, o.MeshdOut)
		}
	})
}

func TestOnlyAnIdleQdiscOfMeshdsIsRemoved(t *testing.T) {
	r := newRig(t)
	r.clsact = true
	r.addClsact("lo")
	l, _ := r.start()
	r.attach(l, false, "eth0", "lo")
	guest := r.stranger(ebpf.SchedCLS, 0)
	r.addFilter(netlink.HANDLE_MIN_EGRESS, 1, unix.ETH_P_ALL, guest)
	r.check(l.Remove())
	r.expect("eth0", nil, guest, nil)
	if r.qdiscs("lo") != 1 {
		t.Error("a qdisc that was there before is gone")
	}
}

func TestAPlainIngressQdiscIsExplainedAndHoldsBackNoOtherInterface(t *testing.T) {
	eachKind(t, func(r *rig) {
		r.check(netlink.QdiscAdd(&netlink.Ingress{QdiscAttrs: netlink.QdiscAttrs{
			LinkIndex: r.link("eth0").Attrs().Index, Parent: netlink.HANDLE_INGRESS,
		}}))
		l, o := r.start()
		_, err := l.Attach(r.links("eth0", "lo"), false)
		if r.clsact {
			expectSentence(r.t, err, "eth0", "ingress qdisc", "clsact")
			r.expect("eth0", nil, nil, nil)
		} else {
			r.check(err)
			r.expect("eth0", o.MeshdIn, o.MeshdOut, nil)
		}
		r.expect("lo", o.MeshdIn, o.MeshdOut, nil)
		r.check(l.Remove())
		if r.qdiscs("eth0") != 1 {
			r.t.Error("the ingress qdisc is gone")
		}
	})
}

func TestO4ARecreatedInterfaceIsAttachedAgainOnce(t *testing.T) {
	eachKind(t, func(r *rig) {
		r.addVeth("v0", 50)
		l, o := r.start()
		reattach := func() {
			r.t.Helper()
			r.attach(l, true, "v0")
			r.expect("v0", o.MeshdIn, o.MeshdOut, o.MeshdXdp)
			r.expectListed(o, "v0")
		}
		reattach()

		gone := r.links("v0")
		r.check(netlink.LinkDel(gone[0]))
		if got, err := l.Attach(gone, true); len(got) != 0 || err != nil {
			r.t.Errorf("attaching a vanished interface gave %v, %v", got, err)
		}
		r.expectListed(o)
		r.addVeth("v0", 51)
		reattach()

		// It moves away with its index, which a new interface then takes.
		r.check(netlink.LinkSetNsFd(r.link("v0"), r.Client.FD()))
		r.check(netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "v0", Index: 51}, PeerName: "v1"}))
		reattach()

		r.check(l.Close())
		r.check(netlink.LinkDel(r.link("v0")))
		r.check(netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "v0", Index: 51}, PeerName: "v1"}))
		l, o = r.start()
		reattach()
	})
}

func TestTheWireIsSwappedAndOutlastsAttach(t *testing.T) {
	eachKind(t, func(r *rig) {
		l, _ := r.start()
		var tap *wire.Wire
		for range 2 {
			if tap != nil {
				r.check(tap.Close())
			}
			var err error
			tap, err = wire.Open()
			r.check(err)
			r.check(l.AttachWire(tap.Index()))
		}
		defer tap.Close()
		r.attach(l, false, "eth0")
		o := r.load(l, nil)
		r.expect("meshd0", o.MeshdWire, nil, nil)
		r.check(l.Close())
		r.expect("meshd0", nil, nil, nil)
	})
}
