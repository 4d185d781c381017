package tests

import (
	"net/netip"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/meshd/meshd/internal/lab"
)

// nameServer gives the same addresses for every name, or fails while it has none.
type nameServer struct {
	addresses atomic.Pointer[[]string]
	failures  atomic.Int32
}

func (s *stage) serveNames(addresses ...string) *nameServer {
	s.t.Helper()
	conn, err := s.callerHost.ListenPacket("udp", "127.0.0.1:53")
	s.check(err)
	s.t.Cleanup(func() { conn.Close() })
	server := &nameServer{}
	server.set(addresses...)
	go func() {
		buffer := make([]byte, 1500)
		for {
			n, from, err := conn.ReadFrom(buffer)
			if err != nil {
				return
			}
			if reply, err := server.reply(buffer[:n]); err == nil {
				_, _ = conn.WriteTo(reply, from)
			}
		}
	}()
	return server
}

func (n *nameServer) set(addresses ...string) { n.addresses.Store(&addresses) }

func (n *nameServer) reply(query []byte) ([]byte, error) {
	var message dnsmessage.Message
	if err := message.Unpack(query); err != nil {
		return nil, err
	}
	message.Response, message.RecursionAvailable = true, true
	addresses := *n.addresses.Load()
	if len(addresses) == 0 {
		message.RCode = dnsmessage.RCodeServerFailure
		n.failures.Add(1)
	}
	question := message.Questions[0]
	for _, text := range addresses {
		record := dnsmessage.Resource{Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class, TTL: 1}}
		switch address := netip.MustParseAddr(text); {
		case address.Is4() && question.Type == dnsmessage.TypeA:
			record.Body = &dnsmessage.AResource{A: address.As4()}
		case address.Is6() && question.Type == dnsmessage.TypeAAAA:
			record.Body = &dnsmessage.AAAAResource{AAAA: address.As16()}
		default:
			continue
		}
		message.Answers = append(message.Answers, record)
	}
	return message.Pack()
}

func TestB9LocalhostMeansBothFamilies(t *testing.T) {
	t.Parallel()
	s := newStage(t, loopback)
	s.serveNames("127.0.0.1", "::1")
	s.start(outbound, "rules:\n"+s.at("localhost", s.port).ruleText(outbound, allowance(2)))
	both := []*stage{s, s.at("::1", s.port)}
	for _, endpoint := range both {
		endpoint.useConnections(1)
	}
	for _, endpoint := range both {
		endpoint.expectDialRefused()
	}
	s.expectCounts(2, 2)
}

func TestARuleFollowsItsNameAndOutlastsFailedLookups(t *testing.T) {
	t.Parallel()
	s := newStage(t, ipv4)
	names := s.serveNames(lab.ServerIPv4)
	s.start(outbound, "rules:\n"+s.at("db.test", s.port).ruleText(outbound, allowance(1)))
	moved := s.at(lab.ServerIPv6, s.port)
	s.useConnections(1)
	s.expectDialRefused()
	moved.useConnections(2)

	names.set(lab.ServerIPv6)
	s.eventually("the rule to follow the name", func() bool {
		caller, err := moved.tryDial(quiet)
		if err == nil {
			caller.abort()
		}
		return s.metric(refusedMetric) > 1
	})
	s.dial()

	names.set()
	s.eventually("a look-up to fail", func() bool { return names.failures.Load() > 0 })
	time.Sleep(quiet)
	moved.expectDialRefused()
	s.dial()
}

func TestAnAgentThatTakesOverKeepsANamesAddressWhileLookupsFail(t *testing.T) {
	t.Parallel()
	s := newStage(t, ipv4)
	names := s.serveNames(lab.ServerIPv4)
	s.start(outbound, "rules:\n"+s.at("db.test", s.port).ruleText(outbound, allowance(1)))
	s.useConnections(1)
	names.set()
	s.check(s.daemon.Stop(syscall.SIGUSR2))
	s.check(s.daemon.Start(t.Context()))
	s.expectDialRefused()
}
