package demo

import (
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

// story says what each lane and the breaker do while C hangs. At all other times all is well.
type story struct {
	homeWithout, homeWith, suggestionsWith outcome
	state                                  string
	until                                  time.Duration
}

var asClaimed = story{failed, answered, fellBack, open, hangEnd + time.Second}

func (s story) record() *record {
	r := &record{}
	for due := time.Duration(0); due < cascadeLength; due += requestEvery {
		now := story{state: closed}
		if due >= hangStart && due < s.until {
			now = s
		}
		r.without.home.add(due, now.homeWithout)
		r.without.suggestions.add(due, now.homeWithout)
		r.with.home.add(due, now.homeWith)
		r.with.suggestions.add(due, now.suggestionsWith)
		if due%cellTime == 0 {
			r.addState(now.state)
		}
	}
	return r
}

func TestEachClaimIsCheckedAgainstTheMeasurements(t *testing.T) {
	if err := summarise(asClaimed.record()).verify(); err != nil {
		t.Fatal(err)
	}
	for want, spoil := range map[string]func(*story){
		"unrelated requests fail":         func(s *story) { s.homeWithout = answered },
		"unrelated requests are answered": func(s *story) { s.homeWith = failed },
		"A serves fallbacks":              func(s *story) { s.suggestionsWith = failed },
		"the breaker opens":               func(s *story) { s.state = closed },
		"all recovers":                    func(s *story) { s.until = cascadeLength },
	} {
		s := asClaimed
		spoil(&s)
		if err := summarise(s.record()).verify(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want it to doubt that %s", err, want)
		}
	}
}

func TestALiveFrameFitsTheSmallestLiveScreen(t *testing.T) {
	view := timeline{screen: &screen{live: true}, record: asClaimed.record()}
	frame := view.frame()
	if len(frame) >= liveHeight {
		t.Errorf("the frame has %d lines", len(frame))
	}
	for _, line := range frame {
		if utf8.RuneCountInString(line) >= liveWidth {
			t.Errorf("too wide: %s", line)
		}
	}
}
