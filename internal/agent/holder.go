package agent

import (
	"context"
	"errors"
	"fmt"

	"github.com/meshd/meshd/internal/dataplane"
	"github.com/meshd/meshd/internal/wire"
	"github.com/meshd/meshd/pkg/policy"
)

// holder is the TAP and the two loops that use it. It exists only while some rule needs it.
type holder struct {
	wire      *wire.Wire
	releasing *task
	errands   *task
}

func (a *agent) openHolderFor(rules []policy.Rule) error {
	if a.holder != nil || !dataplane.NeedsWire(rules) {
		return nil
	}
	w, err := wire.Open()
	if err != nil {
		return err
	}
	if err = a.loader.AttachWire(w.Index()); err == nil {
		err = a.plane.UseWire(w.Index())
	}
	if err != nil {
		return errors.Join(fmt.Errorf("connect the TAP device: %w", err), w.Close())
	}
	a.plane.Heartbeat()
	a.holder = &holder{
		wire: w,
		releasing: startTask(func(ctx context.Context) {
			if err := w.Run(ctx, a.plane); err != nil {
				a.Log.Error("the TAP device failed", "error", err)
			}
		}),
		errands: a.keepRunning("end timed-out calls", func(ctx context.Context) error { return a.plane.Errands(ctx, w.Send) }),
	}
	return nil
}

// closeHolder releases what is held. The kernel stops sending first, so that nothing is left behind.
func (a *agent) closeHolder() {
	if a.holder == nil {
		return
	}
	a.plane.StopHolding()
	a.holder.errands.stop()
	a.holder.releasing.stop()
	if err := a.holder.wire.Close(); err != nil {
		a.Log.Warn("cannot close the TAP device", "error", err)
	}
	a.holder = nil
}

// broken reports whether the TAP has failed, as it does when someone deletes it.
func (h *holder) broken() bool {
	select {
	case <-h.releasing.done:
		return true
	default:
		return false
	}
}
