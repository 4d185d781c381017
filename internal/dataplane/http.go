package dataplane

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/meshd/meshd/gen"
	"github.com/meshd/meshd/pkg/policy"
)

// answerStatuses gives, for each reason, the status of the answer of a rule that has no fallback.
var answerStatuses = [...]int{
	gen.MeshdReasonREASON_TOKEN_BUCKET:   http.StatusTooManyRequests,
	gen.MeshdReasonREASON_LEAKY_BUCKET:   http.StatusTooManyRequests,
	gen.MeshdReasonREASON_SLIDING_WINDOW: http.StatusTooManyRequests,
	gen.MeshdReasonREASON_BULKHEAD:       http.StatusServiceUnavailable,
	gen.MeshdReasonREASON_BREAKER:        http.StatusServiceUnavailable,
	gen.MeshdReasonREASON_TIMEOUT:        http.StatusGatewayTimeout,
}

// httpRule is what an http rule needs besides its gen.MeshdRule. Rules that need the same share it.
type httpRule struct {
	tables gen.MeshdHttpRule
	rule   policy.Rule
}

// compileHTTP also returns the key under which the kernel keeps the result.
func compileHTTP(r policy.Rule) (*httpRule, uint64) {
	h := &httpRule{rule: r}
	for i, l := range r.Limits {
		if only := &h.tables.Filters.Only[i]; l.Only != (policy.Only{}) {
			only.MethodLen, only.PathLen = uint8(putText(only.Method[:], l.Only.Method)), uint8(putText(only.Path[:], l.Only.Path))
			h.tables.Filters.Count = uint32(i + 1)
		}
	}
	failures := []policy.StatusRange{{First: 500, Last: 599}}
	if r.Breaker != nil {
		failures = r.Breaker.FailureStatuses
	}
	for _, statuses := range failures {
		for status := statuses.First; status <= statuses.Last; status++ {
			h.tables.Failures[status/8] |= 1 << (status % 8)
		}
	}
	digest := xxhash.New()
	_, _ = digest.Write(bytesOf(&h.tables))
	if r.Fallback != nil {
		_, _ = fmt.Fprintf(digest, "%#v", *r.Fallback)
	}
	return h, digest.Sum64()
}

// write stores the answers first, so that a key in meshd_http vouches for them.
func (h *httpRule) write(t *tables, key uint64) error {
	for reason, status := range answerStatuses {
		if status == 0 {
			continue
		}
		name, retryAfter := string(EventTimeout), time.Duration(0)
		if reason < len(Reasons) {
			name = string(Reasons[reason])
		}
		if status == http.StatusTooManyRequests {
			retryAfter = time.Second
		}
		head, body := h.rule.Answer(status, name, retryAfter)
		answer := gen.MeshdAnswer{HeadLength: uint16(len(head))}
		answer.Length = uint16(putText(answer.Bytes[:], string(head)+string(body)))
		if err := t.MeshdAnswers.Put(&gen.MeshdAnswerKey{Http: key, Reason: uint64(reason)}, &answer); err != nil {
			return err
		}
	}
	return t.MeshdHttp.Put(key, &h.tables)
}

// writeHTTP adds what the next rules need, and removes what neither they nor the present ones do.
func (t *tables) writeHTTP(next map[uint64]*httpRule, present map[uint64]bool) error {
	unused := func(key uint64) bool { return next[key] == nil && !present[key] }
	err := errors.Join(
		removeWhere[uint64, gen.MeshdHttpRule](t.MeshdHttp, unused),
		removeWhere[gen.MeshdAnswerKey, gen.MeshdAnswer](t.MeshdAnswers, func(key gen.MeshdAnswerKey) bool { return unused(key.Http) }),
	)
	for key, h := range next {
		if err == nil && !present[key] {
			err = h.write(t, key)
		}
	}
	return err
}
