package control

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"syscall"
	"time"

	"github.com/meshd/meshd/internal/cluster"
)

const (
	// patience is how long a daemon may stay silent before it is taken for frozen.
	patience = 5 * time.Second
	// workPatience replaces it while the daemon does something that may wait for the verifier or for DNS.
	workPatience = 2 * time.Minute
)

// Client sends commands to the daemon behind one socket. Its errors are sentences for the user;
// those that the daemon gave are of type *Error.
type Client struct {
	path                   string
	patience, workPatience time.Duration
}

// NewClient returns a Client for the socket at path. It does not connect yet.
func NewClient(path string) *Client {
	return &Client{path: path, patience: patience, workPatience: workPatience}
}

// Status asks what the daemon is doing.
func (c *Client) Status(ctx context.Context) (Status, error) {
	return call[Status](ctx, c, request{method: http.MethodGet, path: pathStatus})
}

// Fleet asks about every host that shares the daemon's limits.
func (c *Client) Fleet(ctx context.Context) (cluster.Fleet, error) {
	return call[cluster.Fleet](ctx, c, request{method: http.MethodGet, path: pathFleet})
}

// Reload makes the daemon read its config again, and returns how many rules are then in force.
func (c *Client) Reload(ctx context.Context) (int, error) {
	reply, err := call[reloadReply](ctx, c, request{method: http.MethodPost, path: pathReload})
	return reply.Rules, err
}

// ForceBreaker sets the breaker of one endpoint of a rule or, given the zero endpoint, of all.
func (c *Client) ForceBreaker(ctx context.Context, rule string, endpoint netip.AddrPort, to Force) error {
	body, err := json.Marshal(breakerRequest{Rule: rule, Endpoint: endpoint, To: to})
	if err != nil {
		return fmt.Errorf("encode the request: %w", err)
	}
	_, err = call[struct{}](ctx, c, request{method: http.MethodPost, path: pathBreaker, body: body})
	return err
}

// Events calls each with every event from now on. It returns nil when ctx ends, and an error when
// each does or the daemon goes away.
func (c *Client) Events(ctx context.Context, each func(Event) error) error {
	err := c.follow(ctx, each)
	if ctx.Err() != nil {
		return nil //nolint:nilerr // being told to stop is how a stream ends well
	}
	return err
}

func (c *Client) follow(ctx context.Context, each func(Event) error) error {
	body, err := c.send(ctx, request{method: http.MethodGet, path: pathEvents}, c.patience)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	for lines := bufio.NewReader(body); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return c.explain(err, c.patience)
		}
		if len(line) == 1 {
			continue
		}
		var event Event
		if err := json.Unmarshal(line, &event); err != nil {
			return c.explain(err, c.patience)
		}
		if err := each(event); err != nil {
			return err
		}
	}
}

type request struct {
	method, path string
	body         []byte
}

// call first makes sure that the daemon is awake. That tells a frozen daemon from a busy one, and
// keeps an order from lying in a frozen daemon's socket, to be obeyed long after it was given up.
func call[T any](ctx context.Context, c *Client, r request) (T, error) {
	var reply T
	pong, err := c.send(ctx, request{method: http.MethodGet, path: pathPing}, c.patience)
	if err != nil {
		return reply, err
	}
	_ = pong.Close()

	body, err := c.send(ctx, r, c.workPatience)
	if err != nil {
		return reply, err
	}
	defer func() { _ = body.Close() }()
	if err := json.NewDecoder(body).Decode(&reply); err != nil {
		return reply, c.explain(err, c.workPatience)
	}
	return reply, nil
}

// send returns the body of a successful answer. No read from the daemon waits longer than patience.
func (c *Client) send(ctx context.Context, r request, patience time.Duration) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, r.method, "http://meshd"+r.path, bytes.NewReader(r.body))
	if err != nil {
		return nil, fmt.Errorf("make the request: %w", err)
	}
	client := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return c.dial(ctx, patience) },
	}}
	response, err := client.Do(req)
	if err != nil {
		return nil, c.explain(err, patience)
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer func() { _ = response.Body.Close() }()
	failure := new(Error)
	if json.NewDecoder(response.Body).Decode(failure) != nil || failure.Message == "" {
		return nil, fmt.Errorf("the daemon at %s answered %q; is it the same version of meshd?", c.path, response.Status)
	}
	return nil, failure
}

func (c *Client) dial(ctx context.Context, patience time.Duration) (net.Conn, error) {
	path, err := socketPath(c.path)
	if err != nil {
		return nil, err
	}
	conn, err := (&net.Dialer{Timeout: patience}).DialContext(ctx, "unix", path)
	if err != nil {
		return nil, err
	}
	return impatientConn{Conn: conn, patience: patience}, nil
}

type impatientConn struct {
	net.Conn
	patience time.Duration
}

func (c impatientConn) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(c.patience)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

// explain turns a transport error into what it means and what to do about it.
func (c *Client) explain(err error, waited time.Duration) error {
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("no daemon is listening on %s; start it, or point to it with -c or --control-socket", c.path)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("only root may use the control socket %s; try sudo", c.path)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("the daemon at %s did not answer within %s; it may be frozen", c.path, waited)
	case errors.Is(err, syscall.EAGAIN):
		return fmt.Errorf("the daemon at %s does not answer and its backlog is full; it may be frozen", c.path)
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
		return fmt.Errorf("the daemon at %s has stopped", c.path)
	}
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		err = wrapper.Err
	}
	return fmt.Errorf("cannot talk to the daemon at %s: %w", c.path, err)
}
