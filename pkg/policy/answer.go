package policy

import (
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"
)

// maxRetryAfter fills the six columns of Retry-After.
const maxRetryAfter = 999_999

// Answer returns the exact bytes of an HTTP answer that meshd makes in an endpoint's place. For the
// reasons breaker, bulkhead and timeout it is the rule's fallback, if there is one.
//
// With a retryAfter above zero, head ends with that many seconds, right-aligned in six columns that
// the data plane may overwrite, and "\r\n\r\n". The whole is at most MaxFallbackSize+128 bytes.
func (r *Rule) Answer(status int, reason string, retryAfter time.Duration) (head, body []byte) {
	answer := Fallback{
		Status:  status,
		Headers: []Header{{"Content-Type", "text/plain"}},
		Body:    http.StatusText(status) + "\n",
	}
	if r.Fallback != nil && (reason == "breaker" || reason == "bulkhead" || reason == "timeout") {
		answer = *r.Fallback
	}
	headers := slices.DeleteFunc(slices.Clone(answer.Headers), func(h Header) bool {
		return retryAfter > 0 && strings.EqualFold(h.Name, "Retry-After")
	})
	head = appendHead(nil, answer.Status, headers)
	head = fmt.Appendf(head, "Meshd-Refused: %s\r\nConnection: close\r\nContent-Length: %d\r\n", reason, len(answer.Body))
	if retryAfter > 0 {
		head = fmt.Appendf(head, "Retry-After:%6.0f\r\n", min(math.Ceil(retryAfter.Seconds()), maxRetryAfter))
	}
	return append(head, "\r\n"...), []byte(answer.Body)
}

// appendHead appends a status line and header lines.
func appendHead(head []byte, status int, headers []Header) []byte {
	head = fmt.Appendf(head, "HTTP/1.1 %d %s\r\n", status, http.StatusText(status))
	for _, h := range headers {
		head = fmt.Appendf(head, "%s: %s\r\n", h.Name, h.Value)
	}
	return head
}
