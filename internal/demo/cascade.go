package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/meshd/meshd/internal/lab"
)

const (
	hangStart     = 2 * time.Second
	hangEnd       = 9 * time.Second
	cascadeLength = 12 * time.Second

	requestEvery = 25 * time.Millisecond // for each page
	userPatience = time.Second

	cellTime  = 250 * time.Millisecond
	cells     = int(cascadeLength / cellTime)
	frameTime = 100 * time.Millisecond
)

const cascadeRule = `  - name: suggestions
    protocol: http
    outbound: {to: "` + addressC + `"}
    timeouts: {response: 250ms}
    breaker: {consecutive_failures: 5, open_for: 1s}
    fallback: {status: 200, body: "` + fallbackBody + `"}`

var cascadeStory = fmt.Sprintf(`Service A's /suggestions calls B, which calls C. A's /home needs neither.
Each has %d workers and no resilience code. Users wait %v. C hangs for %v.
Two copies run side by side; in one, meshd is on B's host with this rule:`, workers, userPatience, hangEnd-hangStart)

func showCascade(ctx context.Context, s *screen) error {
	s.introduce("2. A cascade", cascadeStory, cascadeRule)
	var p props
	defer p.close()
	unguarded, err := newChain(&p)
	if err != nil {
		return err
	}
	guarded, err := newChain(&p)
	if err != nil {
		return err
	}
	daemon, err := p.startDaemon(ctx, guarded.b, cascadeRule)
	if err != nil {
		return err
	}

	var (
		r        record
		running  sync.WaitGroup
		watchErr error
	)
	start := time.Now()
	running.Go(func() { unguarded.play(ctx, start, &r.without) })
	running.Go(func() { guarded.play(ctx, start, &r.with) })
	running.Go(func() { watchErr = watchBreaker(ctx, start, daemon, &r) })
	done := make(chan struct{})
	go func() {
		running.Wait()
		close(done)
	}()

	view := timeline{screen: s, record: &r}
	for finished := false; !finished; view.show() {
		select {
		case <-done:
			finished = true
		case <-time.After(frameTime):
		}
	}
	if err := errors.Join(ctx.Err(), watchErr); err != nil {
		return err
	}
	result := summarise(&r)
	s.say(result.lines(s)...)
	return result.verify()
}

// play puts the chain under steady load, hangs C for a while, and returns when every request has ended.
func (ch *chain) play(ctx context.Context, start time.Time, into *pages) {
	users := newClient(ch.a)
	users.Timeout = userPatience
	var requests sync.WaitGroup
	hung := false
	hang := func(want bool) {
		switch {
		case want && !hung:
			ch.hang.Lock()
		case hung && !want:
			ch.hang.Unlock()
		}
		hung = want
	}
	pace(ctx, start, requestEvery, int(cascadeLength/requestEvery), func(due time.Duration) {
		hang(hungAt(due))
		requests.Go(func() { into.home.add(due, visit(ctx, users, "/home")) })
		requests.Go(func() { into.suggestions.add(due, visit(ctx, users, "/suggestions")) })
	})
	hang(false)
	requests.Wait()
}

func hungAt(at time.Duration) bool { return at >= hangStart && at < hangEnd }

func visit(ctx context.Context, users *http.Client, path string) outcome {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+addressA+path, nil)
	if err != nil {
		return failed
	}
	response, err := users.Do(request)
	if err != nil {
		return failed
	}
	defer response.Body.Close()
	switch body, _ := io.ReadAll(response.Body); string(body) {
	case homeBody, suggestionsBody:
		return answered
	case fallbackBody:
		return fellBack
	default:
		return failed
	}
}

// watchBreaker reads the breaker's state from the daemon's metrics at the end of each cell.
func watchBreaker(ctx context.Context, start time.Time, daemon *lab.Daemon, into *record) (failure error) {
	pace(ctx, start.Add(cellTime), cellTime, cells, func(time.Duration) {
		metrics, err := daemon.Metrics()
		if err != nil {
			failure = fmt.Errorf("read the breaker's state: %w\n%s", err, daemon.Log())
		}
		current := closed
		for _, state := range []string{open, halfOpen} {
			if metrics.Sum("meshd_breaker_state", "state="+state) > 0 {
				current = state
			}
		}
		into.addState(current)
	})
	return failure
}
