// Package framer tests the BPF HTTP framer by test runs of bpf/harness.c, which wraps the real headers.
package framer

import (
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/rlimit"

	gen "github.com/meshd/meshd/gen/framer"
)

const (
	linkHeader = 14
	maxSegment = 3400 // a test run's packet must fit in a page
)

// The names of events. A status is named by its code.
const (
	requestLine = "line"
	headLine    = "HEAD line"
	connectLine = "CONNECT line"
	end         = "end"
	broken      = "broken"
)

type event struct {
	Name    string
	Offset  int // in the whole stream; 0 for broken, whose place depends on the cuts
	Matched uint8
}

type filter struct{ method, path string }

// direction says how a stream is read. Bit i of heads or connects is about the ith final response.
type direction struct {
	response        bool
	heads, connects uint64
	filters         []filter
}

var (
	requests  = direction{}
	responses = direction{response: true}
)

type harness struct {
	gen.HarnessObjects
	consumed int
}

func load(tb testing.TB) *harness {
	tb.Helper()
	var h harness
	must(tb, rlimit.RemoveMemlock())
	must(tb, gen.LoadHarnessObjects(&h.HarnessObjects, nil))
	tb.Cleanup(func() { h.Close() })
	return &h
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// runOptions makes a packet of the payload, and puts the arguments in its cb.
func runOptions(payload string, arguments ...int) *ebpf.RunOptions {
	var skb struct {
		Before [12]uint32
		CB     [5]uint32
	}
	for i, argument := range arguments {
		skb.CB[i] = uint32(argument)
	}
	return &ebpf.RunOptions{Data: append(make([]byte, linkHeader), payload...), Context: skb}
}

func run(tb testing.TB, program *ebpf.Program, payload string, arguments ...int) uint32 {
	tb.Helper()
	result, err := program.Run(runOptions(payload, arguments...))
	must(tb, err)
	return result
}

func signed(dst []int8, text string) uint8 {
	for i := range len(text) {
		dst[i] = int8(text[i])
	}
	return uint8(len(text))
}

// begin starts a new stream.
func (h *harness) begin(tb testing.TB, d direction) {
	tb.Helper()
	h.consumed = 0
	must(tb, h.Stream.Set(gen.HarnessStream{
		Response: d.response, Heads: d.heads, Connects: d.connects, Filtered: d.filters != nil,
	}))
	if d.filters == nil {
		return
	}
	filters := gen.HarnessHttpFilters{Count: uint32(len(d.filters))}
	for i, f := range d.filters {
		only := &filters.Only[i]
		only.MethodLen, only.PathLen = signed(only.Method[:], f.method), signed(only.Path[:], f.path)
	}
	must(tb, h.Filters.Set(filters))
}

// feed frames one segment.
func (h *harness) feed(tb testing.TB, segment string) []event {
	tb.Helper()
	return h.feedClaiming(tb, segment, len(segment))
}

// feedClaiming frames a segment of this length of which only the start exists, so that reading more fails.
func (h *harness) feedClaiming(tb testing.TB, start string, length int) []event {
	tb.Helper()
	var events []event
	for i := range run(tb, h.Frame, start, linkHeader, linkHeader+length) {
		var record gen.HarnessRecord
		must(tb, h.Records.Lookup(i, &record))
		events = append(events, describe(record, h.consumed-linkHeader))
	}
	h.consumed += length
	return events
}

func describe(record gen.HarnessRecord, base int) event {
	scan := record.Scan
	e := event{Name: end, Offset: base + int(scan.Offset)}
	switch record.Event {
	case gen.HarnessHttpEventHTTP_REQUEST_LINE:
		e.Name, e.Matched = lineName(scan.ToHead, scan.ToConnect), scan.Matched
	case gen.HarnessHttpEventHTTP_STATUS:
		e.Name = strconv.Itoa(int(scan.Status))
		if scan.Tunnel {
			e.Name += " tunnel"
		}
	case gen.HarnessHttpEventHTTP_BROKEN:
		return event{Name: broken}
	}
	return e
}

func lineName(head, connect bool) string {
	switch {
	case head:
		return headLine
	case connect:
		return connectLine
	}
	return requestLine
}

// frame reads a whole stream, cut at these ascending offsets, until it is broken.
func (h *harness) frame(tb testing.TB, d direction, stream string, cuts ...int) []event {
	tb.Helper()
	h.begin(tb, d)
	var events []event
	for _, cut := range slices.Concat(cuts, []int{len(stream)}) {
		for h.consumed < cut && !isBroken(events) {
			events = append(events, h.feed(tb, stream[h.consumed:min(cut, h.consumed+maxSegment)])...)
		}
	}
	return events
}

// frameEveryWay reads a stream whole, cut in two at each byte, and a byte at a time. All must agree.
func (h *harness) frameEveryWay(tb testing.TB, d direction, stream string) []event {
	tb.Helper()
	whole := h.frame(tb, d, stream)
	for _, cut := range everyByte(stream) {
		sameEvents(tb, fmt.Sprintf("%q cut at %d", stream, cut), h.frame(tb, d, stream, cut), whole)
	}
	sameEvents(tb, fmt.Sprintf("%q by bytes", stream), h.frame(tb, d, stream, everyByte(stream)...), whole)
	return whole
}

func everyByte(stream string) []int {
	var cuts []int
	for i := 1; i < len(stream); i++ {
		cuts = append(cuts, i)
	}
	return cuts
}

func isBroken(events []event) bool {
	return len(events) > 0 && events[len(events)-1].Name == broken
}

func sameEvents(tb testing.TB, what string, got, want []event) {
	tb.Helper()
	if !slices.Equal(got, want) {
		tb.Fatalf("%s:\n got %v\nwant %v", what, got, want)
	}
}
