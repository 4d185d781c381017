package demo

import (
	"cmp"
	"errors"
	"fmt"
	"time"
)

// tolerance is the share of requests that a stalled machine may spoil without disproving a claim.
const tolerance = 0.1

// hangTallies is how one chain's pages fared while C hung.
type hangTallies struct {
	home, suggestions tally
}

// summary is what the cascade showed.
type summary struct {
	without, with  hangTallies
	opened, closed time.Duration // when the breaker was first seen open, and closed for good; 0 if never
	lastSecond     tally         // of /suggestions, with meshd
}

func summarise(r *record) summary {
	duringHang := func(p *pages) (t hangTallies) {
		t.home, _ = p.home.between(hangStart, hangEnd)
		t.suggestions, _ = p.suggestions.between(hangStart, hangEnd)
		return t
	}
	s := summary{without: duringHang(&r.without), with: duringHang(&r.with)}
	s.lastSecond, _ = r.with.suggestions.between(cascadeLength-time.Second, cascadeLength)
	for cell, state := range r.breaker() {
		switch at := time.Duration(cell+1) * cellTime; {
		case at <= hangStart:
		case state != closed:
			s.opened, s.closed = cmp.Or(s.opened, at), 0
		case s.opened > 0:
			s.closed = cmp.Or(s.closed, at)
		}
	}
	return s
}

func (s summary) lines(on *screen) []string {
	const columns = "  %-28s %13v %12v"
	row := func(label string, without, with tally, o outcome) string {
		count := func(t tally) string { return fmt.Sprintf("%d of %d", t[o], t.total()) }
		return fmt.Sprintf(columns, label, count(without), count(with))
	}
	lines := []string{
		"",
		on.paint(bold, fmt.Sprintf(columns, "While C hung", "without meshd", "with meshd")),
		row("/home failed", s.without.home, s.with.home, failed),
		row("/suggestions failed", s.without.suggestions, s.with.suggestions, failed),
		row("/suggestions got a fallback", s.without.suggestions, s.with.suggestions, fellBack),
	}
	if s.closed > hangEnd {
		lines = append(lines, "", fmt.Sprintf("  With meshd, the breaker opened within %v of the hang,\n  and closed within %v of C's return.",
			s.opened-hangStart, s.closed-hangEnd))
	}
	return lines
}

func (s summary) verify() error {
	return errors.Join(
		claim(s.without.home.share(failed) > 0.5, "without meshd, unrelated requests fail"),
		claim(s.with.home.share(answered) >= 1-tolerance, "with meshd, unrelated requests are answered"),
		claim(s.with.suggestions.share(fellBack) >= 1-tolerance, "with meshd, A serves fallbacks"),
		claim(s.opened > 0 && s.opened < hangEnd, "the breaker opens"),
		claim(s.closed > hangEnd && s.lastSecond.share(answered) >= 1-tolerance, "all recovers with C"),
	)
}
