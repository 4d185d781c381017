package framer

import (
	"strings"
	"testing"
)

// matched returns the filters that a request line matches, however it is cut.
func (h *harness) matched(t *testing.T, line string, filters ...filter) uint8 {
	t.Helper()
	events := h.frameEveryWay(t, direction{filters: filters}, line+" HTTP/1.1\r\n")
	if len(events) != 1 || isBroken(events) {
		t.Fatalf("%q: got %v, want a request line", line, events)
	}
	return events[0].Matched
}

func TestH8NoSpellingOfAPathIsAWayRound(t *testing.T) {
	h := load(t)
	longest := "/" + strings.Repeat("a", 126)
	for prefix, targets := range map[string]struct{ charged, free []string }{
		"/login": {
			charged: []string{
				"/login", "/LogIn", "/login/x", "/logins", "/login?x", "/login;x", "/login#x",
				"//login", "///login", "//h/login", `/\h/login`, "/./login", "/././/login", "/%2e/login",
				"/a/../login", "/a/%2E%2e/login", "/a%2f..%2flogin", `/a\..\login`, "/a/..;x/login",
				"/a-very-long-segment/b/../../login", "/a#/../login", "/a%3f/../login", "/;x/login", "/.;x/login",
				"/%6cogin", "/%4C%4F%47%49%4E", "/%2flogin", "/%u006cogin", "/a/%u002e%u002e/login",
				"http://h/login", "HTTPS://u@h:1/a/../login", "http:/login", "http:///h/login", `http://h\login`,
				"ftp://h/login", "login",
			},
			free: []string{
				"/", "/home", "/log", "/logi?n", "/home/login", "/home?/../login", "/home/caf%C3%A9?x=//..%2f",
				"/home/100%25", "/home//a/./b", "/home;jsessionid=1", "/.well-known/a..b/.../c", "/%68ome",
				"/./home", "http://login/home", "https://h", "http://h?/login",
			},
		},
		"/api/v1/": {
			charged: []string{"/api/v1/", "/api//v1/x", "/api/./v1/.", `/api\v1\`, "/api;x/v1/", "/api/.//./v1/"},
			free:    []string{"/api/v1", "/api/v10/", "/api/.v1/", "/api/v2/;x"},
		},
		"/.git/x": {charged: []string{"/.git/x", "/./.git/./x", "/%2egit/x"}, free: []string{"/./git/x", "/..git/x"}},
		"/café":   {charged: []string{"/café", "/caf%c3%A9"}, free: []string{"/caf%c3%A8"}},
		"/":       {charged: []string{"/", "/a", "http://h", "http://h?a", "*"}},
		longest:   {charged: []string{longest, longest + longest + longest}, free: []string{longest[:126] + "b"}},
	} {
		for want, list := range [][]string{targets.free, targets.charged} {
			for _, target := range list {
				if got := h.matched(t, "GET "+target, filter{path: prefix}) & 1; int(got) != want {
					t.Errorf("%q under %q: matched is %d, want %d", target, prefix, got, want)
				}
			}
		}
	}
}

func TestEachFilterHasItsOwnBit(t *testing.T) {
	h := load(t)
	filters := []filter{
		{}, {method: "POST"}, {path: "/a"}, {"POST", "/a/b"},
		{"GET", "/a/c"}, {method: "VERSION-CONTROL"}, {method: "PUT"}, {path: "/b"},
	}
	for line, want := range map[string]uint8{
		"GET /":             0b00000001,
		"GET /a/c":          0b00010101,
		"pOsT /a/b":         0b00001111,
		"POSTS /a/b":        0b00000101,
		"POS /b":            0b10000001,
		"version-control /": 0b00100001,
		"VERSION-CONTROX /": 0b00000001,
		"PUT /x/../y":       0b11000101,
	} {
		if got := h.matched(t, line, filters...); got != want {
			t.Errorf("%q: got %08b, want %08b", line, got, want)
		}
	}
	if got := h.matched(t, "GET /", filter{path: "/a"}, filter{method: "PUT"}); got != 0b11111100 {
		t.Errorf("with two filters: got %08b", got)
	}
	if got := h.matched(t, "GET /"); got != 0xff {
		t.Errorf("with no filters: got %08b", got)
	}
}
