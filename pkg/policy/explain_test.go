package policy

import (
	"os"
	"strings"
	"testing"
)

func explanation(p *Policy) []string {
	lines := p.Explain()
	for i := range p.Rules {
		lines = append(append(lines, ""), p.Rules[i].Explain()...)
	}
	return lines
}

func TestEveryPartOfAPolicyIsExplained(t *testing.T) {
	got := strings.Join(explanation(parsed(t, wholeConfig)), "\n") + "\n"
	if want := string(must(os.ReadFile("testdata/whole.txt"))); got != want {
		t.Errorf("this differs from testdata/whole.txt:\n%s", got)
	}
}
