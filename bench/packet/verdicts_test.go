package packet

import (
	"testing"
	"time"
)

func TestVerdictsMustBearTheOutcomeOut(t *testing.T) {
	sent := offer{packets: 100_000, flows: 10, span: time.Second}
	for _, c := range []struct {
		outcome outcome
		got     verdicts
		holds   bool
	}{
		{admitted, verdicts{100_000, 0}, true},
		{admitted, verdicts{1, 0}, false}, // the rest never reached the limit
		{admitted, verdicts{50_000, 50_000}, false},
		{refused, verdicts{10, 99_990}, true},
		{refused, verdicts{}, false},
		{unmatched, verdicts{}, true},
		{unmatched, verdicts{0, 1}, false},
		{evicting, verdicts{97_000, 3000}, true},
		{evicting, verdicts{10, 99_990}, false},
		{metered, verdicts{3000, 97_000}, true},
		{metered, verdicts{300, 99_700}, false}, // all flows shared one bucket
		{metered, verdicts{100_000, 0}, false},
	} {
		if err := c.outcome.check(c.got, sent); (err == nil) != c.holds {
			t.Errorf("%s with %+v: got %v", c.outcome, c.got, err)
		}
	}
}
