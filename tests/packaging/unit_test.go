//go:build packaging

package packaging

import (
	"errors"
	"fmt"
	"math/bits"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/lab/labtest"
)

const unitDir = "usr/lib/systemd/system"

func TestSystemdFindsNoFaultInTheUnits(t *testing.T) {
	root := unpack(t)
	mustRun(t, root, "cp", "--archive", "/lib/systemd/system/.", unitDir)
	if output := mustRun(t, root, "systemd-analyze", "verify", "--root", root, "meshd.service", "meshd-detach.service"); output != "" {
		t.Error(output)
	}
}

// TestLifeCycleUnderSystemd boots this machine's systemd and dpkg on Linux 6.1, and runs the
// scenario in testdata there. The guest is amd64, and so this machine must be.
func TestLifeCycleUnderSystemd(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	programs := []string{
		"/lib/systemd/systemd", "/lib/systemd/systemd-shutdown", "/usr/bin/systemctl",
		"/usr/bin/dpkg", "/usr/bin/dpkg-deb", "/usr/bin/dpkg-split", "/usr/bin/tar",
	}
	libraries := regexp.MustCompile(`/\S+\.so\S*`).FindAllString(mustRun(t, dir, "ldd", programs...), -1)
	labtest.Check(t, os.Mkdir(filepath.Join(dir, "host"), 0o755))
	for _, file := range append(programs, libraries...) {
		mustRun(t, dir, "cp", "--parents", "--dereference", "--update", file, "host")
	}

	testdata := checkout(t, "tests/packaging/testdata")
	output := mustRun(t, dir, checkout(t, "tests/qemu/run"), "-t", "240",
		"-f", "host", "-f", artifact(t, nativeDeb), "-f", testdata+"/scenario.sh", testdata+"/boot.sh")
	t.Log(output)
}

// confine returns a program that runs the packaged meshd with only its unit's capabilities, and
// how many those are.
func confine(t *testing.T) (program string, capabilities int) {
	t.Helper()
	root := unpack(t)
	unit := readFile(t, filepath.Join(root, unitDir, "meshd.service"))
	setting := regexp.MustCompile(`(?m)^CapabilityBoundingSet=(.+)$`).FindStringSubmatch(unit)
	if setting == nil {
		t.Fatal("the unit does not bound its capabilities")
	}
	names := strings.Fields(strings.ToLower(strings.ReplaceAll(setting[1], "CAP_", "+")))
	script := fmt.Sprintf("#!/bin/sh\nexec setpriv --no-new-privs --inh-caps=-all --bounding-set=-all,%s '%s/usr/bin/meshd' \"$@\"\n",
		strings.Join(names, ","), root)
	program = filepath.Join(root, "confined")
	labtest.Check(t, os.WriteFile(program, []byte(script), 0o700))
	return program, len(names)
}

func heldCapabilities(t *testing.T, pid int) int {
	t.Helper()
	_, rest, _ := strings.Cut(readFile(t, fmt.Sprintf("/proc/%d/status", pid)), "CapPrm:")
	set, err := strconv.ParseUint(strings.Fields(rest)[0], 16, 64)
	labtest.Check(t, err)
	return bits.OnesCount64(set)
}

func TestUnitsCapabilitiesSuffice(t *testing.T) {
	const limited, hung = "10.0.0.2:80", "10.0.0.2:81"
	p := labtest.Pair(t, lab.Veth)
	for _, address := range []string{limited, hung} {
		listener, err := p.Server.Listen("tcp", address)
		labtest.Check(t, err)
		t.Cleanup(func() { listener.Close() })
	}
	connect := func() error {
		conn, err := p.Client.Dial(t.Context(), "tcp", limited)
		if err != nil {
			return err
		}
		return conn.Close()
	}

	d := labtest.NewDaemon(t, p.Client, `
xdp: true
rules:
  - {name: limited, outbound: {to: "`+limited+`"}, limits: [{token_bucket: {rate: 1/h}}]}
  - {name: hung, outbound: {to: "`+hung+`"}, timeouts: {response: 200ms}, breaker: {}}
  - {name: flood, protocol: udp, inbound: {port: 53}, limits: [{per: source, token_bucket: {rate: 1/s}}]}
`)
	var allowed int
	d.Binary, allowed = confine(t)
	labtest.Check(t, d.Start(t.Context()))
	if held := heldCapabilities(t, d.PID()); held != allowed {
		t.Fatalf("the agent holds %d capabilities, and its unit allows %d", held, allowed)
	}
	labtest.Check(t, connect())

	for _, signal := range []syscall.Signal{syscall.SIGUSR2, syscall.SIGKILL} {
		labtest.Check(t, d.Stop(signal))
		labtest.Check(t, d.Start(t.Context()))
		if err := connect(); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("after %v and a new start, a connection over the limit got %v", signal, err)
		}
	}

	// The reset that ends a silent call comes through the TAP.
	conn, err := p.Client.Dial(t.Context(), "tcp", hung)
	labtest.Check(t, err)
	defer conn.Close()
	labtest.Check(t, conn.SetDeadline(time.Now().Add(labtest.Patience)))
	if _, err = conn.Write([]byte("ping")); err == nil {
		_, err = conn.Read(make([]byte, 1))
	}
	if !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("a call past its deadline got %v, want a reset", err)
	}

	for _, command := range []string{"reload", "status"} {
		_, err := d.Run(command)
		labtest.Check(t, err)
	}
	labtest.Check(t, d.Stop(syscall.SIGKILL))
	_, err = d.Run("detach")
	labtest.Check(t, err)
	labtest.Check(t, connect())
}
