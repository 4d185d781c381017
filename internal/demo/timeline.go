package demo

import (
	"fmt"
	"strings"
	"time"
)

// mark is one cell of the timeline. Its glyph tells it apart without colour too.
type mark struct {
	glyph string
	style style
}

var (
	outcomeMarks = [...]mark{answered: {"█", green}, fellBack: {"▒", yellow}, failed: {"×", red}}
	stateMarks   = map[string]mark{closed: {"─", green}, open: {"o", red}, halfOpen: {"?", yellow}}
	waitingMark  = mark{"·", faint}
)

// timeline shows a record as it grows.
type timeline struct {
	*screen
	record  *record
	printed time.Duration // how far the plain lines have come
}

func (t *timeline) show() {
	if t.live {
		t.draw(t.frame()...)
		return
	}
	for t.printed < cascadeLength && t.printSecond(t.printed) {
		t.printed += time.Second
	}
}

const plainColumns = "  %3s  %-7s  %-6s %-13s  %-6s %-13s %s"

// printSecond prints the line of one second, if all of its requests have ended.
func (t *timeline) printSecond(from time.Duration) bool {
	r, to := t.record, from+time.Second
	states := r.breaker()
	if len(states) < int(to/cellTime) {
		return false
	}
	var words []string
	for _, l := range []*lane{&r.without.home, &r.without.suggestions, &r.with.home, &r.with.suggestions} {
		sum, settled := l.between(from, to)
		if !settled {
			return false
		}
		words = append(words, [...]string{answered: "ok", fellBack: "fallback", failed: "FAILS"}[sum.commonest()])
	}
	if from == 0 {
		t.say(fmt.Sprintf("%16s%-22s%s", "", "without meshd", "with meshd"),
			fmt.Sprintf(plainColumns, "", "C", "/home", "/suggestions", "/home", "/suggestions", "breaker"))
	}
	health := "healthy"
	if hungAt(from) {
		health = "hung"
	}
	t.say(fmt.Sprintf(plainColumns, from, health, words[0], words[1], words[2], words[3], states[to/cellTime-1]))
	return true
}

func (t *timeline) frame() []string {
	r, states := t.record, t.record.breaker()
	row := func(label string, markAt func(from time.Duration) mark) string {
		var line strings.Builder
		fmt.Fprintf(&line, "  %-17s", label)
		for cell := range states {
			line.WriteString(t.mark(markAt(time.Duration(cell) * cellTime)))
		}
		return line.String()
	}
	page := func(label string, l *lane) string {
		return row("  A "+label, func(from time.Duration) mark {
			if sum, settled := l.between(from, from+cellTime); settled {
				return outcomeMarks[sum.commonest()]
			}
			return waitingMark
		})
	}
	var axis strings.Builder
	for at := time.Duration(0); at < cascadeLength; at += 2 * time.Second {
		fmt.Fprintf(&axis, "%-*v", int(2*time.Second/cellTime), at)
	}
	return []string{
		fmt.Sprintf("%19s%s", "", t.paint(faint, axis.String())),
		row("C", func(from time.Duration) mark {
			if hungAt(from) {
				return outcomeMarks[failed]
			}
			return stateMarks[closed]
		}),
		"",
		t.paint(bold, "  without meshd"),
		page("/home", &r.without.home),
		page("/suggestions", &r.without.suggestions),
		"",
		t.paint(bold, "  with meshd"),
		page("/home", &r.with.home),
		page("/suggestions", &r.with.suggestions),
		row("  breaker", func(from time.Duration) mark { return stateMarks[states[from/cellTime]] }),
		"",
		fmt.Sprintf("  %s answered  %s fallback  %s failed    %s closed  %s open  %s half-open",
			t.mark(outcomeMarks[answered]), t.mark(outcomeMarks[fellBack]), t.mark(outcomeMarks[failed]),
			t.mark(stateMarks[closed]), t.mark(stateMarks[open]), t.mark(stateMarks[halfOpen])),
	}
}

func (s *screen) mark(m mark) string { return s.paint(m.style, m.glyph) }
