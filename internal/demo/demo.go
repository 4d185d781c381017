// Package demo shows the real daemon at work on real traffic, in namespaces of its own.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/meshd/meshd/internal/lab"
)

// Run plays the demo on out. The process must be meshd itself, after lab.Isolate. It is an error if
// the measurements do not bear out what the demo says.
func Run(ctx context.Context, out io.Writer) error {
	s := newScreen(out)
	s.say("meshd demo: the real daemon on real traffic, in throw-away network namespaces.")
	for _, act := range []func(context.Context, *screen) error{showFlood, showCascade} {
		err := act(ctx, s)
		if ctx.Err() != nil {
			return errors.New("interrupted; nothing is left behind")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// props holds what an act has to put away.
type props []io.Closer

func (p *props) keep(c io.Closer) { *p = append(*p, c) }

// close puts away the newest first. What fails to close still goes with the process.
func (p *props) close() {
	for _, c := range slices.Backward(*p) {
		_ = c.Close()
	}
}

func (p *props) startDaemon(ctx context.Context, n *lab.Namespace, config string) (*lab.Daemon, error) {
	daemon, err := lab.NewDaemon(n, lab.Self, "rules:\n"+config)
	if err != nil {
		return nil, err
	}
	p.keep(daemon)
	return daemon, daemon.Start(ctx)
}

// claim returns an error unless it holds.
func claim(holds bool, what string) error {
	if holds {
		return nil
	}
	return fmt.Errorf("the measurements do not show that %s", what)
}

// pace calls f n times, on a schedule that a late call does not shift, or until ctx ends.
func pace(ctx context.Context, start time.Time, every time.Duration, n int, f func(due time.Duration)) {
	for i := 0; i < n && ctx.Err() == nil; i++ {
		due := time.Duration(i) * every
		select {
		case <-ctx.Done():
		case <-time.After(time.Until(start.Add(due))):
			f(due)
		}
	}
}
