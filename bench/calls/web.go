package calls

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strconv"
)

const webPort = 8080

var (
	webServer = netip.AddrPortFrom(plainHost, webPort)
	greeting  = []byte("hello")
	megabyte  = bytes.Repeat([]byte("0123456789"), 100_000)
)

// "return" answers before a body has arrived. To mirror an upload, nginx first reads it into memory;
// the 405 of its file handler then becomes the greeting.
const webConfig = `
sendfile on;
server {
    listen %d;
    root .;
    location / { return 200 "%s"; }
    location /download { }
    location /upload { client_body_buffer_size 2m; mirror /; error_page 405 = /; }
    location /status { stub_status; }
}
`

// startWebServer starts the nginx that every route leads to, and returns its process id.
func (r *rig) startWebServer() (int, error) {
	files := map[string][]byte{"download": megabyte}
	return r.startNginx(r.Server, webServer, fmt.Sprintf(webConfig, webPort, greeting), files)
}

// webTotals returns how many connections and requests the web server has had, apart from this one.
func (r *rig) webTotals() (connections, requests int, err error) {
	transport := http.Transport{DialContext: r.Server.Dial, DisableKeepAlives: true, ResponseHeaderTimeout: patience}
	query, err := http.NewRequestWithContext(r.ctx, http.MethodGet, "http://"+webServer.String()+"/status", nil)
	if err != nil {
		return 0, 0, err
	}
	response, err := transport.RoundTrip(query)
	if err != nil {
		return 0, 0, err
	}
	defer response.Body.Close()
	_, err = fmt.Fscanf(response.Body, "Active connections: %d\nserver accepts handled requests\n%d %d %d",
		new(int), &connections, new(int), &requests)
	return connections - 1, requests - 1, err
}

// request returns a request whose head has the given size, in lines about as long as a browser's.
func request(method, path string, headSize int, body []byte) []byte {
	const lineSize = 64
	head := fmt.Appendf(nil, "%s %s HTTP/1.1\r\nHost: bench\r\n", method, path)
	if body != nil {
		head = fmt.Appendf(head, "Content-Length: %d\r\n", len(body))
	}
	for line, lineEnd := 0, 0; lineEnd < headSize-2; line++ {
		if lineEnd = len(head) + lineSize; lineEnd > headSize-lineSize/2 {
			lineEnd = headSize - 2
		}
		head = fmt.Appendf(head, "X-Field-%d: ", line)
		head = fmt.Appendf(head, "%s\r\n", bytes.Repeat([]byte("v"), lineEnd-len(head)-2))
	}
	return append(append(head, "\r\n"...), body...)
}

// response reads and checks responses without allocating, so that the client's cost stays small and even.
type response struct {
	status []byte
	body   []byte // nil accepts any
	buffer []byte
}

func expectResponse(status int, body []byte) func(socket) (bool, error) {
	r := response{fmt.Appendf(nil, "http/1.1 %d ", status), body, make([]byte, len(body)+4096)}
	return r.receive
}

func (r response) receive(s socket) (closing bool, err error) {
	var head, body []byte
	for received, found := 0, false; !found; {
		n, err := s.Read(r.buffer[received:])
		if err != nil {
			return false, err
		}
		received += n
		head, body, found = bytes.Cut(r.buffer[:received], []byte("\r\n\r\n"))
	}
	for i, c := range head {
		if 'A' <= c && c <= 'Z' {
			head[i] += 'a' - 'A'
		}
	}
	length := contentLength(head)
	if !bytes.HasPrefix(head, r.status) || length < len(body) || length > cap(body) {
		return false, fmt.Errorf("the response is %q", head)
	}
	if _, err := io.ReadFull(s, body[len(body):length]); err != nil {
		return false, err
	}
	if r.body != nil && !bytes.Equal(body[:length], r.body) {
		return false, errors.New("the body is not the server's")
	}
	return bytes.Contains(head, []byte("\nconnection: close")), nil
}

// contentLength is 0 if the head gives none.
func contentLength(head []byte) int {
	_, rest, _ := bytes.Cut(head, []byte("\ncontent-length: "))
	digits, _, _ := bytes.Cut(rest, []byte("\r"))
	length, _ := strconv.Atoi(string(digits))
	return length
}
