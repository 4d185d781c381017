package policy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
)

// parseJSON reads tokens, because decoding into a map would lose lines, order and duplicate keys.
func parseJSON(data []byte) (node, error) {
	var syntax *json.SyntaxError
	if err := json.Unmarshal(data, new(json.RawMessage)); errors.As(err, &syntax) {
		return node{}, Error{
			Line:    1 + bytes.Count(data[:max(syntax.Offset-1, 0)], newline),
			Message: fmt.Sprintf("not valid JSON: %v; check the quotes, commas and brackets, and remove comments", err),
		}
	}
	tokens := jsonTokens{Decoder: json.NewDecoder(bytes.NewReader(data)), data: data, line: 1}
	tokens.UseNumber()
	return tokens.next(0)
}

type jsonTokens struct {
	*json.Decoder
	data   []byte
	offset int64 // the end of the last token
	line   int   // at offset
}

func (t *jsonTokens) token() (json.Token, error) {
	token, err := t.Token()
	if err != nil {
		return nil, fmt.Errorf("not valid JSON: %w", err)
	}
	t.line += bytes.Count(t.data[t.offset:t.InputOffset()], newline)
	t.offset = t.InputOffset()
	return token, nil
}

func (t *jsonTokens) next(depth int) (node, error) {
	if depth > maxDepth {
		return node{}, errTooDeep
	}
	token, err := t.token()
	n := node{line: t.line}
	switch token {
	case nil:
		n.kind = null
		return n, err
	case json.Delim('['):
		n.kind = list
	case json.Delim('{'):
		n.kind = mapping
	default:
		n.kind, n.text = scalar, fmt.Sprint(token)
		return n, nil
	}
	for t.More() {
		var key node
		if n.kind == mapping {
			if key, err = t.next(depth + 1); err != nil {
				return n, err
			}
		}
		child, err := t.next(depth + 1)
		if err != nil {
			return n, err
		}
		child.key = key.text
		n.children = append(n.children, child)
	}
	_, err = t.token()
	return n, err
}
