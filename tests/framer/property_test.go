package framer

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// generator writes valid streams in the many ways that they can be spelt.
type generator struct {
	*rand.Rand
	strings.Builder
}

func (g *generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

// text strings up to 2^bits of these pieces together, and favours few.
func (g *generator) text(bits int, pieces ...string) string {
	var text strings.Builder
	for range g.IntN(1 << g.IntN(bits+1)) {
		text.WriteString(g.pick(pieces...))
	}
	return text.String()
}

func (g *generator) anyCase(text string) string {
	return strings.Map(func(c rune) rune {
		if c >= 'a' && c <= 'z' && g.IntN(3) == 0 {
			return c - 'a' + 'A'
		}
		return c
	}, text)
}

func (g *generator) line(text string) { g.WriteString(text + g.pick("\r\n", "\r\n", "\n")) }

func (g *generator) field(name, value string) {
	g.line(g.anyCase(name) + ":" + g.pick(" ", " ", "", "\t ") + value + g.pick("", "", " \t"))
}

func (g *generator) otherFields() {
	for range g.IntN(5) {
		name := g.pick("accept", "cookie", "content-type", "content-lengths", "transfer-encodin", "te", "c")
		g.field(name, g.text(9, "a", "\t", " ", "é", ":", "5", "chunked"))
		if g.IntN(10) == 0 {
			g.line(" folded")
		}
	}
}

func (g *generator) data() string {
	return g.text(9, "x", "\x00", "\r", "\n", "0\r\n\r\n", "GET / HTTP/1.1\r\n\r\n", "HTTP/1.1 500 No\r\n\r\n")
}

func (g *generator) chunks() {
	chunkLine := func(size int) {
		fmt.Fprintf(g, g.pick("%x", "%X", "%08x")+"%s\r\n", size, g.pick("", "", "", " ", ";a", `;a="b c"`))
	}
	for range g.IntN(5) {
		data := g.data() + "."
		chunkLine(len(data))
		g.WriteString(data + "\r\n")
	}
	chunkLine(0)
	g.WriteString(g.text(1, "Digest: x\r\n", "Content-Type: y\r\n") + "\r\n")
}

type framing int

const (
	byLength framing = iota
	byChunks
	unstated
)

// rest writes what follows a start line, and returns how that is framed.
func (g *generator) rest(version string, withBody bool) framing {
	how, data := framing(g.IntN(3)), g.data()
	if how == byChunks && version == "HTTP/1.0" {
		how = byLength
	}
	g.otherFields()
	switch how {
	case byLength:
		g.field("content-length", fmt.Sprintf(g.pick("%d", "%06d"), len(data)))
	case byChunks:
		g.field("transfer-encoding", g.anyCase("chunked"))
	}
	g.otherFields()
	g.line("")
	switch {
	case withBody && how == byLength:
		g.WriteString(data)
	case withBody && how == byChunks:
		g.chunks()
	}
	return how
}

func (g *generator) version() string { return g.pick("HTTP/1.1", "HTTP/1.1", "HTTP/1.0") }

func (g *generator) request() {
	method, version := g.pick("GET", "HEAD", "POST", "PUT", "PROPFIND", "get"), g.version()
	target := g.pick("/", "http://h/") + g.text(8, "a", "/", ".", "%2f", "?", ";", "login")
	g.line(g.pick("", "", "\r\n") + method + " " + target + " " + version)
	g.rest(version, true)
}

// response reports whether another can follow it.
func (g *generator) response(toHead bool) bool {
	g.WriteString(g.text(2, "HTTP/1.1 100 Continue\r\n\r\n", "HTTP/1.1 103 Hints\r\nLink: a\r\n\r\n"))
	status, version := g.pick("200", "200", "204", "304", "404", "503", "999"), g.version()
	withBody := !toHead && status != "204" && status != "304"
	g.line(version + " " + status + g.pick("", " ", " OK", " Not At All"))
	if g.rest(version, withBody) == unstated && withBody {
		g.WriteString(g.data())
		return false
	}
	return true
}

func (g *generator) cuts() []int {
	cuts := make([]int, g.IntN(1<<g.IntN(8)))
	for i := range cuts {
		cuts[i] = g.IntN(g.Len())
	}
	slices.Sort(cuts)
	return cuts
}

func forSeeds(check func(g *generator, name string)) {
	seeds := uint64(2000)
	if testing.Short() {
		seeds = 200
	}
	for seed := range seeds {
		check(&generator{Rand: rand.New(rand.NewPCG(seed, 0))}, fmt.Sprint("seed ", seed))
	}
}

func TestRequestsAgreeWithNetHTTP(t *testing.T) {
	h := load(t)
	forSeeds(func(g *generator, name string) {
		count := 1 + g.IntN(6)
		for range count {
			g.request()
		}
		peer := newNetHTTP(g.String())
		if read := len(peer.readRequests()); read != count {
			t.Fatalf("%s: net/http read %d of %d requests in %q", name, read, count, g.String())
		}
		sameEvents(t, name, h.frame(t, requests, g.String(), g.cuts()...), peer.events)
	})
}

func TestResponsesAgreeWithNetHTTP(t *testing.T) {
	h := load(t)
	forSeeds(func(g *generator, name string) {
		d := direction{response: true, heads: g.Uint64() & g.Uint64()}
		for i := range 1 + g.IntN(6) {
			if !g.response(d.heads>>i&1 != 0) {
				break
			}
		}
		peer := newNetHTTP(g.String())
		if err := peer.readResponses(d.heads); err != nil {
			t.Fatalf("%s: net/http: %v in %q", name, err, g.String())
		}
		sameEvents(t, name, h.frame(t, d, g.String(), g.cuts()...), peer.events)
	})
}

func TestGeneratedPathsAreMatchedAsNetHTTPRoutesThem(t *testing.T) {
	h := load(t)
	forSeeds(func(g *generator, _ string) {
		for range 20 {
			target := g.pick("/", "/", "http://h/") +
				g.text(4, "/", "/", ".", "..", "a", "A", "b", "login", "%2e", "%2F", "%61", ";", "?", `\`)
			g.WriteString(g.pick("GET ", "post ") + target + " HTTP/1.1\r\n\r\n")
		}
		events := h.frame(t, guarded, g.String(), g.cuts()...)
		if isBroken(events) {
			t.Fatalf("%q is broken", g.String())
		}
		checkNothingHides(t, g.String(), events)
	})
}

func TestDamagedStreamsHideNoRequest(t *testing.T) {
	h := load(t)
	forSeeds(func(g *generator, _ string) {
		g.request()
		g.request()
		for range 5 {
			at := g.IntN(g.Len())
			damage := g.pick("", " ", "\t", "\r", "\n", "\r\n", "\x00", "0", "f", ",", ";", ":", "%",
				"\nContent-Length: 3\n", "\nTransfer-Encoding: chunked\n")
			h.checkAnyStream(t, g.String()[:at]+damage+g.String()[at+g.IntN(2):]+bare(get), g.cuts())
		}
	})
}
