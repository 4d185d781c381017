package main

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"time"
)

var (
	errCorrupt = errors.New("corrupt")

	epoch = time.Now()
)

// now is the one clock of callers and endpoints.
func now() time.Duration { return time.Since(epoch) }

// header opens every message. Since it says when its call began, an endpoint knows between which two
// moments meshd admitted it, however long the network took.
type header struct {
	Dialled, Sent    time.Duration // Dialled is set in a connection's first request only
	Arrived, Replied time.Duration // set in a reply
	Length, Checksum uint32        // of the payload
}

// message is a request, or a reply that carries the same payload back.
type message struct {
	header
	payload []byte
}

func newMessage(size int) message {
	m := message{header{Sent: now(), Length: uint32(size)}, make([]byte, size)}
	_, _ = rand.Read(m.payload)
	m.Checksum = crc32.ChecksumIEEE(m.payload)
	return m
}

// encode gives the header a checksum of its own, so that a damaged length is never waited for.
func (m message) encode() []byte {
	data, _ := binary.Append(nil, binary.BigEndian, m.header) // which fails only for a type of no fixed size
	return append(binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)), m.payload...)
}

// readMessage returns errCorrupt for wrong bytes, and the reader's error for too few.
func readMessage(r io.Reader) (m message, err error) {
	size := binary.Size(m.header)
	data := make([]byte, size+crc32.Size)
	if _, err := io.ReadFull(r, data); err != nil {
		return m, err
	}
	if binary.BigEndian.Uint32(data[size:]) != crc32.ChecksumIEEE(data[:size]) {
		return m, fmt.Errorf("%w header: %q", errCorrupt, data)
	}
	if _, err := binary.Decode(data, binary.BigEndian, &m.header); err != nil {
		return m, err
	}
	m.payload = make([]byte, m.Length)
	if _, err := io.ReadFull(r, m.payload); err != nil {
		return m, err
	}
	if m.Checksum != crc32.ChecksumIEEE(m.payload) {
		return m, fmt.Errorf("%w payload of %d bytes", errCorrupt, m.Length)
	}
	return m, nil
}

// decodeMessage reads a datagram or a body, which must be exactly one message.
func decodeMessage(data []byte) (message, error) {
	r := bytes.NewReader(data)
	m, err := readMessage(r)
	if !errors.Is(err, errCorrupt) && (err != nil || r.Len() > 0) {
		err = fmt.Errorf("%w length: %d bytes for a payload of %d", errCorrupt, len(data), m.Length)
	}
	return m, err
}
