package loader

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/meshd/meshd/internal/rtnl"
)

const (
	qdiscsDir = "qdiscs"

	// usualPriority leaves room below, where tc puts each filter that is added without a priority.
	usualPriority = 64
)

// filter is a cls_bpf filter, named after its program.
type filter struct {
	netlink.BpfFilter
}

func (f filter) place() place { return place{f.LinkIndex, f.Name} }

// live is always true: a filter is found on its interface, and dies with it.
func (f filter) live() (bool, error) { return true, nil }

func (f filter) swap(program *ebpf.Program) error {
	f.Fd = program.FD()
	return netlink.FilterReplace(&f.BpfFilter)
}

func (f filter) remove() error {
	f.Fd = -1
	return netlink.FilterDel(&f.BpfFilter)
}

func (d *pinDir) filters() ([]hook, error) {
	qdiscs, err := ingressQdiscs(nil)
	if err != nil {
		return nil, err
	}
	var hooks []hook
	handle := d.filterHandle()
	for _, qdisc := range qdiscs {
		all, err := listFilters(qdisc.Attrs().LinkIndex, netlink.HANDLE_MIN_INGRESS, netlink.HANDLE_MIN_EGRESS)
		if err != nil {
			return nil, err
		}
		for _, f := range all {
			if bpf, ok := f.(*netlink.BpfFilter); ok && bpf.Handle == handle && strings.HasPrefix(bpf.Name, mapPrefix) {
				hooks = append(hooks, filter{*bpf})
			}
		}
	}
	return hooks, nil
}

// addFilter goes ahead of other filters in both directions, as a tcx program does, since most of them
// end the chain with their verdict. It never replaces one.
func (d *pinDir) addFilter(at place, program *ebpf.Program) (hook, error) {
	if err := d.needQdisc(at.index); err != nil {
		return nil, err
	}
	f := netlink.BpfFilter{
		FilterAttrs: netlink.FilterAttrs{
			LinkIndex: at.index,
			Parent:    netlink.HANDLE_MIN_INGRESS,
			Handle:    d.filterHandle(),
			Protocol:  unix.ETH_P_ALL,
			Priority:  usualPriority,
		},
		Fd:           program.FD(),
		Name:         at.program,
		DirectAction: true,
	}
	if at.egress() {
		f.Parent = netlink.HANDLE_MIN_EGRESS
	}
	others, err := listFilters(at.index, f.Parent)
	if err != nil {
		return nil, err
	}
	for _, other := range others {
		f.Priority = min(f.Priority, max(other.Attrs().Priority, 2)-1)
	}
	// BPF filters can share a priority, and the newest runs first. Any other kind there is EINVAL.
	for ; ; f.Priority++ {
		if err := netlink.FilterAdd(&f); !errors.Is(err, unix.EINVAL) || f.Priority > usualPriority {
			return filter{f}, missingModule(err, "cls_bpf")
		}
	}
}

func (d *pinDir) needQdisc(index int) error {
	qdiscs, err := ingressQdiscs(device(index))
	switch {
	case err != nil:
		return err
	case len(qdiscs) > 0 && qdiscs[0].Type() != kindClsact:
		return &problem{
			what: "its ingress qdisc has no egress side, and before Linux 6.6 meshd needs one",
			fix:  "move its filters to a clsact qdisc, or leave the interface out of the config's interfaces",
		}
	case len(qdiscs) > 0:
		return nil
	}
	// The note comes first, so that a crash cannot leave a qdisc that nobody owns.
	note := d.statePath(qdiscsDir, strconv.Itoa(index))
	if err := os.MkdirAll(note, 0o700); err != nil {
		return d.unusable(err)
	}
	err = netlink.QdiscAdd(&netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{
		LinkIndex: index,
		Parent:    netlink.HANDLE_CLSACT,
		Handle:    netlink.MakeHandle(0xffff, 0),
	}})
	if err != nil {
		return errors.Join(missingModule(err, "sch_ingress"), os.Remove(note))
	}
	return nil
}

// removeIdleQdiscs deletes each qdisc that meshd made and that has no filter left, of anyone's.
func (d *pinDir) removeIdleQdiscs() error {
	notes, err := names(d.statePath(qdiscsDir))
	if len(notes) == 0 || d.foreign() {
		return err
	}
	qdiscs, err := ingressQdiscs(nil)
	if err != nil {
		return err
	}
	for _, note := range notes {
		i := slices.IndexFunc(qdiscs, func(q netlink.Qdisc) bool {
			return strconv.Itoa(q.Attrs().LinkIndex) == note && q.Type() == kindClsact
		})
		if i >= 0 {
			left, err := listFilters(qdiscs[i].Attrs().LinkIndex, netlink.HANDLE_MIN_INGRESS, netlink.HANDLE_MIN_EGRESS)
			if err != nil {
				return err
			}
			if len(left) > 0 {
				continue
			}
			if err := netlink.QdiscDel(qdiscs[i]); err != nil && !vanished(err) {
				return fmt.Errorf("remove the clsact qdisc of interface %s: %w", note, err)
			}
		}
		if err := os.Remove(d.statePath(qdiscsDir, note)); err != nil {
			return d.unusable(err)
		}
	}
	return nil
}

// ingressQdiscs lists the clsact and ingress qdiscs of one interface, or of all if it is nil.
func ingressQdiscs(of netlink.Link) ([]netlink.Qdisc, error) {
	qdiscs, err := rtnl.Dump(func() ([]netlink.Qdisc, error) { return netlink.QdiscList(of) })
	if err != nil {
		return nil, fmt.Errorf("list qdiscs: %w", err)
	}
	return slices.DeleteFunc(qdiscs, func(q netlink.Qdisc) bool { return q.Attrs().Parent != netlink.HANDLE_CLSACT }), nil
}

func listFilters(index int, parents ...uint32) ([]netlink.Filter, error) {
	var all []netlink.Filter
	for _, parent := range parents {
		filters, err := rtnl.Dump(func() ([]netlink.Filter, error) { return netlink.FilterList(device(index), parent) })
		if err != nil && !vanished(err) {
			return nil, fmt.Errorf("list the filters of interface %d: %w", index, err)
		}
		all = append(all, filters...)
	}
	return all, nil
}

func device(index int) netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}}
}

// missingModule explains ENOENT, which is how tc says that it does not know a kind.
func missingModule(err error, module string) error {
	if errors.Is(err, unix.ENOENT) {
		return &problem{"the kernel lacks the module " + module, "install it and run: modprobe " + module, err}
	}
	return err
}
