package agent

import (
	"time"
)

const (
	restPerWork      = 4
	longestPacedRest = time.Second
)

// pacer keeps a job that is asked for without pause to a fifth of the time. After a lull it is due at once.
type pacer struct {
	due       *time.Timer
	restUntil time.Time
}

func newPacer() *pacer {
	p := &pacer{due: time.NewTimer(0)}
	p.due.Stop()
	return p
}

func (p *pacer) ask() { p.due.Reset(time.Until(p.restUntil)) }

func (p *pacer) run(job func()) {
	began := time.Now()
	job()
	p.restUntil = time.Now().Add(min(restPerWork*time.Since(began), longestPacedRest))
}
