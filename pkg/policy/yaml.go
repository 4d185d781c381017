package policy

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxExpandedSize bounds the work that aliases can ask for, in bytes of text.
const maxExpandedSize = 4 * MaxFileSize

var plainTags = []string{"!!str", "!!int", "!!float", "!!bool", "!!null", "!!seq", "!!map", "!!merge"}

func parseYAML(data []byte) (node, error) {
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	var root node
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return root, nil
		} else if err != nil {
			return node{}, yamlSyntaxError(err)
		}
		expansion := expansion{anchors: map[*yaml.Node]anchor{}}
		next, err := expansion.convert(document.Content[0], 0)
		switch {
		case err != nil:
			return node{}, err
		case next.kind == null:
		case root.kind != absent:
			return node{}, Error{Line: document.Line, Message: "a second YAML document begins here; remove the --- and join the two"}
		default:
			root = next
		}
	}
}

var yamlErrorForm = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)

func yamlSyntaxError(err error) Error {
	parts := yamlErrorForm.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1]) // 0 if the parser names none
	fix := "check the indentation, quotes and brackets from here on, and quote values that hold [, * or a colon"
	switch problem := parts[2]; {
	case strings.Contains(problem, "tab character"), strings.Contains(problem, "cannot start any token"):
		line = max(line, 1) // the parser leaves out the first line's number
		fix = "indent with spaces, not tabs, remove any ``` lines, and quote values that begin with a symbol"
	case strings.Contains(problem, "unknown anchor"):
		fix = "define it with & further up, or quote a value that begins with *"
	}
	return Error{Line: line, Message: fmt.Sprintf("not valid YAML: %s; %s", parts[2], fix)}
}

// expansion resolves aliases and merge keys. An alias shares its anchor's nodes but is charged their
// full size, since they will be read once for each use.
type expansion struct {
	anchors map[*yaml.Node]anchor // those that are complete
	size    int
}

type anchor struct {
	node node
	size int
}

func (e *expansion) convert(y *yaml.Node, depth int) (node, error) {
	if depth > maxDepth {
		return node{}, errTooDeep
	}
	if y.Style&yaml.TaggedStyle != 0 && !slices.Contains(plainTags, y.Tag) {
		return node{}, Error{Line: y.Line, Message: "YAML tags are not supported; remove the tag, or quote a value that begins with !"}
	}
	n, before := node{line: y.Line}, e.size
	var err error
	switch {
	case y.Kind == yaml.AliasNode:
		return e.follow(y)
	case y.Kind == yaml.MappingNode:
		n.kind = mapping
		n.children, err = e.fields(y.Content, depth+1)
	case y.Kind == yaml.SequenceNode:
		n.kind, n.children = list, make([]node, len(y.Content))
		for i := 0; i < len(y.Content) && err == nil; i++ {
			n.children[i], err = e.convert(y.Content[i], depth+1)
		}
	case y.Tag == "!!null":
		n.kind, n.text = null, y.Value
	default:
		n.kind, n.text = scalar, y.Value
	}
	const nodeCost = 4
	e.size += nodeCost + len(n.text)
	if y.Anchor != "" {
		e.anchors[y] = anchor{n, e.size - before}
	}
	return n, err
}

func (e *expansion) follow(alias *yaml.Node) (node, error) {
	a, complete := e.anchors[alias.Alias]
	if !complete {
		return node{}, Error{Line: alias.Line, Message: "this alias is inside its own anchor; move it out"}
	}
	if e.size += a.size; e.size > maxExpandedSize {
		return node{}, Error{Line: alias.Line, Message: fmt.Sprintf(
			"with its aliases written out the file is over %d MiB; repeat less", maxExpandedSize>>20)}
	}
	return a.node, nil
}

// fields converts a mapping's alternating keys and values. Its own keys win over merged ones, and
// earlier merges over later ones.
func (e *expansion) fields(content []*yaml.Node, depth int) ([]node, error) {
	fields := make([]node, 0, len(content)/2)
	var merged []node
	for pair := range slices.Chunk(content, 2) {
		key, err := e.convert(pair[0], depth)
		if err != nil {
			return nil, err
		}
		field, err := e.convert(pair[1], depth)
		switch {
		case err != nil:
			return nil, err
		case key.kind == list || key.kind == mapping:
			return nil, Error{Line: key.line, Message: "a key must be a word; quote a value that begins with [ or {"}
		case pair[0].Tag != "!!merge":
			field.key, field.line = key.text, key.line
			fields = append(fields, field)
		case field.kind == list:
			merged = append(merged, field.children...)
		default:
			merged = append(merged, field)
		}
	}
	for _, source := range merged {
		if source.kind != mapping {
			return nil, Error{Line: source.line, Message: "<< merges only sets of keys; write <<: *anchor"}
		}
	}
	return merge(fields, merged), nil
}

func merge(fields, sources []node) []node {
	if len(sources) == 0 {
		return fields
	}
	taken := map[string]bool{}
	take := func(fields []node) {
		for _, field := range fields {
			taken[strings.ToLower(field.key)] = true
		}
	}
	take(fields)
	for _, source := range sources {
		for _, field := range source.children {
			if !taken[strings.ToLower(field.key)] {
				fields = append(fields, field)
			}
		}
		take(source.children) // only now, so that a key given twice in one source is still reported
	}
	return fields
}
