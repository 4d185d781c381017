package agent

import (
	"context"
	"time"
)

// task is a goroutine that can be stopped and waited for. A nil task is one that never started.
type task struct {
	cancel context.CancelFunc
	done   chan struct{}
}

func startTask(run func(context.Context)) *task {
	ctx, cancel := context.WithCancel(context.Background())
	t := &task{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(t.done)
		run(ctx)
	}()
	return t
}

func (t *task) stop() {
	if t != nil {
		t.cancel()
		<-t.done
	}
}

// keepRunning starts a task that runs again, ever less eagerly, whenever it fails.
func (a *agent) keepRunning(job string, run func(context.Context) error) *task {
	return startTask(func(ctx context.Context) {
		for pause := upkeepEvery; ; pause = min(2*pause, time.Minute) {
			err := run(ctx)
			if ctx.Err() != nil {
				return
			}
			a.Log.Error("cannot "+job, "error", err, "retry_in", pause.String())
			select {
			case <-time.After(pause):
			case <-ctx.Done():
				return
			}
		}
	})
}

// wakeup merges any number of notices into one, and never blocks the sender.
type wakeup chan struct{}

func newWakeup() wakeup { return make(wakeup, 1) }

func (w wakeup) send() {
	select {
	case w <- struct{}{}:
	default:
	}
}
