package lifecycle

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/meshd/meshd/internal/lab"
	"github.com/meshd/meshd/internal/lab/labtest"
)

// stream makes one call after another, until the first that goes wrong.
type stream struct {
	calls atomic.Int64
	ended atomic.Bool
}

const (
	streamPause    = time.Millisecond
	streamMaxCalls = 1_000_000
)

func (st *stream) run(ctx context.Context, t *testing.T, call func(n int) error) {
	defer st.ended.Store(true)
	for n := 0; n < streamMaxCalls && ctx.Err() == nil; n++ {
		if err := call(n); err != nil {
			t.Errorf("call %d: %v", n, err)
			return
		}
		st.calls.Add(1)
		time.Sleep(streamPause)
	}
}

// underLoad makes changes while three streams run: datagrams and requests that must all get
// through, and connections to a spent limit that must all be refused. Each change is given a config
// that differs from the last in its other rules, and so in the places of these.
func underLoad(t *testing.T, changes int, change func(d *lab.Daemon, config string)) {
	config := func(n int) string {
		var all []string
		for i := range n % 4 {
			all = append(all, quota(7000+n+i, 1))
		}
		return "xdp: true\n" + rules(append(all,
			quota(portA, 5),
			fmt.Sprintf("{name: web, protocol: http, inbound: {port: %d}, limits: [{token_bucket: {rate: 100000/s}}], bulkhead: {max_requests: 1}}", portB),
			fmt.Sprintf("{name: datagrams, protocol: udp, inbound: {port: %d}, limits: [{per: source, token_bucket: {rate: 100000/s}}]}", portC),
		)...)
	}
	s := newSite(t, lab.Veth)
	d := labtest.Daemon(t, s.Server, config(0))
	s.expectAdmitted(at(portA), 5)

	inbox, web := s.inbox(), s.open(at(portB))
	responses := bufio.NewReader(web)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	var (
		datagrams, requests, refusals stream
		wg                            sync.WaitGroup
	)
	stop := func() { cancel(); wg.Wait() }
	defer stop()
	wg.Go(func() {
		datagrams.run(ctx, t, func(n int) error {
			_, err := io.WriteString(inbox.client, strconv.Itoa(n))
			return errors.Join(err, inbox.receive(strconv.Itoa(n)))
		})
	})
	wg.Go(func() {
		requests.run(ctx, t, func(int) error {
			_, err := io.WriteString(web, "GET / HTTP/1.1\r\nHost: a\r\n\r\n")
			return errors.Join(err, web.SetDeadline(time.Now().Add(labtest.Patience)), expectOK(responses))
		})
	})
	wg.Go(func() {
		refusals.run(ctx, t, func(int) error {
			conn, err := s.dial(at(portA))
			if err == nil {
				return errors.Join(errors.New("a spent limit admitted a connection"), conn.Close())
			}
			if errors.Is(err, syscall.ECONNREFUSED) {
				return nil
			}
			return err
		})
	})

	for n := 1; n <= changes && !t.Failed(); n++ {
		before := datagrams.calls.Load()
		change(d, config(n))
		labtest.Eventually(t, "more load", func() bool { return datagrams.calls.Load() > before || datagrams.ended.Load() })
	}
	stop()

	for rule, want := range map[string]int64{"quota-8001": 5, "web": requests.calls.Load(), "datagrams": datagrams.calls.Load()} {
		if got := labtest.Metric(t, d, "meshd_admitted_total", "rule="+rule); got != float64(want) || want == 0 {
			t.Errorf("rule %s counted %v of the %d calls that got through", rule, got, want)
		}
	}
	if got, tried := labtest.Metric(t, d, "meshd_refused_total", "rule=quota-8001"), refusals.calls.Load(); got < float64(tried) || tried == 0 {
		t.Errorf("counted %v of %d refusals", got, tried)
	}
}

func expectOK(responses *bufio.Reader) error {
	response, err := http.ReadResponse(responses, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	return nil
}

func unlessShort(full, short int) int {
	if testing.Short() {
		return short
	}
	return full
}

func TestReloadsUnderLoadLoseNoPacketAndResetNoLimit(t *testing.T) {
	t.Parallel()
	underLoad(t, unlessShort(100, 10), func(d *lab.Daemon, config string) { reload(t, d, config) })
}

func TestHandoversUnderLoadLoseNoPacketAndResetNoLimit(t *testing.T) {
	t.Parallel()
	underLoad(t, unlessShort(20, 2), func(d *lab.Daemon, config string) {
		labtest.Check(t, d.WriteConfig(config))
		restart(t, d, syscall.SIGUSR2)
	})
}
