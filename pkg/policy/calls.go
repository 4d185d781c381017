package policy

import (
	"strings"
	"time"
)

const (
	maxSlots  = 262_144
	maxProbes = 1000
	maxCalls  = 1_000_000_000

	breakerConnectTimeout = 3 * time.Second

	leastFinalStatus, mostStatus = 200, 599
)

var (
	timeoutsKeys = []string{"connect", "response", "idle"}
	bulkheadKeys = []string{"max_connections", "max_requests", "per", "prefix"}
	breakerKeys  = []string{
		"failure_rate", "consecutive_failures", "failure_count", "slow_call", "slow_rate", "minimum_calls",
		"window", "open_for", "max_open_for", "success_threshold", "action", "failure_statuses",
	}

	parseWait  = duration(time.Millisecond, day)
	parseCalls = whole(1, maxCalls)
)

// readCallGuards reads the parts of a rule that follow calls: timeouts, bulkhead, breaker and fallback.
func (r *Rule) readCallGuards(v *value) {
	const (
		notForUDP    = "udp has no calls to guard; remove it, or use limits"
		outboundOnly = "applies only to outbound rules; remove it, or put it on the caller's host"
	)
	timeouts, bulkhead, breaker := v.get("timeouts"), v.get("bulkhead"), v.get("breaker")
	if !timeouts.forbid(r.is(UDP), notForUDP) && timeouts.section(timeoutsKeys) {
		connect, response := timeouts.get("connect"), timeouts.get("response")
		connect.forbid(r.Inbound != nil, outboundOnly)
		response.forbid(r.Inbound != nil, outboundOnly)
		r.Timeouts = Timeouts{
			Connect:  read(connect, parseWait, 0),
			Response: read(response, parseWait, 0),
			Idle:     read(timeouts.get("idle"), parseWait, 0),
		}
	}
	if !bulkhead.forbid(r.is(UDP), notForUDP) && bulkhead.section(bulkheadKeys) {
		r.readBulkhead(bulkhead)
	}
	if !breaker.forbid(r.is(UDP), notForUDP) && !breaker.forbid(r.Inbound != nil, outboundOnly) && breaker.section(breakerKeys) {
		r.readBreaker(breaker)
		if r.Timeouts.Connect == 0 {
			r.Timeouts.Connect = breakerConnectTimeout
		}
		if response := timeouts.get("response"); r.is(HTTP, RequestReply) && !response.given() && !response.failed {
			breaker.errorf("needs timeouts.response under %s, or a hung endpoint would never fail; add timeouts: {response: 2s}", r.Protocol)
		}
	}

	fallback := v.get("fallback")
	if fallback.forbid(r.notHTTP(), "is an HTTP answer; set protocol: http, or remove it") {
		return
	}
	served := r.Timeouts != Timeouts{} || r.Bulkhead != nil || r.Breaker != nil
	fallback.forbid(!served && !timeouts.failed && !bulkhead.failed && !breaker.failed,
		"would never be served, as limits answer 429; add a breaker, a bulkhead or timeouts, or remove it")
	if fallback.section(fallbackKeys) {
		r.Fallback = readFallback(fallback)
	}
}

func (r *Rule) readBulkhead(v *value) {
	connections, requests := v.get("max_connections"), v.get("max_requests")
	requests.forbid(r.is(TCP), "protocol tcp has no requests; use max_connections, or set protocol: http or request-reply")
	r.Bulkhead = &Bulkhead{
		MaxConnections: read(connections, whole(1, maxSlots), 0),
		MaxRequests:    read(requests, whole(1, maxSlots), 0),
		Key:            readKey(v),
	}
	if v.valid() && !connections.given() && !requests.given() {
		v.errorf("bounds nothing; add max_connections or max_requests")
	}
}

func (r *Rule) readBreaker(v *value) {
	b := &Breaker{
		MinimumCalls:     read(v.get("minimum_calls"), parseCalls, 20),
		Window:           read(v.get("window"), parseWait, 10*time.Second),
		SuccessThreshold: read(v.get("success_threshold"), whole(1, maxProbes), 1),
		Action:           choose(v.get("action"), actions, Reject),
	}
	b.readTriggers(v)

	openFor, maxOpenFor := v.get("open_for"), v.get("max_open_for")
	b.OpenFor = read(openFor, parseWait, 5*time.Second)
	b.MaxOpenFor = read(maxOpenFor, parseWait, b.OpenFor)
	if !openFor.failed && b.MaxOpenFor < b.OpenFor {
		maxOpenFor.errorf("is less than open_for; write %s or more, or lower open_for", formatDuration(b.OpenFor))
	}

	statuses := v.get("failure_statuses")
	statuses.forbid(r.notHTTP(), "are HTTP statuses; set protocol: http, or remove them")
	if statuses.kind == null {
		statuses.errorf("has no value; list statuses, or for none write []")
	}
	b.FailureStatuses = readList(statuses, parseStatuses)
	if r.is(HTTP) && !statuses.given() {
		b.FailureStatuses = []StatusRange{{500, mostStatus}}
	}
	r.Breaker = b
}

func (b *Breaker) readTriggers(v *value) {
	rate, streak, count := v.get("failure_rate"), v.get("consecutive_failures"), v.get("failure_count")
	if !rate.given() && !streak.given() && !count.given() {
		b.FailureRate, b.ConsecutiveFailures = 0.5, 5
	}
	b.FailureRate = read(rate, orOff(parseShare), b.FailureRate)
	b.ConsecutiveFailures = read(streak, orOff(parseCalls), b.ConsecutiveFailures)
	b.FailureCount = read(count, orOff(parseCalls), 0)

	slowCall, slowRate := v.get("slow_call"), v.get("slow_rate")
	b.SlowCall = read(slowCall, orOff(parseWait), 0)
	b.SlowRate = read(slowRate, parseShare, 0.5)
	slowRate.forbid(!slowCall.given() && !slowCall.failed, "needs to know what is slow; add slow_call: 1s, or remove it")

	if v.valid() && b.FailureRate == 0 && b.ConsecutiveFailures == 0 && b.FailureCount == 0 && b.SlowCall == 0 {
		v.errorf("would never open, as every trigger is off; set failure_rate, consecutive_failures, failure_count or slow_call")
	}
}

// parseStatuses reads 503, 500-599 or 5xx.
func parseStatuses(text string) (StatusRange, error) {
	if class, ok := strings.CutSuffix(strings.ToLower(text), "xx"); ok && len(class) == 1 {
		text = class + "00-" + class + "99"
	}
	first, last, err := parseRange(text, "status", leastFinalStatus, mostStatus)
	return StatusRange{first, last}, err
}
