package policy

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

func parseTOML(data []byte) (node, error) {
	var document map[string]any
	if err := toml.Unmarshal(data, &document); err != nil {
		failure := Error{Message: fmt.Sprintf("not valid TOML: %s; give each key once, and quote rates, sizes and durations",
			strings.TrimPrefix(err.Error(), "toml: "))}
		if located, ok := errors.AsType[*toml.DecodeError](err); ok {
			failure.Line, _ = located.Position()
		}
		return node{}, failure
	}
	return fromTOML(document, 0)
}

func fromTOML(decoded any, depth int) (node, error) {
	if depth > maxDepth {
		return node{}, errTooDeep
	}
	var n node
	switch decoded := decoded.(type) {
	case map[string]any:
		n.kind = mapping
		for _, key := range slices.Sorted(maps.Keys(decoded)) {
			child, err := fromTOML(decoded[key], depth+1)
			if err != nil {
				return n, err
			}
			child.key = key
			n.children = append(n.children, child)
		}
	case []any:
		n.kind = list
		for _, item := range decoded {
			child, err := fromTOML(item, depth+1)
			if err != nil {
				return n, err
			}
			n.children = append(n.children, child)
		}
	default:
		n.kind, n.text = scalar, fmt.Sprint(decoded)
	}
	return n, nil
}
