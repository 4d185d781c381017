package framer

import (
	"strings"
	"testing"
)

// BenchmarkExchange times the framing of one request and its response, looping inside the kernel.
func BenchmarkExchange(b *testing.B) {
	const (
		head = "GET /api/items/42 HTTP/1.1\r\nHost: shop.internal:8080\r\nUser-Agent: curl/7.88.1\r\n" +
			"Accept: application/json\r\n"
		response = "HTTP/1.1 200 OK\r\nServer: nginx\r\nDate: Sat, 02 Jan 2027 18:00:00 GMT\r\n" +
			"Content-Type: text/plain\r\nContent-Length: 2\r\nConnection: keep-alive\r\n\r\nok"
	)
	field := "X-Padding: " + strings.Repeat("a", 84) + "\r\n"
	for _, c := range []struct {
		name, fields string
		filters      []filter
	}{
		{"100B", "", nil},
		{"100B-other-path", "", []filter{{path: "/login"}}},
		{"100B-matching-path", "", []filter{{"GET", "/api/items"}}},
		{"2KB-20-fields", strings.Repeat(field, 20), nil},
		{"2KB-cookie", "Cookie: " + strings.Repeat("a", 1930) + "\r\n", nil},
	} {
		b.Run(c.name, func(b *testing.B) {
			h := load(b)
			h.begin(b, direction{filters: c.filters})
			request := head + c.fields + "\r\n"
			middle := linkHeader + len(request)
			options := runOptions(request+response, linkHeader, middle, middle+len(response))
			options.Repeat = uint32(b.N)
			b.ResetTimer()
			framed, err := h.Exchange.Run(options)
			b.StopTimer()
			must(b, err)
			if framed != 1 {
				b.Fatal("the exchange was not framed")
			}
		})
	}
}
