package lab_test

import (
	"bytes"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/lab/labtest"
)

func TestMain(m *testing.M) {
	if os.Getenv("LAB_TEST_ECHO") != "" {
		_, _ = io.Copy(os.Stdout, os.Stdin)
		return
	}
	labtest.Main(m)
}

func checkStream(t *testing.T, from, to *lab.Namespace, host string) {
	t.Helper()
	listener, err := to.Listen("tcp", net.JoinHostPort(host, "0"))
	labtest.Check(t, err)
	defer listener.Close()
	want := bytes.Repeat([]byte("0123456789"), 20_000)
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = conn.Write(want)
			conn.Close()
		}
	}()
	conn, err := from.Dial(t.Context(), "tcp", listener.Addr().String())
	labtest.Check(t, err)
	defer conn.Close()
	labtest.Check(t, conn.SetDeadline(time.Now().Add(labtest.Patience)))
	if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("read %d of %d bytes from %s: %v", len(got), len(want), host, err)
	}
}

func TestEveryCableCarriesBothFamilies(t *testing.T) {
	for name, cable := range map[string]lab.Cable{
		"veth":  lab.Veth,
		"tun":   lab.Tun,
		"lossy": lab.Lossy(lab.Impairment{Loss: 0.02, Reorder: 0.05, Seed: 1}),
	} {
		t.Run(name, func(t *testing.T) {
			p := labtest.Pair(t, cable)
			checkStream(t, p.Client, p.Server, lab.ServerIPv4)
			checkStream(t, p.Client, p.Server, lab.ServerIPv6)
		})
	}
}

func TestBridgeCarriesTrafficWithOffloadsOff(t *testing.T) {
	guest, host := labtest.Namespace(t), labtest.Namespace(t)
	labtest.Check(t, lab.Veth(
		lab.End{Namespace: guest, Name: "eth0", Addresses: []string{"fd00::1/64"}},
		lab.End{Namespace: host, Name: "port"}))
	labtest.Check(t, lab.Bridge(lab.End{Namespace: host, Name: "br0", Addresses: []string{"fd00::2/64"}}, "port"))
	labtest.Check(t, guest.SetOffloads("eth0", false))
	checkStream(t, guest, host, "fd00::2")
}

func TestFloodSendsItsCountAndALossyLinkLosesSome(t *testing.T) {
	p := labtest.Pair(t, lab.Lossy(lab.Impairment{Loss: 0.5, Seed: 1}))
	conn, err := p.Server.ListenPacket("udp", ":53")
	labtest.Check(t, err)
	defer conn.Close()
	frame := labtest.Frames(t, p).UDP(lab.ClientIPv4+":9", lab.ServerIPv4+":53", []byte("x"))
	sent, err := labtest.Injector(t, p.Client, lab.Device).Flood(t.Context(), [][]byte{frame}, 100)
	if sent != 100 || err != nil {
		t.Fatalf("sent %d of 100: %v", sent, err)
	}
	received := 0
	for wait := labtest.Patience; ; wait = 300 * time.Millisecond {
		labtest.Check(t, conn.SetDeadline(time.Now().Add(wait)))
		if _, _, err := conn.ReadFrom(make([]byte, 1)); err != nil {
			break
		}
		received++
	}
	if received == 0 || received > 75 {
		t.Fatalf("%d of 100 arrived, want about half", received)
	}
}

func TestChildOutlivesTheThreadThatAskedForIt(t *testing.T) {
	n := labtest.Namespace(t)
	child := exec.CommandContext(t.Context(), lab.Self)
	child.Env = append(os.Environ(), "LAB_TEST_ECHO=1")
	var output strings.Builder
	child.Stdout = &output
	input, err := child.StdinPipe()
	labtest.Check(t, err)
	started := make(chan error)
	go func() {
		runtime.LockOSThread()
		started <- n.Start(child)
	}()
	labtest.Check(t, <-started)
	time.Sleep(50 * time.Millisecond)
	_, err = io.WriteString(input, "alive")
	labtest.Check(t, err)
	labtest.Check(t, input.Close())
	if err := child.Wait(); err != nil || output.String() != "alive" {
		t.Fatalf("the child said %q: %v", output.String(), err)
	}
}

func TestSumMatchesWholeLabels(t *testing.T) {
	metrics := lab.Metrics{`a{rule="x",mode="m"}`: 1, `a{rule="xy"}`: 2, `a{subrule="x"}`: 4, `ab{rule="x"}`: 8, "a": 16}
	if one, all := metrics.Sum("a", "rule=x"), metrics.Sum("a"); one != 1 || all != 23 {
		t.Fatalf("got %v and %v, want 1 and 23", one, all)
	}
}
