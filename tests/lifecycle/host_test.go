package lifecycle

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/lab/labtest"
	"github.com/meshd/meshd/internal/report"
)

// bridged is a cable whose second end is a bridge over the port "port0".
func bridged(a, b lab.End) error {
	if err := lab.Veth(a, lab.End{Namespace: b.Namespace, Name: "port0"}); err != nil {
		return err
	}
	return lab.Bridge(b, "port0")
}

// dropQuota is a rule that XDP can enforce. It admits five datagrams.
var dropQuota = fmt.Sprintf("{name: udp, protocol: udp, inbound: {port: %d}, limits: [{token_bucket: {rate: 1/h, capacity: 5}}]}", portC)

func expectDropQuota(s *site, d *lab.Daemon) {
	s.t.Helper()
	inbox := s.inbox()
	inbox.send(12)
	inbox.expect(5)
	awaitMetric(s.t, d, 7, "meshd_refused_total", "rule=udp")
	awaitMetric(s.t, d, 5, "meshd_admitted_total", "rule=udp")
}

// shown returns what status says of lab.Device.
func shown(t *testing.T, d *lab.Daemon) report.Interface {
	t.Helper()
	all := status(t, d).Interfaces
	if i := slices.IndexFunc(all, func(i report.Interface) bool { return i.Name == lab.Device }); i >= 0 {
		return all[i]
	}
	return report.Interface{}
}

func TestO1TCDoesTheWorkWhenTheDriverRefusesXDP(t *testing.T) {
	t.Parallel()
	s := newSite(t, bridged)
	before := device(t, s.Server, lab.Device).Attrs()
	d := labtest.Daemon(t, s.Server, "xdp: true\n"+rules(dropQuota))

	expectDropQuota(s, d)
	if got := shown(t, d); got.XDP || !strings.Contains(got.XDPNote, "driver") || !strings.Contains(run(t, d, "status"), got.XDPNote) {
		t.Errorf("status shows %+v", got)
	}
	after := device(t, s.Server, lab.Device).Attrs()
	if after.Xdp != nil && after.Xdp.Attached || after.MTU != before.MTU || after.RawFlags != before.RawFlags {
		t.Errorf("the interface was %+v and is now %+v", before, after)
	}
}

func TestO3OtherProgramsKeepWorkingAndAreNeverReplaced(t *testing.T) {
	t.Parallel()
	s := newSite(t, lab.Veth)
	eth, filter, xdp := device(t, s.Server, lab.Device), newBystander(t, ebpf.SchedCLS), newBystander(t, ebpf.XDP)
	labtest.Check(t, s.Server.Netlink.QdiscAdd(&netlink.Clsact{QdiscAttrs: ingressQdisc(eth)}))
	labtest.Check(t, s.Server.Netlink.FilterAdd(&netlink.BpfFilter{
		FilterAttrs: netlink.FilterAttrs{LinkIndex: eth.Attrs().Index, Parent: netlink.HANDLE_MIN_INGRESS, Protocol: unix.ETH_P_ALL, Priority: 1, Handle: 1},
		Fd:          filter.program.FD(), Name: "bystander", DirectAction: true,
	}))
	labtest.Check(t, s.Server.Do(func() error { return netlink.LinkSetXdpFd(eth, xdp.program.FD()) }))
	before := footprint(t, s.Server)

	d := labtest.Daemon(t, s.Server, "xdp: true\n"+rules(dropQuota))
	byFilter, byXDP := filter.seen(t), xdp.seen(t)
	expectDropQuota(s, d)
	if filter.seen(t) < byFilter+5 || xdp.seen(t) < byXDP+12 {
		t.Errorf("the other filter saw %d packets, and the other XDP program %d", filter.seen(t)-byFilter, xdp.seen(t)-byXDP)
	}
	if got := shown(t, d); got.XDP || !strings.Contains(got.XDPNote, "another") {
		t.Errorf("status shows %+v", got)
	}
	labtest.Check(t, d.Stop(syscall.SIGTERM))
	expectNoTrace(t, d, before)
}

func TestO4RecreatedInterfaceIsAttachedAgainOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t, lab.Veth)
	d := labtest.Daemon(t, s.Server, "xdp: true\n"+rules(quota(portA, 2), quota(portB, 2)))

	recreate := func() {
		labtest.Check(t, s.Server.Netlink.LinkDel(device(t, s.Server, lab.Device)))
		labtest.Check(t, lab.Veth(
			lab.End{Namespace: s.Client, Name: lab.Device, Addresses: []string{lab.ClientIPv4 + "/24"}},
			lab.End{Namespace: s.Server, Name: lab.Device, Addresses: []string{lab.ServerIPv4 + "/24"}},
		))
	}
	expectAttached := func(port int) {
		t.Helper()
		eth := device(t, s.Server, lab.Device)
		labtest.Eventually(t, "the new interface", func() bool { return shown(t, d).Index == eth.Attrs().Index })
		run(t, d, "reload") // the new address may come after the interface
		if hooks, got := tcHooks(t, s.Server, eth), shown(t, d); hooks != 2 || !got.XDP {
			t.Fatalf("%d tc hooks, and status shows %+v", hooks, got)
		}
		s.expectAdmitted(at(port), 2)
	}

	recreate()
	expectAttached(portA)

	labtest.Check(t, d.Stop(syscall.SIGKILL))
	recreate()
	labtest.Check(t, d.Start(t.Context()))
	expectAttached(portB)
}

func TestO9BridgeAndItsPortChargeOnce(t *testing.T) {
	t.Parallel()
	for _, xdp := range []bool{false, true} {
		t.Run(fmt.Sprint("xdp=", xdp), func(t *testing.T) {
			t.Parallel()
			s := newSite(t, bridged)
			back := fmt.Sprintf(`{name: back, outbound: {to: "%s:%d"}, limits: [{token_bucket: {rate: 1/h, capacity: 4}}]}`, lab.ClientIPv4, portA)
			d := labtest.Daemon(t, s.Server, fmt.Sprintf("xdp: %v\ninterfaces: [eth0, port0]\n", xdp)+rules(quota(portA, 4), dropQuota, back))
			if got := status(t, d).Interfaces; len(got) != 2 {
				t.Fatalf("attached to %+v", got)
			}
			s.expectAdmitted(at(portA), 4)
			expectDropQuota(s, d)

			reversed := &site{Pair: &lab.Pair{Client: s.Server, Server: s.Client}, t: t}
			reversed.serve(portA)
			reversed.expectAdmitted(fmt.Sprintf("%s:%d", lab.ClientIPv4, portA), 4)
		})
	}
}

func TestNewAddressAndInterfaceAreGuarded(t *testing.T) {
	t.Parallel()
	s := newSite(t, lab.Veth)
	labtest.Daemon(t, s.Server, "interfaces: ['eth*']\n"+rules(quota(portA, 1)))
	s.expectAdmitted(at(portA), 1)

	labtest.Check(t, s.Server.AddAddresses(lab.Device, "10.0.0.3/24"))
	labtest.Check(t, lab.Veth(
		lab.End{Namespace: s.Client, Name: "eth1", Addresses: []string{"10.0.1.1/24"}},
		lab.End{Namespace: s.Server, Name: "eth1", Addresses: []string{"10.0.1.2/24"}},
	))
	for _, host := range []string{"10.0.0.3", "10.0.1.2"} {
		labtest.Eventually(t, "a refusal at "+host, func() bool { return !s.connects(fmt.Sprintf("%s:%d", host, portA)) })
	}
}

func TestNameWithNoAddressIsShownAndRetried(t *testing.T) {
	t.Parallel()
	dir, err := lab.ScratchDir()
	labtest.Check(t, err)
	hosts := filepath.Join(dir, "hosts")
	labtest.Check(t, os.WriteFile(hosts, nil, 0o600))
	labtest.Check(t, unix.Mount(hosts, "/etc/hosts", "", unix.MS_BIND, ""))
	defer func() { labtest.Check(t, unix.Unmount("/etc/hosts", unix.MNT_DETACH)) }()

	s := newSite(t, lab.Veth)
	known := fmt.Sprintf(`{name: known, outbound: {to: "%s"}, limits: [{token_bucket: {rate: 1/h}}]}`, at(portA))
	named := fmt.Sprintf(`{name: named, outbound: {to: "db.test:%d"}, limits: [{token_bucket: {rate: 1/h}}]}`, portB)
	d := labtest.NewDaemon(t, s.Client, rules(known, named))
	ready := make(chan error, 1)
	go func() { ready <- d.Start(t.Context()) }()

	labtest.Eventually(t, "/readyz to say no", func() bool {
		code, _, _ := d.Get("/readyz")
		return code == http.StatusServiceUnavailable
	})
	if got := status(t, d).Config.Unresolved; !slices.Equal(got, []string{"db.test"}) {
		t.Errorf("status shows %v as unresolved", got)
	}
	s.expectAdmitted(at(portA), 1)
	awaitMetric(t, d, 1, "meshd_admitted_total", "rule=known")

	labtest.Check(t, os.WriteFile(hosts, []byte(lab.ServerIPv4+" db.test\n"), 0o600))
	labtest.Check(t, <-ready)
	if code, _, err := d.Get("/readyz"); code != http.StatusOK {
		t.Errorf("/readyz: %d, %v", code, err)
	}
	s.expectAdmitted(at(portB), 1)
}
