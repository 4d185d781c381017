package policy

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// maxErrors keeps a file that is no config at all from filling the memory with complaints.
const maxErrors = 10_000

// report collects the mistakes in one config.
type report struct {
	errors Errors
}

func (r *report) full() bool { return len(r.errors) >= maxErrors }

// value is a node and its place in the config. Reading one never stops at a mistake: it reports it,
// marks the value as failed and yields the default, so that one pass finds them all. Checks across
// keys skip failed values, so that one mistake is one error.
type value struct {
	*node
	report *report
	source string
	parent *value
	name   string // the key, or empty for an item of a list
	index  int
	rule   string // set on the value that is a rule

	failed   bool     // it, or something in it, has been reported
	misspelt []string // keys that its unknown keys were taken for
	secret   bool     // its unknown keys may be pieces of a password
}

func (v *value) given() bool { return v.kind != absent }

// valid reports whether the value is given and nothing is wrong with it so far.
func (v *value) valid() bool { return v.given() && !v.failed }

// errorf reports a mistake in the value.
func (v *value) errorf(format string, args ...any) {
	for at := v; at != nil; at = at.parent {
		at.failed = true
	}
	if v.report.full() {
		return
	}
	e := Error{Source: v.source, Line: v.line, Message: fmt.Sprintf(format, args...)}
	at := v
	for ; at.parent != nil && at.rule == ""; at = at.parent {
		if at.name == "" {
			e.Key = "[" + strconv.Itoa(at.index) + "]" + e.Key
		} else {
			e.Key = "." + at.name + e.Key
		}
	}
	e.Rule, e.Key = at.rule, strings.TrimPrefix(e.Key, ".")
	v.report.errors = append(v.report.errors, e)
}

func (v *value) below(n *node, name string) *value {
	return &value{node: n, report: v.report, source: v.source, parent: v, name: name}
}

// get returns the value of a key, which may be absent.
func (v *value) get(key string) *value {
	child := v.below(v.child(key), key)
	child.failed = !child.given() && (v.kind != mapping && v.failed || slices.Contains(v.misspelt, key))
	return child
}

// need is get for a key that must be there.
func (v *value) need(key, example string) *value {
	child := v.get(key)
	if !child.given() && !child.failed {
		child.errorf("is missing; add %s: %s", key, example)
	}
	return child
}

// forbid reports the value, with why, if it is given although the condition rules it out.
func (v *value) forbid(condition bool, why string) bool {
	if condition && v.given() {
		v.errorf("%s", why)
	}
	return condition && v.given()
}

// section checks that the value, if given, is a set of the keys named. It reports whether there are
// keys to read.
func (v *value) section(keys []string) bool {
	switch v.kind {
	case absent:
		return false
	case mapping:
	default:
		v.errorf("must be a set of keys; write {%s: ...}, using %s", keys[0], join(keys, "or"))
		return false
	}
	var seen uint64
	for i := range v.children {
		field := &v.children[i]
		known := slices.IndexFunc(keys, func(key string) bool { return strings.EqualFold(key, field.key) })
		switch {
		case known >= 0 && seen&(1<<known) != 0:
			v.below(field, keys[known]).errorf("is given twice; remove one")
		case known >= 0:
			seen |= 1 << known
		case v.parent == nil && isExtension(field.key):
		default:
			v.unknown(field, keys)
		}
	}
	return true
}

// isExtension recognises the top-level keys that are left to anchors and editors.
func isExtension(key string) bool {
	return strings.HasPrefix(strings.ToLower(key), "x-") || key == "$schema"
}

func (v *value) unknown(field *node, keys []string) {
	if v.report.full() {
		return
	}
	at := *v
	at.node = field
	v.failed = true
	word, _, joined := strings.Cut(field.key, ":")
	guess := suggest(word, keys)
	if guess != "" {
		v.misspelt = append(v.misspelt, guess)
	}
	switch {
	case guess != "" && !joined:
		at.errorf("unknown key %s; did you mean %s?", show(field.key), guess)
	case v.secret:
		at.errorf("unknown key (hidden, as it may be part of a password); quote the URL, and use only %s", join(keys, "and"))
	case joined:
		at.errorf("unknown key %s; put a space after the colon", show(field.key))
	case field.kind == null && v.line == field.line:
		at.errorf("unknown key %s; inside { } a comma ends a value, so quote a value that holds one", show(field.key))
	default:
		at.errorf("unknown key %s; the keys here are %s", show(field.key), join(keys, "and"))
	}
}

// items returns the entries of a list. A lone value is a list of one.
func (v *value) items() []*value {
	switch v.kind {
	case absent, null:
		return nil
	case list:
	default:
		return []*value{v}
	}
	items := make([]*value, len(v.children))
	for i := range items {
		items[i] = v.below(&v.children[i], "")
		items[i].index = i
	}
	return items
}

// raw returns a scalar's text exactly as it was given.
func (v *value) raw() (text string, ok bool) {
	switch v.kind {
	case scalar:
		return v.text, true
	case null:
		v.errorf("has no value; give it one, or remove it")
	case list, mapping:
		v.errorf("must be a single value; quote it if it begins with [ or {, or holds a colon")
	case absent:
	}
	return "", false
}

// parser turns text into a T. Its error continues a sentence that begins with the text.
type parser[T any] func(text string) (T, error)

// read parses a scalar. It returns otherwise if the value is absent or wrong.
func read[T any](v *value, parse parser[T], otherwise T) T {
	text, ok := v.raw()
	if !ok {
		return otherwise
	}
	text = strings.TrimSpace(text)
	if strings.IndexAny(text, curlyQuotes) == 0 {
		v.errorf("%s is in curly quotes; retype them as straight ones", show(text))
		return otherwise
	}
	result, err := parse(text)
	if err != nil {
		v.errorf("%s %v", show(text), err)
		return otherwise
	}
	return result
}

// readList parses one scalar or a list of them.
func readList[T any](v *value, parse parser[T]) []T {
	var results []T
	var zero T
	for _, item := range v.items() {
		if result := read(item, parse, zero); !item.failed {
			results = append(results, result)
		}
	}
	return results
}

// readSome is readList for a key that would select nothing if it were empty.
func readSome[T any](v *value, parse parser[T]) []T {
	results := readList(v, parse)
	if v.valid() && len(results) == 0 {
		v.errorf("is empty, so nothing would match; list at least one")
	}
	return results
}
