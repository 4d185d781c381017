// Package display lays the daemon's answers out for a terminal. Whatever it prints holds no
// control character but the line feed, wherever the text came from.
package display

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Plain spells out, as Go would, each character that a terminal might act on rather than show.
func Plain(text string) string {
	var plain strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsPrint(r) && r != utf8.RuneError {
			plain.WriteString(text[:size])
		} else {
			quoted := strconv.Quote(text[:size])
			plain.WriteString(quoted[1 : len(quoted)-1])
		}
		text = text[size:]
	}
	return plain.String()
}

// Lines splits text into Plain lines.
func Lines(text string) []string {
	lines := strings.Split(strings.TrimRight(text, "\n"), "\n")
	for i, line := range lines {
		lines[i] = Plain(line)
	}
	return lines
}

// JSON writes value and a line feed; with an empty indent that is one line. Unlike encoding/json
// alone, it also escapes DEL, the C1 controls and the characters that reorder text.
func JSON[T any](w io.Writer, value T, indent string) error {
	var raw, plain bytes.Buffer
	encoder := json.NewEncoder(&raw)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return fmt.Errorf("encode JSON: %w", err)
	}
	plain.Grow(raw.Len())
	for _, r := range raw.String() {
		if r < unicode.MaxASCII || unicode.IsPrint(r) {
			plain.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&plain, `\u%04x`, unit)
		}
	}
	_, err := plain.WriteTo(w)
	return err
}
