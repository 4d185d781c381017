package framer

import (
	"bufio"
	"io"
	"net/http"
	"strconv"
	"strings"
)

// netHTTP reads a stream with Go's net/http, and says what events the framer should report.
type netHTTP struct {
	stream   string
	source   *strings.Reader
	buffered *bufio.Reader
	events   []event
}

func newNetHTTP(stream string) *netHTTP {
	source := strings.NewReader(stream)
	return &netHTTP{stream: stream, source: source, buffered: bufio.NewReader(source)}
}

func (n *netHTTP) offset() int { return len(n.stream) - n.source.Len() - n.buffered.Buffered() }

// readRequests returns the whole requests that come before the first error. Each adds two events.
func (n *netHTTP) readRequests() []*http.Request {
	var all []*http.Request
	for {
		// Go's server forgives blank lines, but ReadRequest leaves them to its caller.
		rest := strings.TrimLeft(n.stream[n.offset():], "\r\n")
		start := len(n.stream) - len(rest)
		if _, err := n.buffered.Discard(start - n.offset()); err != nil {
			return all
		}
		request, err := http.ReadRequest(n.buffered)
		if err != nil {
			return all
		}
		if _, err := io.Copy(io.Discard, request.Body); err != nil {
			return all
		}
		all = append(all, request)
		name := lineName(request.Method == http.MethodHead, request.Method == http.MethodConnect)
		n.events = append(n.events,
			event{Name: name, Offset: start + strings.IndexByte(rest, '\n') + 1, Matched: 0xff},
			event{Name: end, Offset: n.offset()})
	}
}

// readResponses reads the whole stream. Bit i of heads says that the ith final response answers a HEAD.
func (n *netHTTP) readResponses(heads uint64) error {
	for n.offset() < len(n.stream) {
		request := &http.Request{Method: http.MethodGet}
		if heads&1 != 0 {
			request.Method = http.MethodHead
		}
		response, err := http.ReadResponse(n.buffered, request)
		if err != nil {
			return err
		}
		n.events = append(n.events, event{Name: strconv.Itoa(response.StatusCode), Offset: n.offset()})
		untilClose := response.Body != http.NoBody && response.ContentLength < 0 && response.TransferEncoding == nil
		_, err = io.Copy(io.Discard, response.Body)
		response.Body.Close()
		if err != nil {
			return err
		}
		if response.StatusCode >= http.StatusOK && !untilClose {
			n.events = append(n.events, event{Name: end, Offset: n.offset()})
			heads >>= 1
		}
	}
	return nil
}
