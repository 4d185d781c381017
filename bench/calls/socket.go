package calls

import (
	"errors"
	"fmt"
	"io"
	"net/netip"

	"golang.org/x/sys/unix"
)

// socket is a blocking IPv4 socket. Go's poller would add microseconds of its own to every wait.
type socket int

const noSocket socket = -1

// newSocket opens a socket in the calling thread's namespace. No call on it outlasts patience.
func newSocket(domain, kind, protocol int) (socket, error) {
	fd, err := unix.Socket(domain, kind|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return noSocket, fmt.Errorf("open a socket: %w", err)
	}
	timeout := unix.NsecToTimeval(int64(patience))
	return socket(fd).unless(errors.Join(
		unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &timeout),
		unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &timeout),
	))
}

// unless returns the socket, or closes it if there was an error.
func (s socket) unless(err error) (socket, error) {
	if err != nil {
		s.Close()
		return noSocket, err
	}
	return s, nil
}

func sockaddr(address netip.AddrPort) *unix.SockaddrInet4 {
	return &unix.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())}
}

func dial(kind int, to netip.AddrPort) (socket, error) {
	s, err := newSocket(unix.AF_INET, kind, 0)
	if err != nil {
		return noSocket, err
	}
	if kind == unix.SOCK_STREAM {
		err = unix.SetsockoptInt(int(s), unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	}
	return s.unless(errors.Join(err, s.connect(to)))
}

// bind opens a socket on a port of the server, for as long as the rig lasts.
func (r *rig) bind(kind int, port uint16) (s socket, err error) {
	err = r.Server.Do(func() (err error) {
		s, err = newSocket(unix.AF_INET, kind, 0)
		return err
	})
	if err != nil {
		return noSocket, err
	}
	r.own(s)
	return s, unix.Bind(int(s), &unix.SockaddrInet4{Port: int(port)})
}

// listen is bind for a socket that takes connections. Until they are accepted, it is a hung server.
func (r *rig) listen(port uint16) (socket, error) {
	s, err := r.bind(unix.SOCK_STREAM, port)
	if err != nil {
		return noSocket, err
	}
	return s, s.listen()
}

func (s socket) listen() error { return unix.Listen(int(s), unix.SOMAXCONN) }

// uninterrupted repeats a system call that a signal cut short, as signals do to any with a timeout.
func uninterrupted(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); !errors.Is(err, unix.EINTR) {
			return n, err
		}
	}
}

func (s socket) connect(to netip.AddrPort) error {
	_, err := uninterrupted(func() (int, error) { return 0, unix.Connect(int(s), sockaddr(to)) })
	return err
}

func (s socket) accept() (socket, error) {
	fd, err := uninterrupted(func() (int, error) {
		fd, _, err := unix.Accept4(int(s), unix.SOCK_CLOEXEC)
		return fd, err
	})
	return socket(fd), err
}

func (s socket) Read(p []byte) (int, error) {
	n, err := uninterrupted(func() (int, error) { return unix.Read(int(s), p) })
	if n == 0 {
		err = io.EOF
	}
	return max(n, 0), err
}

// send writes all of p.
func (s socket) send(p []byte) error {
	for len(p) > 0 {
		n, err := uninterrupted(func() (int, error) { return unix.Write(int(s), p) })
		if err != nil {
			return fmt.Errorf("send: %w", err)
		}
		p = p[n:]
	}
	return nil
}

// enlarge lets the socket keep what arrives while its reader is busy.
func (s socket) enlarge() error {
	return unix.SetsockoptInt(int(s), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 32<<20)
}

func (s socket) Close() error { return unix.Close(int(s)) }
