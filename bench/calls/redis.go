package calls

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/meshd/meshd/bench/sheet"
	"github.com/meshd/meshd/internal/lab/redislab"
)

const (
	tcpTable  = "Tracked TCP"
	redisPort = 6379
)

const redisRule = `
- name: cache
  protocol: request-reply
  outbound: {to: "%s:%d"}
  limits: [{token_bucket: {rate: 1000000/s}}]
  bulkhead: {max_connections: 100}
  timeouts: {connect: 1s, response: 2s}
  breaker: {}
`

const redisHAProxy = `
    mode tcp
    timeout server 1m
    server redis %s:%d maxconn 100
`

func measureRedis(r *rig) error {
	get, err := r.startRedis()
	if err != nil {
		return err
	}
	if err := r.startHAProxy(fmt.Sprintf(redisHAProxy, plainHost, redisPort)); err != nil {
		return err
	}
	if err := r.guard(fmt.Sprintf(redisRule, guardedHost, redisPort)); err != nil {
		return err
	}
	routes := routesTo(redisPort, viaHAProxy)
	pools := r.newPools(routes, get)
	times, err := alternate(r, sheet.Pick(r.sheet, 400, 10), pools, func(p *pool) (time.Duration, error) { return p.latency(3) })
	if err != nil {
		return err
	}
	r.sheet.Table(tcpTable).Add(added("Latency added to a Redis GET", routes, times))
	return r.expect(pools[guarded].calls, "meshd_calls_total", "outcome=success")
}

// startRedis starts a server that holds one key, and returns the GET for it.
func (r *rig) startRedis() (exchange, error) {
	if err := sheet.Need("redis-server", "redis-server"); err != nil {
		return exchange{}, err
	}
	ctx, cancel := context.WithTimeout(r.ctx, patience)
	defer cancel()
	server, err := redislab.Start(ctx, r.Server, "", "--server_cpulist", strconv.Itoa(r.serverCPU))
	if err != nil {
		return exchange{}, err
	}
	r.atEnd(server.Close)

	value := strings.Repeat("v", 100)
	want := fmt.Appendf(nil, "$%d\r\n%s\r\n", len(value), value)
	got := make([]byte, len(want))
	return exchange{
		request: []byte("*2\r\n$3\r\nGET\r\n$3\r\nkey\r\n"),
		receive: func(s socket) (bool, error) {
			_, err := io.ReadFull(s, got)
			if err == nil && !bytes.Equal(got, want) {
				err = fmt.Errorf("the reply is %q", got)
			}
			return false, err
		},
	}, server.Admin.Set(ctx, "key", value, 0).Err()
}
