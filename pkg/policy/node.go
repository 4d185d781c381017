package policy

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// node is a part of a file in any of the three formats. A scalar keeps the text it was written
// with, so 8080 and "8080" are alike and no number is narrowed before its range is checked.
type node struct {
	kind     kind
	line     int // 0 if the format does not tell
	text     string
	key      string // of a mapping's child
	children []node
}

type kind uint8

const (
	absent kind = iota
	null
	scalar
	list
	mapping
)

// maxDepth is far more nesting than any config has.
const maxDepth = 32

var (
	parsers = map[string]func([]byte) (node, error){"yaml": parseYAML, "json": parseJSON, "toml": parseTOML}
	newline = []byte("\n")

	errTooDeep = Error{Message: "is nested too deeply to be a config; check the brackets"}
)

// child returns the value of key, in any letter case. Its kind is absent if there is none.
func (n *node) child(key string) *node {
	if n.kind == mapping {
		for i := range n.children {
			if strings.EqualFold(n.children[i].key, key) {
				return &n.children[i]
			}
		}
	}
	return &node{line: n.line}
}

// format tells a file's format by its name. It is YAML unless the name says otherwise.
func format(name string) string {
	if ext := strings.ToLower(filepath.Ext(name)); ext == ".json" || ext == ".toml" {
		return ext[1:]
	}
	return "yaml"
}

const curlyQuotes = "“”‘’"

// lookAlikes come with text pasted from a web page, and break parsers in ways that are hard to see.
var lookAlikes = []struct{ characters, hint string }{
	{"\u00a0", "a no-break space, so retype its spaces"},
	{curlyQuotes, "a curly quote, so retype its quotes"},
}

// parseTree parses a whole file. The root is absent or null if the file holds nothing.
func parseTree(format string, data []byte) (node, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return node{}, Error{Message: "is not text; save the file as UTF-8"}
	}
	number := 0
	for line := range bytes.Lines(data) {
		number++
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return node{}, Error{Line: number, Message: "is not UTF-8 text; save the file as UTF-8"}
		}
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return node{}, nil
	}
	tree, err := parsers[format](data)
	if failure, located := errors.AsType[Error](err); located {
		for _, pasted := range lookAlikes {
			if at := bytes.IndexAny(data, pasted.characters); at >= 0 {
				failure.Message += fmt.Sprintf("; line %d holds %s", 1+bytes.Count(data[:at], newline), pasted.hint)
			}
		}
		return node{}, failure
	}
	return tree, err
}
