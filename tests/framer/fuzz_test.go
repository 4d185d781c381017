package framer

import (
	"fmt"
	"net/http"
	"path"
	"strings"
	"testing"
)

var guarded = direction{filters: []filter{
	{path: "/login"}, {path: "/a/b"}, {path: "/a/"}, {path: "/.a"}, {path: "/"}, {path: "/a/.b/a"},
	{method: "POST"}, {"POST", "/b"},
}}

// covers reports whether a server that decodes and cleans paths would route the request under the filter.
func (f filter) covers(request *http.Request) bool {
	if f.method != "" && !strings.EqualFold(f.method, request.Method) {
		return false
	}
	for _, route := range []string{request.URL.Path, path.Clean(request.URL.Path)} {
		if len(route) >= len(f.path) && strings.EqualFold(route[:len(f.path)], f.path) {
			return true
		}
	}
	return false
}

// checkNothingHides checks that, until the stream is broken, each request that net/http reads was framed
// alike and matched by every guarded filter that covers it.
func checkNothingHides(t *testing.T, stream string, events []event) {
	t.Helper()
	peer := newNetHTTP(stream)
	all := peer.readRequests()
	for i, want := range peer.events {
		if i >= len(events) {
			t.Fatalf("%q: got %v, want %v", stream, events, peer.events)
		}
		got := events[i]
		if got.Name == broken {
			return
		}
		if got.Name != want.Name || got.Offset != want.Offset {
			t.Fatalf("%q: event %d is %v, want %v", stream, i, got, want)
		}
		for bit, f := range guarded.filters {
			if got.Name != end && f.covers(all[i/2]) && got.Matched>>bit&1 == 0 {
				t.Fatalf("%q: request %d escapes %v", stream, i/2, f)
			}
		}
	}
}

// checkAnyStream checks what must hold of any bytes at all: nothing hides, and cuts make no difference.
func (h *harness) checkAnyStream(t *testing.T, stream string, cuts []int) {
	t.Helper()
	events := h.frame(t, guarded, stream)
	checkNothingHides(t, stream, events)
	name := fmt.Sprintf("%q cut at %v", stream, cuts)
	sameEvents(t, name, h.frame(t, guarded, stream, cuts...), events)
	sameEvents(t, name, h.frame(t, responses, stream, cuts...), h.frame(t, responses, stream))
}

func FuzzFramer(f *testing.F) {
	for _, script := range []string{
		get + get,
		"POST /a/../%6cogin?x HTTP/1.0\nContent-Length: 2\nA: b\n c\n\nhi" + get,
		"GET http://h/a/./.b;x//a HTTP/1.1\r\n\r\nCONNECT h:1 HTTP/1.1\r\n\r\nHEAD /.a HTTP/1.1\r\n\r\n",
		postChunked + "2;a=b\r\nhi\r\n0\r\nA: b\r\n\r\n" + get,
		"HTTP/1.1 100 Continue\r\n\r\n" + okEmpty + ok + "Transfer-Encoding: gzip, chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n",
	} {
		f.Add(bare(script), []byte{1, 7, 20, 3})
	}
	h := load(f)
	f.Fuzz(func(t *testing.T, stream string, segments []byte) {
		var cuts []int
		cut := 0
		for _, length := range segments {
			cut = min(cut+int(length), len(stream))
			cuts = append(cuts, cut)
		}
		h.checkAnyStream(t, stream, cuts)
	})
}
