package packet

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"sync"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/meshd/meshd/gen/baseline"
)

// What the drivers return when their subject did not run: XDP_ABORTED and TC_ACT_TRAP.
const (
	xdpNotRun = 0
	tcNotRun  = 8
)

// driver is a BPF program that makes some traffic and hands each packet to a subject.
type driver struct {
	io.Closer
	program *ebpf.Program
	slot    *ebpf.Map     // for the subject
	empty   *ebpf.Program // a subject that does nothing
	notRun  uint32
	frame   []byte
	cpus    int
}

func newDriver(t traffic) (*driver, error) {
	frame, err := t.frame(0, nil)
	if err != nil {
		return nil, err
	}
	d := &driver{notRun: xdpNotRun, frame: frame, cpus: t.cpus}
	if t.byBaseline {
		o, err := loadTextbook()
		if err != nil {
			return nil, err
		}
		d.Closer, d.program, d.slot, d.empty = o, o.Drive, o.Subject, o.Empty
		return d, o.FlowMask.Set(t.flows - 1)
	}
	o := &baseline.DriversObjects{}
	if err := baseline.LoadDriversObjects(o, nil); err != nil {
		return nil, fmt.Errorf("load the drivers: %w", err)
	}
	d.Closer, d.program, d.slot, d.empty = o, o.DriveXdp, o.XdpSubject, o.DropXdp
	if t.hook != xdp {
		d.program, d.slot, d.empty, d.notRun = o.DriveTc, o.TcSubject, o.DropTc, tcNotRun
	}
	seeds := make([]uint64, ebpf.MustPossibleCPU()) // all different, or one CPU would repeat another's SYNs
	for cpu := range seeds {
		seeds[cpu] = rand.Uint64()
	}
	return d, cmp.Or(o.RandomState.Put(uint32(0), seeds), o.Plan.Set(t.plan()))
}

// loadTextbook marks the programs as taking fragments, as meshd's does, because a tail call needs both
// of its sides alike. Their code is the same either way.
func loadTextbook() (*baseline.TextbookObjects, error) {
	spec, err := baseline.LoadTextbook()
	if err != nil {
		return nil, err
	}
	for _, program := range spec.Programs {
		program.Flags |= unix.BPF_F_XDP_HAS_FRAGS
	}
	o := &baseline.TextbookObjects{}
	if err := spec.LoadAndAssign(o, nil); err != nil {
		return nil, fmt.Errorf("load the textbook program: %w", err)
	}
	return o, nil
}

// run sends so many packets on each of the driver's CPUs, and returns the mean nanoseconds for one.
func (d *driver) run(packets int) (float64, error) {
	if d.cpus == 1 {
		return d.runHere(packets)
	}
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return 0, err
	}
	if allowed.Count() < d.cpus {
		return 0, fmt.Errorf("this needs %d CPUs, and there is only %d", d.cpus, allowed.Count())
	}
	times, errs := make([]float64, d.cpus), make([]error, d.cpus)
	var ready, done sync.WaitGroup
	ready.Add(d.cpus)
	for i, cpu := 0, 0; i < d.cpus; i, cpu = i+1, cpu+1 {
		for !allowed.IsSet(cpu) {
			cpu++
		}
		var only unix.CPUSet
		only.Set(cpu)
		done.Go(func() {
			runtime.LockOSThread() // for good, so that the thread and its affinity end with the goroutine
			pinErr := unix.SchedSetaffinity(0, &only)
			ready.Done()
			ready.Wait()
			ns, err := d.runHere(packets)
			times[i], errs[i] = ns, cmp.Or(pinErr, err)
		})
	}
	done.Wait()
	var mean float64
	for _, ns := range times {
		mean += ns / float64(d.cpus)
	}
	return mean, errors.Join(errs...)
}

// runHere takes the kernel's word for the time, in whole nanoseconds, because the call also waits
// for RCU grace periods.
func (d *driver) runHere(packets int) (float64, error) {
	verdict, each, err := d.program.Benchmark(d.frame, packets, nil)
	if err == nil && verdict == d.notRun {
		err = errors.New("the driver did not reach its subject")
	}
	return float64(each.Nanoseconds()), err
}
