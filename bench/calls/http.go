package calls

import (
	"cmp"
	"fmt"
	"net/http"
	"time"

	"github.com/meshd/meshd/bench/sheet"
)

const (
	httpTable    = "HTTP: added to a request by a limit, timeouts and a breaker"
	refusalTable = "HTTP: a refused request in all, with the new connection that it may need"
	limitedPath  = "/limited"
)

// The same policy three times: a limit for each source that is never reached, one on a path that is
// spent by its first request, timeouts, and taking out a server that answers 5xx.
const (
	httpRule = `
- name: web
  protocol: http
  outbound: {to: "%s:%d"}
  limits:
    - {per: source, token_bucket: {rate: 1000000/s}}
    - {only: {path: %s}, token_bucket: {rate: 1/min}}
  timeouts: {connect: 1s, response: 2s}
  breaker: {}
`
	httpNginx = `
limit_req_zone $binary_remote_addr zone=sources:1m rate=1000000r/s;
limit_req_zone $server_port zone=path:1m rate=1r/m;
limit_req_status 429;
proxy_connect_timeout 1s;
proxy_read_timeout 2s;
proxy_next_upstream error timeout http_500 http_502 http_503 http_504;
server {
    listen %s;
    location / {
        limit_req zone=sources burst=1000000 nodelay;
        proxy_pass http://server;
    }
    location %s {
        limit_req zone=sources burst=1000000 nodelay;
        limit_req zone=path;
        proxy_pass http://server;
    }
}
`
	httpHAProxy = `
    mode http
    http-reuse always
    stick-table type ip size 1k store http_req_rate(1s)
    http-request track-sc0 src
    http-request track-sc1 dst_port table path if { path_beg %s }
    http-request deny deny_status 429 if { sc_http_req_rate(0) gt 1000000 } || { sc_http_req_rate(1) gt 1 }
    server web %s check inter 1h observe layer7 error-limit 5 on-error mark-down
backend path
    stick-table type integer size 1k store http_req_rate(1m)
`
)

// website is a web server and the routes to it.
type website struct {
	*rig
	pid    int
	routes []route
}

func (r *rig) startWebsite() (website, error) {
	pid, err := r.startWebServer()
	if err == nil {
		err = r.startNginxProxy(fmt.Sprintf(httpNginx, viaNginx.address, limitedPath))
	}
	if err == nil {
		err = r.startHAProxy(fmt.Sprintf(httpHAProxy, limitedPath, webServer))
	}
	if err == nil {
		err = r.guard(fmt.Sprintf(httpRule, guardedHost, webPort, limitedPath))
	}
	return website{r, pid, routesTo(webPort, viaNginx, viaHAProxy)}, err
}

// sample returns the latency of a call, with the server on a CPU of its own, and then its CPU time.
//
// For that, client, proxy and server share one CPU, which never idles, so the time that passes is the
// CPU time of them all. Their own clocks can leave out softirqs, where some of meshd's hooks run.
func (w website) sample(pools []*pool, rounds, turns int) (latency, cpu [][]time.Duration, err error) {
	latency, err = alternate(w.rig, rounds, pools, func(p *pool) (time.Duration, error) { return p.latency(turns) })
	if err := cmp.Or(err, pin(w.pid, w.clientCPU)); err != nil {
		return nil, nil, err
	}
	cpu, err = alternate(w.rig, rounds, pools, func(p *pool) (time.Duration, error) { return p.load(turns) })
	return latency, cpu, err
}

// expectRequests fails unless the server had just these requests, on connections that were kept.
func (w website) expectRequests(want int) error {
	connections, requests, err := w.webTotals()
	if err == nil && (requests != want || connections > 2*poolSize*len(w.routes)) {
		err = fmt.Errorf("the server had %d requests on %d connections, want %d on those of the pools", requests, connections, want)
	}
	return err
}

// workload is a kind of request that is admitted.
type workload struct {
	name, method, path string
	headSize           int
	body               []byte
	reply              []byte
	rounds, turns      int
}

var (
	smallHeaders = workload{"100 B of headers", http.MethodGet, "/", 100, nil, greeting, 300, 3}
	largeHeaders = workload{"2 KB of headers", http.MethodGet, "/", 2000, nil, greeting, 300, 3}
	download     = workload{"1 MB response", http.MethodGet, "/download", 100, nil, megabyte, 80, 1}
	upload       = workload{"1 MB request", http.MethodPut, "/upload", 100, megabyte, greeting, 80, 1}
)

func (l workload) measure(r *rig) error {
	w, err := r.startWebsite()
	if err != nil {
		return err
	}
	pools := r.newPools(w.routes, exchange{request(l.method, l.path, l.headSize, l.body), expectResponse(http.StatusOK, l.reply)})
	var latency, cpu [][]time.Duration
	start := time.Now()
	agent, err := r.agentTime(func() (err error) {
		latency, cpu, err = w.sample(pools, sheet.Pick(r.sheet, l.rounds, l.rounds/25), l.turns)
		return err
	})
	if err != nil {
		return err
	}
	cost := added("CPU, "+l.name, w.routes, cpu)
	cost.Note += fmt.Sprintf("; the agent uses %.1f%% of a CPU besides", 100*agent.Seconds()/time.Since(start).Seconds())
	r.sheet.Table(httpTable).Add(cost)
	r.sheet.Table(httpTable).Add(added("Latency, "+l.name, w.routes, latency))
	calls := pools[guarded].calls
	return cmp.Or(w.expectRequests(calls*len(pools)), r.expect(calls, "meshd_calls_total", "outcome=success"))
}

func measureHTTPRefusal(r *rig) error {
	w, err := r.startWebsite()
	if err != nil {
		return err
	}
	routes, limited := w.routes[guarded:], request(http.MethodGet, limitedPath, 100, nil)
	for _, via := range routes {
		if _, err := r.newPool(via.address, exchange{limited, expectResponse(http.StatusOK, greeting)}, 1).latency(1); err != nil {
			return err
		}
	}
	pools := r.newPools(routes, exchange{limited, expectResponse(http.StatusTooManyRequests, nil)})
	latency, cpu, err := w.sample(pools, sheet.Pick(r.sheet, 150, 4), 3)
	if err != nil {
		return err
	}
	cost := beside("CPU of both hosts", routes, cpu)
	cost.Note = "connections a refusal:"
	for i, p := range pools {
		cost.Note += fmt.Sprintf(" %s %.1f", routes[i].name, float64(p.dials)/float64(p.calls))
	}
	r.sheet.Table(refusalTable).Add(cost)
	r.sheet.Table(refusalTable).Add(beside("Latency", routes, latency))

	_, requests, err := r.webTotals()
	if err == nil && requests != len(routes) {
		err = fmt.Errorf("the server had %d requests, want the first by each route", requests)
	}
	return cmp.Or(err, r.expect(pools[0].calls, "meshd_refused_total", "reason=token_bucket"))
}
