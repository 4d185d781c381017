package policy

import (
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

var (
	fallbackKeys = []string{"status", "headers", "body"}

	// reservedHeaders would contradict how an answer is framed.
	reservedHeaders = []string{"connection", "content-length", "keep-alive", "meshd-refused", "trailer", "transfer-encoding", "upgrade"}
	bodiless        = []int{http.StatusNoContent, http.StatusResetContent, http.StatusNotModified}
)

func readFallback(v *value) *Fallback {
	f := &Fallback{
		Status:  read(v.get("status"), whole(leastFinalStatus, mostStatus), http.StatusServiceUnavailable),
		Headers: readHeaders(v.get("headers")),
	}
	body := v.get("body")
	f.Body, _ = body.raw()
	if f.Body != "" && slices.Contains(bodiless, f.Status) {
		body.errorf("status %d cannot have a body; remove it, or use status 200", f.Status)
	}
	if size := len(appendHead(nil, f.Status, f.Headers)) + len(f.Body); size > MaxFallbackSize {
		v.errorf("is %d bytes with its status line and headers; shorten it to %d", size, MaxFallbackSize)
	}
	return f
}

func readHeaders(v *value) []Header {
	if v.kind == list || v.kind == scalar {
		v.errorf("must be a set of names and values; write it like {Content-Type: application/json}")
		return nil
	}
	var headers []Header
	seen := map[string]bool{}
	for i := range v.children {
		name := v.children[i].key
		field, folded := v.below(&v.children[i], show(name)), strings.ToLower(name)
		switch {
		case !httpguts.ValidHeaderFieldName(name):
			field.errorf("is not a header's name; use letters, digits and hyphens")
		case slices.Contains(reservedHeaders, folded):
			field.errorf("is meshd's to set, as it frames the answer; remove it")
		case seen[folded]:
			field.errorf("is given twice; give it once, with a list of values")
		case field.kind == null:
			field.errorf(`has no value; give it one, or write ""`)
		default:
			seen[folded] = true
			headers = appendHeaders(headers, name, field)
		}
	}
	return headers
}

func appendHeaders(headers []Header, name string, values *value) []Header {
	for _, item := range values.items() {
		// The text is checked before it is trimmed, and never repeated, since it may be a token.
		text, _ := item.raw()
		if !httpguts.ValidHeaderFieldValue(text) {
			item.errorf("holds a line break or another control character; keep it to one line")
		}
		headers = append(headers, Header{name, strings.Trim(text, " \t")})
	}
	return headers
}
