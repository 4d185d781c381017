package sheet

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"runtime"

	"golang.org/x/sys/unix"
)

// Machine is what the figures were measured on.
type Machine struct {
	CPU    string  `json:"cpu"`
	Cores  int     `json:"cores"`
	Memory float64 `json:"memory_gib"`
	Kernel string  `json:"kernel"`
	Go     string  `json:"go"`
}

// ThisMachine describes the host.
func ThisMachine() (Machine, error) {
	var name unix.Utsname
	var info unix.Sysinfo_t
	cpus, err := os.ReadFile("/proc/cpuinfo")
	if err := cmp.Or(err, unix.Uname(&name), unix.Sysinfo(&info)); err != nil {
		return Machine{}, fmt.Errorf("describe this machine: %w", err)
	}
	m := Machine{
		CPU:    runtime.GOARCH, // arm64 kernels name no model
		Cores:  runtime.NumCPU(),
		Memory: float64(info.Totalram) * float64(info.Unit) / (1 << 30),
		Kernel: unix.ByteSliceToString(name.Release[:]),
		Go:     runtime.Version(),
	}
	if model := regexp.MustCompile(`model name\s*: (.+)`).FindSubmatch(cpus); model != nil {
		m.CPU = string(model[1])
	}
	return m, nil
}

func (m Machine) String() string {
	return fmt.Sprintf("%s, %d cores, %.0f GiB; Linux %s; %s", m.CPU, m.Cores, m.Memory, m.Kernel, m.Go)
}
