package cluster

import (
	"context"
	_ "embed" // for the script
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/redis/go-redis/v9/maintnotifications"
)

//go:embed exchange.lua
var exchangeSource string

var exchangeScript = redis.NewScript(exchangeSource)

// The parser's own errors quote the URL, and with it the password.
var errBadURL = errors.New("cluster.url is not valid; write redis://[user:password@]host[:port][/db], " +
	"or rediss:// for TLS, and percent-encode any punctuation in the password")

// silenceClient stops go-redis from writing to stderr at every failed dial, in words that may
// quote the server. A Member logs each change of state instead.
var silenceClient = sync.OnceFunc(logging.Disable)

// server is one fleet's place on a Redis or Valkey server.
type server struct {
	client                   *redis.Client
	script                   *redis.Script
	totals, hosts, deadlines string // keys
}

func newServer(rawURL, fleet string) (*server, error) {
	options, err := redis.ParseURL(rawURL)
	if err != nil {
		return nil, errBadURL
	}
	// The next exchange is the retry, and its context the deadline.
	options.MaxRetries = -1
	options.DialerRetries = 1
	options.DialTimeout = reconnectTimeout
	options.ContextTimeoutEnabled = true
	// RESP2 without CLIENT SETINFO makes a new connection cost one round trip.
	options.Protocol = 2
	options.DisableIdentity = true
	// Left on, these have NewClient look the server's name up, which would hold up a start or a reload.
	options.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	options.PoolSize = 2 // an exchange and a query

	silenceClient()
	prefix := "meshd:v1:{" + fleet + "}:"
	return &server{
		client:    redis.NewClient(options),
		script:    exchangeScript,
		totals:    prefix + "totals",
		hosts:     prefix + "hosts",
		deadlines: prefix + "deadlines",
	}, nil
}

func (s *server) address() string { return s.client.Options().Addr }

// exchange runs the script once.
func (s *server) exchange(ctx context.Context, r request) (answer, error) {
	encoded, err := json.Marshal(r)
	if err != nil {
		return answer{}, fmt.Errorf("encode the request: %w", err)
	}
	text, err := s.script.Run(ctx, s.client, []string{s.totals, s.hosts, s.deadlines}, encoded).Text()
	if err != nil {
		return answer{}, s.explain(err)
	}
	if r.Leave {
		return answer{}, nil
	}
	var a answer
	if json.Unmarshal([]byte(text), &a) != nil {
		return answer{}, errBadAnswer
	}
	return a, a.check(r.Asks)
}

// explain turns a client's error into one that is safe to show, and that reads the same for as
// long as its cause lasts. It wraps nothing, so that no caller can reach the original text.
func (s *server) explain(err error) error {
	var network net.Error
	if errors.As(err, &network) && network.Timeout() {
		return errors.New("the server did not answer in time")
	}
	var operation *net.OpError
	if errors.As(err, &operation) {
		err = operation.Err // without the local port
	}
	// A server that does not know a command quotes its arguments, which for AUTH are the password.
	text, _, _ := strings.Cut(err.Error(), ", with args")
	if password := s.client.Options().Password; password != "" {
		text = strings.ReplaceAll(text, password, "xxxxx")
	}
	return errors.New(printable(text))
}
