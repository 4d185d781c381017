package policy

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"
)

// checkAnswer checks that an answer fits and that an HTTP client reads exactly all of it.
func checkAnswer(t *testing.T, head, body []byte) {
	t.Helper()
	if size := len(head) + len(body); size > MaxFallbackSize+128 {
		t.Errorf("the answer is %d bytes", size)
	}
	wire := bufio.NewReader(bytes.NewReader(slices.Concat(head, body)))
	response, err := http.ReadResponse(wire, nil)
	if err != nil {
		t.Fatalf("%q: %v", head, err)
	}
	defer response.Body.Close()
	if got := must(io.ReadAll(response.Body)); !bytes.Equal(got, body) || wire.Buffered() > 0 || !response.Close {
		t.Errorf("%q then %q is read as the body %q", head, body, got)
	}
}

func TestAnswersAreExact(t *testing.T) {
	r := parsed(t, withFallback("status: 200, headers: {X-ID: 7, Retry-After: 60}, body: ok")).Rules[0]
	answer := func(status int, reason string, retryAfter time.Duration) string {
		head, body := r.Answer(status, reason, retryAfter)
		checkAnswer(t, head, body)
		return strings.ReplaceAll(string(head), "\r\n", "|") + string(body)
	}
	equal(t, answer(429, "token_bucket", 1500*time.Millisecond), "HTTP/1.1 429 Too Many Requests|Content-Type: text/plain|"+
		"Meshd-Refused: token_bucket|Connection: close|Content-Length: 18|Retry-After:     2||Too Many Requests\n")
	equal(t, answer(504, "timeout", 0), "HTTP/1.1 200 OK|X-ID: 7|Retry-After: 60|Meshd-Refused: timeout|Connection: close|Content-Length: 2||ok")
	equal(t, answer(503, "breaker", 30*day), "HTTP/1.1 200 OK|X-ID: 7|Meshd-Refused: breaker|Connection: close|Content-Length: 2|Retry-After:999999||ok")
	r.Fallback = nil
	equal(t, answer(503, "bulkhead", 0), "HTTP/1.1 503 Service Unavailable|Content-Type: text/plain|"+
		"Meshd-Refused: bulkhead|Connection: close|Content-Length: 20||Service Unavailable\n")
}

func TestTheLargestFallbackFits(t *testing.T) {
	r := parsed(t, withFallback("status: 200, body: "+strings.Repeat("x", MaxFallbackSize-len("HTTP/1.1 200 OK\r\n")))).Rules[0]
	head, body := r.Answer(503, "bulkhead", time.Second)
	checkAnswer(t, head, body)
}
