package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
)

// errRefused stands for an HTTP answer of meshd's.
var errRefused = errors.New("refused")

// stream carries messages over a connection, bare or as the bodies of HTTP.
type stream struct {
	net.Conn
	http    bool
	reader  *bufio.Reader
	readErr error
}

func newStream(conn net.Conn, asHTTP bool) *stream {
	s := &stream{Conn: conn, http: asHTTP}
	s.reader = bufio.NewReader(s)
	return s
}

// Read remembers the connection's failure, which tells HTTP that was cut short from HTTP that is wrong.
func (s *stream) Read(p []byte) (n int, err error) {
	n, s.readErr = s.Conn.Read(p)
	return n, s.readErr
}

// send cuts the data at a random byte, so that segments end anywhere.
func (s *stream) send(data []byte) error {
	cut := rand.N(len(data))
	if _, err := s.Write(data[:cut]); err != nil {
		return err
	}
	_, err := s.Write(data[cut:])
	return err
}

// body returns the message with its length, or with none so that it goes in chunks.
func body(m message) (content io.ReadCloser, length int64, encoding []string) {
	data := m.encode()
	if content = io.NopCloser(bytes.NewReader(data)); rand.N(2) == 0 {
		return content, -1, []string{"chunked"}
	}
	return content, int64(len(data)), nil
}

func (s *stream) writeRequests(requests []message) error {
	var data bytes.Buffer
	for _, m := range requests {
		if !s.http {
			data.Write(m.encode())
			continue
		}
		request := http.Request{Method: http.MethodPost, URL: &url.URL{Host: "soak", Path: "/echo"}}
		request.Body, request.ContentLength, request.TransferEncoding = body(m)
		if err := request.Write(&data); err != nil {
			return err
		}
	}
	return s.send(data.Bytes())
}

func (s *stream) writeReply(m message, status int) error {
	if !s.http {
		return s.send(m.encode())
	}
	var data bytes.Buffer
	response := http.Response{StatusCode: status, ProtoMajor: 1, ProtoMinor: 1}
	response.Body, response.ContentLength, response.TransferEncoding = body(m)
	if err := response.Write(&data); err != nil {
		return err
	}
	return s.send(data.Bytes())
}

func (s *stream) readRequest() (message, error) {
	if !s.http {
		return readMessage(s.reader)
	}
	request, err := http.ReadRequest(s.reader)
	if err != nil {
		return message{}, s.blame(err)
	}
	data, err := io.ReadAll(request.Body)
	if err != nil {
		return message{}, s.blame(err)
	}
	return decodeMessage(data)
}

func (s *stream) readReply() (message, error) {
	if !s.http {
		return readMessage(s.reader)
	}
	response, err := http.ReadResponse(s.reader, nil)
	if err != nil {
		return message{}, s.blame(err)
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return message{}, s.blame(err)
	case response.Header.Get("Meshd-Refused") == "":
		return decodeMessage(data)
	case response.StatusCode == http.StatusOK && string(data) != fallbackBody:
		return message{}, fmt.Errorf("%w fallback: %q", errCorrupt, data)
	}
	return message{}, errRefused
}

func (s *stream) blame(parsing error) error {
	if s.readErr != nil {
		return s.readErr
	}
	return fmt.Errorf("%w HTTP: %w", errCorrupt, parsing)
}

// reset closes the connection as a killed process with unread input does.
func (s *stream) reset() {
	if tcp, ok := s.Conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	s.Close()
}
