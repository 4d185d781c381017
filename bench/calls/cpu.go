package calls

import (
	"errors"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// twoCPUs returns the first and the last CPU that this process may use.
func twoCPUs() (first, last int, err error) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return 0, 0, err
	}
	var cpus []int
	for cpu := 0; len(cpus) < allowed.Count(); cpu++ {
		if allowed.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	if len(cpus) < 2 {
		return 0, 0, errors.New("a client and a server need a CPU each")
	}
	return cpus[0], cpus[len(cpus)-1], nil
}

// pin keeps a thread to one CPU. A process's id names its first thread, and 0 the calling one.
func pin(thread, cpu int) error {
	var only unix.CPUSet
	only.Set(cpu)
	if err := unix.SchedSetaffinity(thread, &only); err != nil {
		return fmt.Errorf("pin to CPU %d: %w", cpu, err)
	}
	return nil
}

// onCPU runs f on one CPU.
func onCPU(cpu int, f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before unix.CPUSet
	if err := unix.SchedGetaffinity(0, &before); err != nil {
		return err
	}
	if err := pin(0, cpu); err != nil {
		return err
	}
	return errors.Join(f(), unix.SchedSetaffinity(0, &before))
}

// cpuTime returns how long all of a process's threads have run.
func cpuTime(pid int) (time.Duration, error) {
	const schedulerClock = 2 // as in clock_getcpuclockid, which is not a system call
	var t unix.Timespec
	err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &t)
	return time.Duration(t.Nano()), err
}

// sleepUntil is exact to some microseconds, where Go's timers round up to a millisecond.
func sleepUntil(t time.Time) {
	for time.Until(t) > 0 {
		_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(time.Until(t)))), nil) // the loop makes up for a signal
	}
}
