package dataplane_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket/layers"
)

const (
	caller = iota
	endpoint

	connections                         = 5
	mostConnections, mostRequests       = 3, 2
	stepSize                            = 4
	request, response                   = "GET / HTTP/1.1\r\nHost: a\r\n\r\n", "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
	handshake                     uint8 = 0xff // stands for all three segments of one
)

// What a step chooses from. The usual choices are there more often.
var (
	someFlags = []uint8{
		ack, ack | psh, ack, ack, ack, ack, ack, handshake, handshake, handshake,
		fin | ack, fin | ack, rst, rst | ack, syn, syn | ack, urg | ack, 0, syn | fin, fin,
	}
	somePayloads = [2][]string{
		caller: {
			request, "", request, "", request[:9], request[9:], strings.Repeat(request, 3), "HEAD / HTTP/1.1\r\n\r\n",
			"POST / HTTP/1.1\r\nContent-Length: 30\r\n\r\n", "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n", "0\r\n\r\n",
			"CONNECT a:1 HTTP/1.1\r\n\r\n", "GET / HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: a\r\n\r\n", "\x16\x03\x01\x00",
		},
		endpoint: {
			response, "", response, "", response[:20], response[20:], strings.Repeat(response, 3), "HTTP/1.1 100 Continue\r\n\r\n",
			"HTTP/1.1 101 Switching Protocols\r\n\r\n", "HTTP/1.1 500 No\r\n\r\n", "HTTP/1.1 204 No Content\r\n\r\n", "\x00\x01",
		},
	}
	someSkews = []int32{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, -1, 9, -len32(request), 1 << 24, -1 << 31}
)

func len32(text string) int32 { return int32(len(text)) }

// conversation is one connection, as its two ends know it.
type conversation struct {
	lane
	opening packet
	next    [2]uint32 // by end

	opened     time.Time // when a handshake last gave meshd an entry for it
	halfClosed bool
	// excused is set once the bulkhead may have to count it past the bound, since it was never refused:
	// it is older than its entry, or talks on after a FIN that gave up its slot.
	excused bool
}

func (c *conversation) near() int {
	if c.hook == egress {
		return caller
	}
	return endpoint
}

// say sends one segment, and checks that whatever comes of it is well formed.
func (c *conversation) say(from int, flags uint8, payload string, seqSkew, ackSkew int32) verdict {
	l, p := c.lane, c.opening
	if from == endpoint {
		p = p.reply()
	}
	if l.hook = ingress; from == c.near() {
		l.hook = egress
	}
	p.flags, p.payload = flags, []byte(payload)
	p.seq, p.ack = c.next[from]+uint32(seqSkew), c.next[1-from]+uint32(ackSkew)
	v, frame := l.send(p)

	const leastLinger = time.Second // of a closed connection's entry
	unknown := time.Since(c.opened) >= leastLinger
	c.excused = c.excused || payload != "" && (c.halfClosed || unknown && from == c.near())
	c.halfClosed = c.halfClosed || flags&fin != 0 && from == caller && c.hook == egress

	switch headers := p.length() - len(payload) + ethernetSize; v {
	case passed:
		if len(frame) < headers || !bytes.HasPrefix(p.payload, frame[headers:]) {
			c.t.Fatalf("the segment %x passed as %x", p.frame(), frame)
		}
		if seqSkew == 0 {
			c.next[from] += uint32(len(frame)-headers) + uint32(frame[headers-tcpSize+13]&fin) + uint32(flags&syn>>1)
		}
	case redirected:
		tcp, ok := c.decode(frame).TransportLayer().(*layers.TCP)
		if !ok {
			c.t.Fatalf("the segment %x became %x", p.frame(), frame)
		}
		if tcp.SYN { // meshd stands in for the endpoint
			c.next = [2]uint32{tcp.Ack, tcp.Seq + 1}
		}
	}
	return v
}

// open makes a handshake with new sequence numbers, as far as it is let through.
func (c *conversation) open() {
	const stride = 0x4fffffff
	c.next[caller], c.next[endpoint] = c.next[caller]+stride, c.next[endpoint]-stride
	start := time.Now()
	v := c.say(caller, syn, "", 0, 0)
	if v == passed {
		c.say(endpoint, syn|ack, "", 0, 0)
	}
	c.say(caller, ack, "", 0, 0)
	if v == passed || c.hook == egress {
		c.opened, c.halfClosed = start, false
	}
}

// end gives the ports to a new connection that never comes about.
func (c *conversation) end() {
	c.next[caller] += 1 << 30
	if c.hook == egress {
		c.say(caller, syn, "", 0, 0)
		c.say(caller, rst, "", 0, 0)
	} else {
		c.say(endpoint, syn|ack, "", 0, 0)
	}
}

func pick[T any](choices []T, by byte) T { return choices[int(by)%len(choices)] }

// playSegments reads a script, each of whose steps is a segment from one end of one connection.
func playSegments(l lane, script []byte) {
	var all [connections]conversation
	for i := range all {
		dialled++
		all[i] = conversation{lane: l, opening: l.from(dialled)}
	}
	for step := range slices.Chunk(script[:len(script)/stepSize*stepSize], stepSize) {
		c, from, flags := &all[step[0]/2%connections], int(step[0]%2), pick(someFlags, step[1])
		if flags == handshake {
			c.open()
		} else {
			c.say(from, flags, pick(somePayloads[from], step[2]), pick(someSkews, step[3]), pick(someSkews, step[3]>>4))
		}
		most := uint64(mostConnections)
		for i := range all {
			if all[i].excused {
				most = min(most+1, connections)
			}
		}
		if s := l.stats(); s.ConnectionSlots > most || s.RequestSlots > mostRequests {
			l.t.Fatalf("%v: after step %v, %d connections and %d requests hold slots", l.path, step, int64(s.ConnectionSlots), int64(s.RequestSlots))
		}
	}
	for i := range all {
		all[i].end()
	}
	s := l.stats()
	expect(l.t, fmt.Sprintf("%v: slots of connections and requests in the end", l.path), [2]uint64{s.ConnectionSlots, s.RequestSlots}, [2]uint64{})
}

// FuzzSegments throws segments at an http rule with a bulkhead. The first byte picks the rule.
func FuzzSegments(f *testing.F) {
	const mostSteps = 200
	r := newRig(f)
	var lanes []lane
	var rules []string
	for _, keys := range []string{"}", ", per: destination}, limits: [{token_bucket: {rate: 1/s, capacity: 6}}]"} {
		made := r.newLanes("http", tcPaths...)
		lanes = append(lanes, made...)
		rules = append(rules, rulesOf(made, fmt.Sprintf("bulkhead: {max_connections: %d, max_requests: %d%s", mostConnections, mostRequests, keys))...)
	}
	r.apply(rules...)

	random := rand.NewChaCha8([32]byte{})
	for i := range scaled(64, len(lanes)) {
		script := []byte{byte(i)}
		for c := range byte(connections) {
			script = append(script, 2*c, byte(slices.Index(someFlags, handshake)), 0, 0)
		}
		noise := make([]byte, 60*stepSize)
		_, _ = random.Read(noise)
		f.Add(append(script, noise...))
	}
	var now time.Duration
	f.Fuzz(func(t *testing.T, script []byte) {
		script = append(script, 0)
		l := pick(lanes, script[0])
		l.t, now = t, now+time.Minute
		l.at(now)
		playSegments(l, script[1:min(len(script), mostSteps*stepSize)])
	})
}
