package agent

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestPacerRestsInProportionToItsWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const ms = time.Millisecond
		p := newPacer()
		var waits []time.Duration
		for _, work := range []time.Duration{10 * ms, time.Minute, 0, 0} {
			asked := time.Now()
			p.ask()
			p.ask()
			<-p.due.C
			waits = append(waits, time.Since(asked))
			p.run(func() { time.Sleep(work) })
		}
		if want := []time.Duration{0, 40 * ms, time.Second, 0}; !slices.Equal(waits, want) {
			t.Errorf("waited %v, want %v", waits, want)
		}
		select {
		case <-p.due.C:
			t.Error("the job was due though nobody asked")
		case <-time.After(time.Hour):
		}
	})
}
