package policy

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
)

// What the data plane's tables and arithmetic can hold.
const (
	longestRefill = 3650 * day
	longestWindow = 30 * day
	shortestCell  = time.Millisecond
	maxCapacity   = 1 << 50
	maxThreshold  = 1 << 38
	maxKeys       = 1 << 24
	maxKeyMemory  = 2 << 30

	minBuckets, defaultBuckets, maxBuckets = 2, 10, 60
)

var (
	limitKeys         = []string{"token_bucket", "leaky_bucket", "sliding_window", "unit", "per", "prefix", "only", "action", "mode", "scope", "max_keys"}
	tokenBucketKeys   = []string{"rate", "capacity", "queue"}
	leakyBucketKeys   = []string{"rate", "capacity"}
	slidingWindowKeys = []string{"window", "threshold", "buckets"}
	prefixKeys        = []string{"v4", "v6"}
	onlyKeys          = []string{"method", "path"}

	units   = []Unit{Packets, Bytes, Connections, Requests}
	pers    = []Per{PerTotal, PerSource, PerDestination, PerConnection}
	actions = []Action{Reject, Drop}
	scopes  = []Scope{ScopeHost, ScopeCluster}

	// unitsOf lists what each protocol can count, its default first.
	unitsOf = map[Protocol][]Unit{
		TCP:          {Connections, Packets, Bytes},
		UDP:          {Packets, Bytes},
		HTTP:         {Requests, Connections, Packets, Bytes},
		RequestReply: {Requests, Connections, Packets, Bytes},
	}
)

func (rr *ruleReader) readLimit(v *value, r *Rule) Limit {
	if !v.section(limitKeys) {
		return Limit{}
	}
	l := Limit{
		Unit: readUnit(v.get("unit"), r.Protocol),
		Key:  readKey(v),
		Mode: choose(v.get("mode"), modes, Enforce),
	}
	if r.Mode == Shadow {
		l.Mode = Shadow
	}
	action := Reject
	if l.Unit == Packets || l.Unit == Bytes {
		action = Drop
	}
	l.Action = choose(v.get("action"), actions, action)
	l.readOnly(v.get("only"), r)
	l.readAlgorithm(v)
	l.Scope = rr.readScope(v.get("scope"), &l)
	l.MaxKeys = rr.readMaxKeys(v.get("max_keys"), &l)
	return l
}

func readUnit(v *value, protocol Protocol) Unit {
	allowed, known := unitsOf[protocol]
	if !known {
		return choose(v, units, "")
	}
	unit := choose(v, units, allowed[0])
	if v.valid() && !slices.Contains(allowed, unit) {
		fix := "count " + join(allowed, "or")
		if protocol == TCP {
			fix += ", or set protocol: http or request-reply"
		}
		v.errorf("protocol %s has no %s; %s", protocol, unit, fix)
		return ""
	}
	return unit
}

// readKey reads per and prefix from a limit or a bulkhead.
func readKey(v *value) Key {
	key := Key{Per: choose(v.get("per"), pers, PerTotal), PrefixV4: 32, PrefixV6: 64}
	prefix := v.get("prefix")
	prefix.forbid(key.Per != PerSource && key.Per != "", "groups callers, so it needs per: source; add that, or remove prefix")
	if prefix.section(prefixKeys) {
		key.PrefixV4 = read(prefix.get("v4"), prefixLength(32), key.PrefixV4)
		key.PrefixV6 = read(prefix.get("v6"), prefixLength(128), key.PrefixV6)
	}
	return key
}

func prefixLength(most int) parser[int] {
	return func(text string) (int, error) { return whole(1, most)(strings.TrimPrefix(text, "/")) }
}

func (l *Limit) readOnly(v *value, r *Rule) {
	if !v.forbid(r.notHTTP(), "picks HTTP requests; set protocol: http, or remove it") {
		v.forbid(l.Unit != Requests && l.Unit != "", "picks requests, not "+string(l.Unit)+"; set unit: requests, or remove it")
	}
	if !v.section(onlyKeys) {
		return
	}
	l.Only = Only{Method: read(v.get("method"), parseMethod, ""), Path: read(v.get("path"), parsePathPrefix, "")}
	if v.valid() && l.Only == (Only{}) {
		v.errorf("is empty; give a method, a path or both")
	}
}

func parseMethod(text string) (string, error) {
	// A method is a token, as a header's name is.
	if !httpguts.ValidHeaderFieldName(text) || strings.ContainsAny(text, "*|") || len(text) > MaxMethodLength {
		return "", fmt.Errorf("is not a method; write one, such as POST, of at most %d letters", MaxMethodLength)
	}
	return strings.ToUpper(text), nil
}

func parsePathPrefix(text string) (string, error) {
	switch {
	case !strings.HasPrefix(text, "/"):
		return "", errors.New("does not begin with /; write it like /login")
	case len(text) > MaxPathLength:
		return "", fmt.Errorf("is %d bytes long; shorten it to %d", len(text), MaxPathLength)
	case strings.ContainsAny(text, "*{"):
		return "", errors.New("is matched as a prefix, not a pattern; end it before the wildcard")
	case strings.ContainsAny(text, "?#"):
		return "", errors.New("is more than a path; end it before the ? or #")
	case strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' || r == '%' || r == '\\' }):
		return "", errors.New("is not in plain form; end it before the first escape, space, backslash or non-ASCII letter")
	case strings.Contains(text, "//") || strings.Contains(text+"/", "/./") || strings.Contains(text+"/", "/../"):
		return "", errors.New("is not in plain form; write it without // and dot segments")
	}
	return strings.ToLower(text), nil
}

func (l *Limit) readAlgorithm(v *value) {
	token, leaky, window := v.get("token_bucket"), v.get("leaky_bucket"), v.get("sliding_window")
	var given []string
	for _, algorithm := range []*value{token, leaky, window} {
		if algorithm.given() {
			given = append(given, algorithm.name)
		}
	}
	switch {
	case len(given) > 1:
		v.errorf("has %s; give each an entry of its own in limits", join(given, "and"))
	case len(given) == 0 && !token.failed && !leaky.failed && !window.failed:
		v.errorf("has no algorithm; add token_bucket: {rate: 100/s}, leaky_bucket or sliding_window")
	}
	if token.section(tokenBucketKeys) {
		l.TokenBucket = readTokenBucket(token, l.Unit)
	}
	if leaky.section(leakyBucketKeys) {
		rate := read(leaky.need("rate", "100/s"), rateOf(l.Unit), Rate{})
		l.LeakyBucket = &LeakyBucket{rate, readQueue(leaky.need("capacity", "the queue's length"), l.Unit, 1, rate)}
	}
	if window.section(slidingWindowKeys) {
		l.SlidingWindow = readSlidingWindow(window, l.Unit)
	}
}

func readTokenBucket(v *value, unit Unit) *TokenBucket {
	rate := read(v.need("rate", "100/s"), rateOf(unit), Rate{})
	capacity := v.get("capacity")
	b := &TokenBucket{
		Rate:     rate,
		Capacity: read(capacity, amount(unit, 1, maxCapacity), max(rate.within(time.Second), 1)),
		Queue:    readQueue(v.get("queue"), unit, 0, rate),
	}
	if most := rate.within(longestRefill); rate.Count > 0 && b.Capacity > most {
		capacity.errorf("would take over 10 years to refill; raise the rate, or write at most %s", formatAmount(unit, float64(most)))
	}
	return b
}

// within returns how many whole units the rate yields in d. The zero Rate yields none.
func (r Rate) within(d time.Duration) uint64 {
	if r.Period == 0 {
		return 0
	}
	const roundingError = 1e-9
	return uint64(math.Min(r.PerSecond()*d.Seconds()*(1+1e-15)+roundingError, maxCapacity))
}

func readQueue(v *value, unit Unit, least uint64, rate Rate) uint64 {
	length := read(v, amount(unit, least, maxCapacity), 0)
	if most := rate.within(MaxQueueWait); rate.Count > 0 && length > most {
		fix := "write at most " + formatAmount(unit, float64(most))
		if most == 0 {
			fix = "use a token_bucket with no queue"
		}
		v.errorf("the last in this queue would wait %.4gs, and %s is the most; raise the rate, or %s",
			float64(length)/rate.PerSecond(), MaxQueueWait, fix)
	}
	return length
}

// formatAmount writes n of a unit as a config would.
func formatAmount(unit Unit, n float64) string {
	if unit == Bytes {
		return formatSize(n)
	}
	return formatNumber(n)
}

func readSlidingWindow(v *value, unit Unit) *SlidingWindow {
	window, buckets := v.need("window", "1min"), v.get("buckets")
	w := &SlidingWindow{
		Window:    read(window, duration(minBuckets*shortestCell, longestWindow), 0),
		Threshold: read(v.need("threshold", "100"), amount(unit, 1, maxThreshold), 0),
		Buckets:   read(buckets, whole(minBuckets, maxBuckets), defaultBuckets),
	}
	if window.valid() && !buckets.failed && w.Window < time.Duration(w.Buckets)*shortestCell {
		window.errorf("each of its %d buckets would be under %s; lengthen it, or set buckets: %d", w.Buckets, shortestCell, w.Window/shortestCell)
	}
	return w
}

func (rr *ruleReader) readScope(v *value, l *Limit) Scope {
	scope := choose(v, scopes, ScopeHost)
	if scope == ScopeCluster {
		v.forbid(!rr.hasCluster, "cluster needs a server; add cluster: {url: redis://host:6379/0} at the top, or set "+variableName("cluster.url"))
		v.forbid(l.LeakyBucket != nil || l.SlidingWindow != nil, "cluster shares only a token_bucket; use one, or remove scope")
		v.forbid(l.Key.Per != PerTotal && l.Key.Per != "", "cluster shares only a total; set per: total, or remove scope")
		v.forbid(l.TokenBucket != nil && l.TokenBucket.Queue > 0, "cluster cannot share a queue; remove queue, or scope")
	}
	return scope
}

func (rr *ruleReader) readMaxKeys(v *value, l *Limit) int {
	if v.forbid(l.Key.Per == PerTotal, "a total has only one key; remove max_keys, or set per") {
		return 0
	}
	keys := read(v, whole(1, maxKeys), 0)
	before := rr.keyMemory
	rr.keyMemory += int64(keys) * l.bytesPerKey()
	if before <= maxKeyMemory && rr.keyMemory > maxKeyMemory {
		v.errorf("brings the memory for all max_keys to %d MiB, and %d MiB is the most; lower it here or in an earlier limit",
			(rr.keyMemory-1)>>20+1, maxKeyMemory>>20)
	}
	return keys
}

// bytesPerKey is what the data plane spends on each key that the limit tracks.
func (l *Limit) bytesPerKey() int64 {
	if l.SlidingWindow != nil {
		return 20 + 10*int64(l.SlidingWindow.Buckets)
	}
	return 32
}
