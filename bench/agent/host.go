package agent

import (
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/meshd/meshd/bench/sheet"
	"github.com/meshd/meshd/internal/lab"
)

// host is a daemon in a namespace of its own, whose traffic stays on loopback.
type host struct {
	*lab.Daemon
	scenario
	idleFor time.Duration
	reloads int
	note    string // on the last measure
	owned   []io.Closer
}

func (h *host) open(s *sheet.Sheet, what scenario) error {
	// An idle agent may poll only every 5 s, which a shorter sample would miss or overweigh.
	h.scenario, h.idleFor = what, sheet.Pick(s, 10*time.Second, 200*time.Millisecond)
	n, err := lab.NewNamespace()
	if err != nil {
		return err
	}
	h.owned = append(h.owned, n)
	if h.Daemon, err = lab.NewDaemon(n, s.Binary, what.config); err != nil {
		return err
	}
	h.owned = append(h.owned, h.Daemon)
	return nil
}

func (h *host) bringUp(ctx context.Context) error {
	if err := h.Start(ctx); err != nil || h.load == nil {
		return err
	}
	return h.load(ctx, h)
}

// verify fails unless the daemon holds what the scenario says, to within a sampled gauge's error.
func (h *host) verify(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	var got float64
	var scrapeErr error
	err := lab.Await(ctx, func() bool {
		var m lab.Metrics
		m, scrapeErr = h.Metrics()
		got = m.Sum(h.metric[0], h.metric[1:]...)
		return scrapeErr != nil || math.Abs(got/float64(h.count)-1) <= 0.05
	})
	if err != nil {
		return fmt.Errorf("%v adds up to %.0f, and should be %d", h.metric, got, h.count)
	}
	return scrapeErr
}

func (h *host) takeNote() string {
	note := h.note
	h.note = ""
	return note
}

func (h *host) close() {
	for _, c := range slices.Backward(h.owned) {
		c.Close()
	}
}
