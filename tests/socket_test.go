package tests

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/lab/labtest"
)

// peer is one end of a connection that a test drives by hand. Its methods end the test on a surprise.
type peer struct {
	*net.TCPConn
	t      *testing.T
	reader *bufio.Reader
}

func (s *stage) newPeer(conn net.Conn) *peer {
	s.t.Cleanup(func() { conn.Close() })
	return &peer{TCPConn: conn.(*net.TCPConn), t: s.t, reader: bufio.NewReader(conn)}
}

func (s *stage) listen() *net.TCPListener {
	s.t.Helper()
	listener, err := s.Server.Listen("tcp", s.address())
	s.check(err)
	s.t.Cleanup(func() { listener.Close() })
	return listener.(*net.TCPListener)
}

func serveEcho(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			_, _ = io.Copy(conn, struct{ io.Reader }{conn})
		}()
	}
}

func (s *stage) tryDial(patience time.Duration) (*peer, error) {
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	conn, err := s.Client.Dial(ctx, "tcp", s.address())
	if err != nil {
		return nil, err
	}
	return s.newPeer(conn), nil
}

func (s *stage) dial() *peer {
	s.t.Helper()
	caller, err := s.tryDial(labtest.Patience)
	s.check(err)
	return caller
}

func (s *stage) expectDialRefused() {
	s.t.Helper()
	if _, err := s.tryDial(labtest.Patience); !errors.Is(err, syscall.ECONNREFUSED) {
		s.t.Fatalf("connect: got %v, want it refused", err)
	}
}

func (s *stage) expectDialIgnored() {
	s.t.Helper()
	var failure net.Error
	if _, err := s.tryDial(quiet); !errors.As(err, &failure) || !failure.Timeout() {
		s.t.Fatalf("connect: got %v, want silence", err)
	}
}

// connect returns both ends of a new connection.
func (s *stage) connect(listener *net.TCPListener) (caller, callee *peer) {
	s.t.Helper()
	caller = s.dial()
	return caller, s.accept(listener, caller)
}

// accept returns the other end of the caller's connection.
func (s *stage) accept(listener *net.TCPListener, caller *peer) *peer {
	s.t.Helper()
	s.check(listener.SetDeadline(time.Now().Add(labtest.Patience)))
	for {
		conn, err := listener.Accept()
		s.check(err)
		if callee := s.newPeer(conn); portOf(callee.RemoteAddr()) == portOf(caller.LocalAddr()) {
			return callee
		}
	}
}

func portOf(address net.Addr) uint16 { return netip.MustParseAddrPort(address.String()).Port() }

func (s *stage) expectNoConnection(listener *net.TCPListener) {
	s.t.Helper()
	s.check(listener.SetDeadline(time.Now().Add(quiet)))
	if conn, err := listener.Accept(); err == nil {
		conn.Close()
		s.t.Fatalf("a connection from %s reached the endpoint", conn.RemoteAddr())
	}
}

// within returns the reader, which gives up after the patience.
func (p *peer) within(patience time.Duration) *bufio.Reader {
	_ = p.SetReadDeadline(time.Now().Add(patience))
	return p.reader
}

func (p *peer) trySend(data string) error {
	_ = p.SetWriteDeadline(time.Now().Add(labtest.Patience))
	_, err := io.WriteString(p, data)
	return err
}

func (p *peer) send(data string) {
	p.t.Helper()
	labtest.Check(p.t, p.trySend(data))
}

func (p *peer) expect(want string) {
	p.t.Helper()
	got := make([]byte, len(want))
	if n, err := io.ReadFull(p.within(labtest.Patience), got); err != nil || string(got) != want {
		p.t.Fatalf("read %d bytes, %.200q (%v); want %d bytes, %.200q", n, got[:n], err, len(want), want)
	}
}

// deliver sends data of any size and checks that it arrives unchanged.
func (p *peer) deliver(to *peer, data string) {
	p.t.Helper()
	sent := make(chan error, 1)
	go func() { sent <- p.trySend(data) }()
	to.expect(data)
	labtest.Check(p.t, <-sent)
}

// echoes reports whether an echo server answers.
func (p *peer) echoes() bool {
	if p.trySend("?") != nil {
		return false
	}
	_, err := p.within(labtest.Patience).ReadByte()
	return err == nil
}

// leftovers returns what arrives before the connection ends or falls quiet.
func (p *peer) leftovers() string {
	data, _ := io.ReadAll(p.within(quiet))
	return string(data)
}

func (p *peer) expectNothing() {
	p.t.Helper()
	if data := p.leftovers(); data != "" {
		p.t.Fatalf("read %.200q, want nothing", data)
	}
}

func (p *peer) expectReset() {
	p.t.Helper()
	if data, err := io.ReadAll(p.within(labtest.Patience)); len(data) > 0 || !errors.Is(err, syscall.ECONNRESET) {
		p.t.Fatalf("read %.200q (%v), want a reset", data, err)
	}
}

// expectEnd accepts a reset or an orderly close, but no more data.
func (p *peer) expectEnd() {
	p.t.Helper()
	if data, err := io.ReadAll(p.within(labtest.Patience)); len(data) > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		p.t.Fatalf("read %.200q (%v), want the connection's end", data, err)
	}
}

// abort closes the connection with a reset.
func (p *peer) abort() {
	p.t.Helper()
	labtest.Check(p.t, errors.Join(p.SetLinger(0), p.Close()))
}

// control runs f on a socket's descriptor.
func control(t *testing.T, socket syscall.Conn, f func(fd int) error) {
	t.Helper()
	raw, err := socket.SyscallConn()
	labtest.Check(t, err)
	labtest.Check(t, raw.Control(func(fd uintptr) { err = f(int(fd)) }))
	labtest.Check(t, err)
}

const (
	get         = "GET / HTTP/1.1\r\nHost: h\r\n\r\n"
	success     = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
	serverError = "HTTP/1.1 500 Internal Server Error\r\nContent-Length: 0\r\n\r\n"
)

func request(method, target string) string {
	return method + " " + target + " HTTP/1.1\r\nHost: h\r\n\r\n"
}

// exchange makes one call, which must pass unchanged both ways.
func exchange(caller, callee *peer, request, response string) {
	caller.t.Helper()
	caller.deliver(callee, request)
	callee.deliver(caller, response)
}

// answer is an HTTP response with its body read.
type answer struct {
	status int
	header http.Header
	body   string
	closes bool
}

func (p *peer) tryAnswer() (answer, error) {
	response, err := http.ReadResponse(p.within(labtest.Patience), nil)
	if err != nil {
		return answer{}, err
	}
	defer response.Body.Close()
	var body strings.Builder
	_, err = io.Copy(&body, response.Body)
	return answer{response.StatusCode, response.Header, body.String(), response.Close}, err
}

// expectRefusal reads an answer of meshd's own, and the end of the connection after it.
func (p *peer) expectRefusal(status int, reason string) answer {
	p.t.Helper()
	got, err := p.tryAnswer()
	if err != nil || got.status != status || got.header.Get("Meshd-Refused") != reason || !got.closes {
		p.t.Fatalf("got %+v (%v), want a closing %d for reason %s", got, err, status, reason)
	}
	p.expectEnd()
	return got
}

// expectLimited sends a request that a token bucket must refuse, unseen by the endpoint.
func expectLimited(caller, callee *peer, request string) {
	caller.t.Helper()
	caller.send(request)
	caller.expectRefusal(http.StatusTooManyRequests, "token_bucket")
	callee.expectNothing()
}

// useConnections listens, and makes n connections, each of which must carry data both ways.
func (s *stage) useConnections(n int) *net.TCPListener {
	s.t.Helper()
	listener := s.listen()
	for range n {
		caller, callee := s.connect(listener)
		exchange(caller, callee, get, success)
	}
	return listener
}
