package framer

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

// A script is a stream with each expected event written in, «like this», just after the byte that causes it.
var marker = regexp.MustCompile(`«.*?»`)

type scripts map[string]string

const (
	get         = "GET / HTTP/1.1\r\n«line»Host: h\r\n\r\n«end»"
	post        = "POST / HTTP/1.1\r\n«line»"
	postChunked = post + "Transfer-Encoding: chunked\r\n\r\n"
	ok          = "HTTP/1.1 200 OK\r\n"
	okEmpty     = ok + "Content-Length: 0\r\n\r\n«200»«end»"
)

func bare(script string) string { return marker.ReplaceAllString(script, "") }

func annotate(stream string, events []event) string {
	var script strings.Builder
	from := 0
	for _, e := range events {
		to := max(from, e.Offset)
		fmt.Fprintf(&script, "%s«%s»", stream[from:to], e.Name)
		from = to
	}
	return script.String() + stream[from:]
}

func (h *harness) play(t *testing.T, d direction, all scripts) {
	t.Helper()
	for name, script := range all {
		t.Run(name, func(t *testing.T) {
			stream := bare(script)
			if got := annotate(stream, h.frameEveryWay(t, d, stream)); got != script {
				t.Errorf("\n got %q\nwant %q", got, script)
			}
		})
	}
}

func TestH1EachRequestIsSeenOnceWhereverItIsCut(t *testing.T) {
	load(t).play(t, requests, scripts{
		"one":                 get,
		"no fields":           "GET / HTTP/1.1\r\n«line»\r\n«end»" + get,
		"bare LF":             "POST / HTTP/1.1\n«line»A: b\nContent-Length: 2\n\nhi«end»" + get,
		"blank lines between": "\r\n" + get + "\r\n\n\r\n" + get,
		"several spaces":      "GET   /   HTTP/1.1  \r\n«line»\r\n«end»",
		"other methods":       "M-SEARCH * HTTP/1.1\r\n«line»\r\n«end»UPDATEREDIRECTREF / HTTP/1.1\r\n«line»\r\n«end»",
		"long target":         "GET /" + strings.Repeat("é", 350) + " HTTP/1.1\r\n«line»\r\n«end»",
		"long field":          post + "Cookie: " + strings.Repeat("a\tb", 300) + "\r\nContent-Length: 1\r\n\r\nx«end»",
	})
}

func TestH1PipelinedRequestsInOneSegment(t *testing.T) {
	h := load(t)
	script := strings.Repeat(get+post+"Content-Length: 3\r\n\r\nabc«end»", 25)
	h.begin(t, requests)
	if got := annotate(bare(script), h.feed(t, bare(script))); got != script {
		t.Errorf("\n got %q\nwant %q", got, script)
	}
}

func TestH1FramingFieldsAtEveryPlaceInTheWindow(t *testing.T) {
	h := load(t)
	for padding := range 2200 {
		script := post + "A: " + strings.Repeat("a", padding) +
			"\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n«end»" + get
		if got := annotate(bare(script), h.frame(t, requests, bare(script))); got != script {
			t.Fatalf("\n got %q\nwant %q", got, script)
		}
	}
}

func TestH2BodiesAreNotMessages(t *testing.T) {
	h := load(t)
	const request, failure = "GET /login HTTP/1.1\r\n\r\n", "HTTP/1.1 500 No\r\n\r\n"
	h.play(t, requests, scripts{
		"request in a body":  post + "Content-Length: 23\r\n\r\n" + request + "«end»" + get,
		"request in a chunk": postChunked + "17\r\n" + request + "\r\n0\r\n\r\n«end»" + get,
		"last chunk in data": postChunked + "5\r\n0\r\n\r\n\r\n0\r\n\r\n«end»",
	})
	h.play(t, responses, scripts{
		"500 in a body":   ok + "Content-Length: 19\r\n\r\n«200»" + failure + "«end»" + okEmpty,
		"500 in a chunk":  ok + "Transfer-Encoding: chunked\r\n\r\n«200»13\r\n" + failure + "\r\n0\r\n\r\n«end»",
		"500 until close": ok + "\r\n«200»" + failure,
	})
}

func TestH5Requests(t *testing.T) {
	load(t).play(t, requests, scripts{
		"any case":         post + "cONTENT-lENGTH:2\r\n\r\nhi«end»" + post + "TRANSFER-ENCODING:\t CHUNKED \r\n\r\n0\r\n\r\n«end»",
		"padded length":    post + "Content-Length: \t 002 \t\r\n\r\nhi«end»",
		"repeated length":  post + "Content-Length: 2\r\nContent-Length: 2\r\n\r\nhi«end»",
		"empty body":       post + "Content-Length: 0\r\n\r\n«end»" + get,
		"similar names":    post + "Content-Type: 1\r\nContent-Length-X: 2\r\nX-Content-Length: 3\r\nTE: chunked\r\nC:\r\n\r\n«end»",
		"folded field":     post + "A: b\r\n c\r\n\t d\r\nContent-Length: 1\r\n\r\nx«end»",
		"chunks":           postChunked + "1\r\na\r\n00A \r\n0123456789\r\nb\n0123456789a\n0\n\n«end»" + get,
		"chunk extensions": postChunked + "1;a=b;\tc=\"d e\"\r\nx\r\n0 ;" + strings.Repeat("z", 150) + "\r\n\r\n«end»",
		"trailers":         postChunked + "0\r\nDigest: x\r\nContent-Length: 9\r\n\r\n«end»" + get,
		"coding list":      post + "Transfer-Encoding: gzip , chunked\r\n\r\n0\r\n\r\n«end»",
		"coding lines":     post + "Transfer-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n«end»",
		"expect":           post + "Expect: 100-continue\r\nContent-Length: 2\r\n\r\nhi«end»",
		"HTTP/1.0":         "POST / HTTP/1.0\r\n«line»Content-Length: 1\r\n\r\nx«end»GET / HTTP/1.0\r\n«line»\r\n«end»",
		"HEAD":             "HEAD / HTTP/1.1\r\n«HEAD line»\r\n«end»" + get + "head / HTTP/1.1\r\n«line»\r\n«end»",
		"CONNECT":          "CONNECT h:443 HTTP/1.1\r\n«CONNECT line»\r\n«end»",
	})
}

func TestH5Responses(t *testing.T) {
	h := load(t)
	h.play(t, responses, scripts{
		"no reason":         "HTTP/1.1 503\r\nContent-Length: 0\r\n\r\n«503»«end»HTTP/1.1  404 \nContent-Length: 1\n\n«404»x«end»",
		"204":               "HTTP/1.1 204 No Content\r\n\r\n«204»«end»" + okEmpty,
		"304 with a length": "HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n«304»«end»" + okEmpty,
		"interim":           "HTTP/1.1 100 Continue\r\n\r\n«100»HTTP/1.1 103 Hints\r\nContent-Length: 5\r\n\r\n«103»" + okEmpty,
		"HTTP/1.0":          "HTTP/1.0 200 OK\r\nContent-Length: 1\r\n\r\n«200»x«end»HTTP/1.0 500 No\r\n\r\n«500»\x00\r",
		"event stream":      ok + "Transfer-Encoding: chunked\r\n\r\n«200»9\r\ndata: 1\n\n\r\n9\r\ndata: 2\n\n\r\n",
		"trailers":          ok + "Transfer-Encoding: chunked\r\n\r\n«200»0\r\nGrpc-Status: 0\r\n\r\n«end»" + okEmpty,
		"chunks win":        ok + "Content-Length: 99\r\nTransfer-Encoding: chunked\r\n\r\n«200»0\r\n\r\n«end»",
		"not chunked":       ok + "Transfer-Encoding: chunked, gzip\r\nContent-Length: 1\r\n\r\n«200»0\r\n\r\n",
		"WebSocket":         "HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\n\r\n«101 tunnel»\x81\x02hi",
	})
	h.play(t, direction{response: true, heads: 0b11}, scripts{
		"HEAD": "HTTP/1.1 100 Continue\r\n\r\n«100»" + ok + "Content-Length: 9\r\n\r\n«200»«end»" +
			ok + "Transfer-Encoding: chunked\r\n\r\n«200»«end»" + ok + "Content-Length: 1\r\n\r\n«200»x«end»",
	})
	h.play(t, direction{response: true, connects: 0b11}, scripts{
		"CONNECT": "HTTP/1.1 407 Who\r\nContent-Length: 1\r\n\r\n«407»x«end»" + ok + "\r\n«200 tunnel»\x16\x03\x01",
	})
}

// breakAtLastByte checks that each stream is broken by its last byte, not before, and stays so.
func (h *harness) breakAtLastByte(t *testing.T, d direction, all scripts) {
	t.Helper()
	for name, script := range all {
		t.Run(name, func(t *testing.T) {
			stream := bare(script)
			if isBroken(h.frame(t, d, stream[:len(stream)-1])) {
				t.Errorf("%q is broken before its last byte", stream)
			}
			if !isBroken(h.frameEveryWay(t, d, stream)) {
				t.Fatalf("%q is not broken", stream)
			}
			sameEvents(t, "afterwards", h.feed(t, bare(get)), []event{{Name: broken}})
		})
	}
}

func TestH6OtherProtocolsAreFoundAtOnce(t *testing.T) {
	h := load(t)
	h.breakAtLastByte(t, requests, scripts{
		"TLS":             "\x16",
		"HTTP/2":          "PRI ",
		"SSH":             "SSH-2.0-OpenSSH_9.2\r",
		"PostgreSQL":      "\x00",
		"Redis":           "*1\r",
		"endless word":    strings.Repeat("A", 24),
		"HTTP/0.9":        "GET /\r",
		"other version":   "GET / HTTP/2",
		"a response":      "HTTP/",
		"after a request": get + "\xff",
	})
	h.breakAtLastByte(t, responses, scripts{
		"TLS":           "\x15",
		"HTTP/2":        "\x00",
		"SMTP":          "2",
		"other version": "HTTP/2",
		"no space":      "HTTP/1.12",
		"short status":  "HTTP/1.1 20 ",
		"long status":   "HTTP/1.1 2000",
		"low status":    "HTTP/1.1 0",
	})
}

func TestH6AmbiguousFramingIsBroken(t *testing.T) {
	h := load(t)
	h.breakAtLastByte(t, requests, scripts{
		"space before method":     " ",
		"tab after method":        "GET\t",
		"space in target":         "GET /a b",
		"NUL in target":           "GET /a\x00",
		"long version":            "GET / HTTP/1.10",
		"bare CR in request line": "GET / HTTP/1.1\rC",
		"bare CR in a field":      post + "A: b\rC",
		"bare CR in a name":       post + "Content\rL",
		"bare CR for empty line":  post + "\r\r",
		"NUL in a field":          post + "A: b\x00",
		"control before a name":   post + "\v",
		"two lengths":             post + "Content-Length: 1\r\nContent-Length: 2\r",
		"zero and another length": post + "Content-Length: 0\r\nContent-Length: 2\r",
		"list of lengths":         post + "Content-Length: 1,",
		"signed length":           post + "Content-Length: +",
		"hexadecimal length":      post + "Content-Length: 0x",
		"split length":            post + "Content-Length: 1 2",
		"empty length":            post + "Content-Length: \r",
		"length past 63 bits":     post + "Content-Length: 9223372036854775808\r",
		"length past 64 bits":     post + "Content-Length: 18446744073709551617",
		"space before colon":      post + "Content-Length ",
		"tab before colon":        post + "Transfer-Encoding\t",
		"folded length":           post + "A: b\r\nContent-Length: 1\r\n ",
		"folded coding":           post + "Transfer-Encoding:\r",
		"folded first line":       post + " ",
		"coding in a fold":        post + "A: b\r\n Transfer-Encoding:",
		"line of blanks":          post + "A: b\r\n \r",
		"length and chunks":       post + "Content-Length: 0\r\nTransfer-Encoding: chunked\r\n\r\n",
		"chunks and length":       post + "Transfer-Encoding: chunked\r\nContent-Length: 3\r\n\r\n",
		"not chunked":             post + "Transfer-Encoding: xchunked\r\n\r\n",
		"nearly chunked":          post + "Transfer-Encoding: chunkedx\r\n\r\n",
		"chunked not last":        post + "Transfer-Encoding: chunked, gzip\r",
		"chunked twice":           post + "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r",
		"empty last coding":       post + "Transfer-Encoding: chunked,\r",
		"quoted coding":           post + "Transfer-Encoding: \"",
		"coding with a parameter": post + "Transfer-Encoding: chunked;",
		"chunks in HTTP/1.0":      "POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r",
		"no chunk size":           postChunked + "\r",
		"space before chunk size": postChunked + " ",
		"prefixed chunk size":     postChunked + "0x",
		"split chunk size":        postChunked + "1 0",
		"chunk past 63 bits":      postChunked + "8000000000000000\r",
		"chunk past 64 bits":      postChunked + "10000000000000001",
		"bare LF in an extension": postChunked + "1;a\n",
		"bare CR in an extension": postChunked + "1;a\rb",
		"chunk too long":          postChunked + "1\r\nab",
	})
	h.breakAtLastByte(t, responses, scripts{
		"two lengths":        ok + "Content-Length: 1\r\nContent-Length: 2\r",
		"chunks in HTTP/1.0": "HTTP/1.0 200 OK\r\nTransfer-Encoding: chunked\r",
		"bare CR in reason":  "HTTP/1.1 200 O\rK",
	})
}

func TestBodiesAreNeverRead(t *testing.T) {
	h := load(t)
	const size, segment = 5 << 30, 512 << 10
	for _, head := range []string{
		fmt.Sprintf(post+"Content-Length: %d\r\n\r\n", size),
		fmt.Sprintf(postChunked+"%x\r\n", size),
	} {
		h.frame(t, requests, bare(head))
		if run(t, h.SkipBody, "", size/2) != 1 || run(t, h.SkipBody, "", size/2-2*segment) != 1 {
			t.Fatalf("%q: the body was not skipped", head)
		}
		sameEvents(t, head, h.feedClaiming(t, "", segment), nil)
		events := h.feedClaiming(t, "", segment)
		if strings.Contains(head, "chunked") {
			events = append(events, h.feed(t, "\r\n0\r\n\r\n")...)
		}
		sameEvents(t, head, events, []event{{Name: end, Offset: h.consumed}})
	}
}

func TestOnlySureBodyIsSkippedUnseen(t *testing.T) {
	h := load(t)
	for _, c := range []struct {
		direction direction
		seen      string
		n         int
		want      bool
	}{
		{requests, "", 1, false},
		{requests, post + "Content-Length: 9\r\n", 1, false},
		{requests, post + "Content-Length: 9\r\n\r\n", 8, true},
		{requests, post + "Content-Length: 9\r\n\r\n", 9, false},
		{requests, postChunked + "9\r", 1, false},
		{requests, postChunked + "9\r\nab", 6, true},
		{requests, postChunked + "9\r\nab", 7, false},
		{requests, postChunked + "2\r\nab", 1, false},
		{requests, post + "Content-Length: 9\r\n\x00", 1, false},
		{responses, ok + "\r\n", 1 << 30, true},
	} {
		h.frame(t, c.direction, bare(c.seen))
		if got := run(t, h.SkipBody, "", c.n) == 1; got != c.want {
			t.Errorf("skipping %d after %q: got %t", c.n, c.seen, got)
		}
	}
}

func TestBetweenMessages(t *testing.T) {
	h := load(t)
	for _, c := range []struct {
		direction direction
		seen      string
		want      bool
	}{
		{requests, "", true},
		{requests, "\r\n\r", true},
		{requests, "G", false},
		{requests, post, false},
		{requests, post + "\r", false},
		{requests, get + "\r\n", true},
		{requests, "\x16", false},
		{responses, "H", false},
		{responses, "HTTP/1.1 100 Continue\r\n\r\n", true},
		{responses, okEmpty, true},
		{responses, ok + "\r\n", false},
	} {
		h.frame(t, c.direction, bare(c.seen))
		if got := run(t, h.Between, "") == 1; got != c.want {
			t.Errorf("after %q: got %t", c.seen, got)
		}
	}
}
