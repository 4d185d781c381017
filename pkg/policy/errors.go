package policy

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// Error is one mistake in a config. Its text is safe for a terminal and holds no password.
type Error struct {
	Source  string // the file, flag or variable
	Line    int    // 0 if unknown
	Rule    string // the name of the rule it is in, if that has one
	Key     string // the path to the key, from the rule if Rule is set
	Message string // what is wrong, and how to mend it
}

// Error says where, what and how to mend it, on one line.
func (e Error) Error() string {
	text := e.Source
	if e.Line > 0 {
		text += ":" + strconv.Itoa(e.Line)
	}
	if e.Rule != "" {
		text += fmt.Sprintf(": rule %q", e.Rule)
	}
	if e.Key != "" {
		text += ": " + e.Key
	}
	return escape(text + ": " + e.Message)
}

// Errors is every mistake in a config, in the order of their lines.
type Errors []Error

// Error gives each mistake a line.
func (e Errors) Error() string {
	lines := make([]string, len(e))
	for i := range e {
		lines[i] = e[i].Error()
	}
	return strings.Join(lines, "\n")
}

func unprintable(r rune) bool { return !unicode.IsPrint(r) || r == unicode.ReplacementChar }

// escape spells out each character that a terminal might act on.
func escape(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unprintable(r) {
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// show returns the user's text as a message may repeat it: short, and never a misplaced password.
func show(text string) string {
	const longest = 64
	switch {
	case strings.Contains(text, "@") || strings.Contains(text, "://"):
		return "the text here (hidden, as a URL may hold a password)"
	case len(text) > longest:
		return strconv.Quote(strings.ToValidUTF8(text[:longest], "") + "...")
	case text == "" || strings.Contains(text, " ") || strings.ContainsFunc(text, unprintable):
		return strconv.Quote(text)
	}
	return text
}

// join lists words as prose does: "a, b or c".
func join[T ~string](words []T, conjunction string) string {
	var b strings.Builder
	for i, word := range words {
		switch {
		case i == 0:
		case i == len(words)-1:
			b.WriteString(" " + conjunction + " ")
		default:
			b.WriteString(", ")
		}
		b.WriteString(string(word))
	}
	return b.String()
}
