package demo

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"
)

// style is a terminal's code for a colour or a weight.
type style string

const (
	bold   style = "1"
	faint  style = "2"
	red    style = "31"
	green  style = "32"
	yellow style = "33"
	cyan   style = "36"
)

// The room that live frames need. In less they would wrap or scroll, and could not be redrawn.
const (
	liveWidth  = 72
	liveHeight = 16
)

// screen is the demo's output: redrawn in place on a terminal, and plain lines anywhere else.
type screen struct {
	out    io.Writer
	live   bool
	colour bool
	drawn  int // lines of the frame that the next one replaces
}

func newScreen(out io.Writer) *screen {
	s := &screen{out: out}
	if file, ok := out.(*os.File); ok && os.Getenv("TERM") != "dumb" {
		width, height, err := term.GetSize(int(file.Fd()))
		s.live = err == nil && width >= liveWidth && height >= liveHeight
	}
	s.colour = s.live && os.Getenv("NO_COLOR") == ""
	return s
}

func (s *screen) paint(with style, text string) string {
	if !s.colour {
		return text
	}
	return "\x1b[" + string(with) + "m" + text + "\x1b[0m"
}

// say prints lines that stay.
func (s *screen) say(lines ...string) {
	s.drawn = 0
	_, _ = fmt.Fprintln(s.out, strings.Join(lines, "\n"))
}

// draw prints a frame over the one before it. It needs a live screen.
func (s *screen) draw(lines ...string) {
	frame := "\r" + strings.Repeat("\x1b[A", s.drawn) + strings.Join(lines, "\x1b[K\n") + "\x1b[K\n"
	s.drawn = len(lines)
	_, _ = io.WriteString(s.out, frame)
}

// introduce begins an act: its title, its story and the rule that meshd is given.
func (s *screen) introduce(title, story, rule string) {
	s.say("", s.paint(bold, title), story, "", s.paint(cyan, rule), "")
}
