package dataplane_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"testing"

	"github.com/cilium/ebpf"

	"github.com/meshd/meshd/internal/dataplane"
)

type hook string

const (
	xdp     hook = "xdp"
	ingress hook = "ingress"
	egress  hook = "egress"
)

// path is one way through the programs.
type path struct {
	hook hook
	v6   bool
}

var (
	allPaths = []path{{xdp, false}, {xdp, true}, {ingress, false}, {ingress, true}, {egress, false}, {egress, true}}
	xdpPaths = allPaths[:2]
	tcPaths  = allPaths[2:]
)

func (p path) String() string {
	if p.v6 {
		return string(p.hook) + "-v6"
	}
	return string(p.hook) + "-v4"
}

type verdict string

const (
	passed     verdict = "passed"
	dropped    verdict = "dropped"
	redirected verdict = "redirected"
)

var (
	xdpVerdicts = map[uint32]verdict{1: dropped, 2: passed}
	tcVerdicts  = map[uint32]verdict{2: dropped, 7: redirected, math.MaxUint32: passed}
)

// offload is what a test run can say of a frame in TC, besides its bytes.
type offload struct {
	device      int // 0 is loopback
	segmentSize int // of a super-packet
}

// context returns a struct __sk_buff.
func (o offload) context() []byte {
	const ifindex, gsoSize = 40, 176
	skb := make([]byte, gsoSize+4)
	binary.NativeEndian.PutUint32(skb[ifindex:], uint32(o.device))
	binary.NativeEndian.PutUint32(skb[gsoSize:], uint32(o.segmentSize))
	return skb
}

func (p *plane) program(h hook) *ebpf.Program {
	switch h {
	case xdp:
		return p.programs.MeshdXdp
	case ingress:
		return p.programs.MeshdIn
	}
	return p.programs.MeshdOut
}

// run gives a program one frame, and returns its verdict and what it made of the frame.
func run(program *ebpf.Program, frame []byte, o offload) (verdict, []byte, error) {
	const roomForAnswer = 512
	options, names := ebpf.RunOptions{Data: frame, DataOut: make([]byte, len(frame)+roomForAnswer)}, tcVerdicts
	if program.Type() == ebpf.XDP {
		names = xdpVerdicts
	} else if o != (offload{}) {
		options.Context = o.context()
	}
	code, err := program.Run(&options)
	if err == nil && names[code] == "" {
		err = fmt.Errorf("%v returned %d", program, code)
	}
	return names[code], options.DataOut, err
}

// lane is a rule of its own, on a port of its own, and the path by which a test sends to it.
type lane struct {
	rig
	path
	name     string
	protocol string
	port     uint16
}

// lanesMade makes each rule's name new, which gives it clean state.
var lanesMade int

func (r rig) newLanes(protocol string, paths ...path) []lane {
	lanes := make([]lane, len(paths))
	for i, p := range paths {
		lanesMade++
		lanes[i] = lane{r, p, fmt.Sprintf("%v-%d", p, lanesMade), protocol, uint16(1000 + 2*(lanesMade%8000))}
	}
	return lanes
}

// rule returns the lane's rule with more keys. It also has the next port.
func (l lane) rule(keys string) string {
	selection := fmt.Sprintf("inbound: {port: [%d, %d]}", l.port, l.port+1)
	if l.hook == egress {
		selection = fmt.Sprintf(`outbound: {to: ["%[1]s:%[3]d", "[%[2]s]:%[3]d", "%[1]s:%[4]d", "[%[2]s]:%[4]d"]}`, own[0], own[1], l.port, l.port+1)
	}
	return fmt.Sprintf("{name: %s, protocol: %s, %s, %s}", l.name, l.protocol, selection, keys)
}

func rulesOf(lanes []lane, keys string) (rules []string) {
	for _, l := range lanes {
		rules = append(rules, l.rule(keys))
	}
	return rules
}

// onPaths runs a test on each path, under a rule with the given keys, from the epoch.
func onPaths(t *testing.T, paths []path, protocol, keys string, test func(lane)) {
	t.Helper()
	r := newRig(t)
	lanes := r.newLanes(protocol, paths...)
	r.apply(rulesOf(lanes, keys)...)
	for _, l := range lanes {
		t.Run(l.String(), func(t *testing.T) {
			l.rig = newRig(t)
			test(l)
		})
	}
}

// caller returns the nth source, which under IPv6 has a /64 to itself.
func (l lane) caller(n int) netip.AddrPort {
	a, b, c := byte(n>>16), byte(n>>8), byte(n)
	if l.v6 {
		return netip.AddrPortFrom(netip.AddrFrom16([16]byte{0x20, 1, 0xd, 0xb8, 0xc, a, b, c, 15: 1}), 40000)
	}
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, a, b, c}), 40000)
}

// endpoint returns the lane's port on the nth of the host's addresses.
func (l lane) endpoint(n int) netip.AddrPort {
	prefix := own[0]
	if l.v6 {
		prefix = own[1]
	}
	address := prefix.Addr().AsSlice()
	address[len(address)-1] = byte(1 + n)
	parsed, _ := netip.AddrFromSlice(address)
	return netip.AddrPortFrom(parsed, l.port)
}

// from returns the least packet of the lane's protocol from the nth source. Under TCP it is no SYN.
func (l lane) from(n int) packet {
	return packet{from: l.caller(n), to: l.endpoint(0), tcp: l.protocol != "udp", flags: ack}
}

// syn returns a SYN from the first source.
func (l lane) syn(seq uint32) packet {
	p := l.from(0)
	p.flags, p.seq = syn, seq
	return p
}

func (l lane) sendFrame(frame []byte, o offload) (verdict, []byte) {
	v, out, err := run(l.program(l.hook), frame, o)
	if err != nil {
		l.t.Helper()
		l.t.Fatal(err)
	}
	return v, out
}

func (l lane) send(p packet) (verdict, []byte) { return l.sendFrame(p.frame(), p.offload) }

// admitsFrame fails the test unless the frame is dropped, or passes as it was.
func (l lane) admitsFrame(frame []byte, o offload) bool {
	v, out := l.sendFrame(frame, o)
	if v != dropped && (v != passed || !bytes.Equal(out, frame)) {
		l.t.Helper()
		l.t.Fatalf("%v: frame\n%x\nwas %s as\n%x", l.path, frame, v, out)
	}
	return v == passed
}

func (l lane) admits(p packet) bool { return l.admitsFrame(p.frame(), p.offload) }

// offer sends a packet so many times, and returns how many passed.
func (l lane) offer(p packet, times int) (admitted int) {
	frame := p.frame()
	for range times {
		if l.admitsFrame(frame, p.offload) {
			admitted++
		}
	}
	return admitted
}

// drain sends a packet until it is refused, and returns how many passed.
func (l lane) drain(p packet) int {
	const most = 1 << 20
	frame := p.frame()
	for admitted := range most {
		if !l.admitsFrame(frame, p.offload) {
			return admitted
		}
	}
	l.t.Helper()
	l.t.Fatalf("%v: none of %d packets was refused", l.path, most)
	return most
}

// expectRoom fails the test unless exactly so many more of a packet pass.
func (l lane) expectRoom(when string, p packet, want int) {
	l.t.Helper()
	expect(l.t, fmt.Sprintf("%v: admitted %s", l.path, when), l.offer(p, want+2), want)
}

func (l lane) stats() dataplane.RuleStats {
	l.t.Helper()
	rules := l.totals().Rules
	i := slices.IndexFunc(rules, func(r dataplane.RuleStats) bool { return r.Name == l.name })
	if i < 0 {
		l.t.Fatalf("the stats have no rule %s", l.name)
	}
	return rules[i]
}

func indexOf(reason dataplane.Reason) int { return slices.Index(dataplane.Reasons[:], reason) }

func (l lane) refused(reason dataplane.Reason) uint64 { return l.stats().Refused[indexOf(reason)] }
