package calls

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"time"

	"golang.org/x/sys/unix"

	"github.com/meshd/meshd/bench/sheet"
)

const (
	bulkChunk  = 256 << 10
	bulkChunks = 128
)

const bulkRule = `
- name: bulk
  outbound: {to: "%s:%d"}
  bulkhead: {max_connections: 1000}
  timeouts: {connect: 1s, idle: 1m}
  breaker: {}
`

func measureBulk(r *rig) error {
	rounds := sheet.Pick(r.sheet, 200, 5)
	listener, err := r.listen(firstPort)
	if err != nil {
		return err
	}
	if err := r.guard(fmt.Sprintf(bulkRule, guardedHost, firstPort)); err != nil {
		return err
	}
	out, in := bytes.Repeat([]byte("x"), bulkChunk), make([]byte, bulkChunk)
	times, err := alternate(r, rounds, routesTo(firstPort), func(via route) (time.Duration, error) {
		return r.transfer(via, listener, out, in)
	})
	if err != nil {
		return err
	}
	kept := func(i int) float64 {
		shares := make([]float64, rounds)
		for round := range shares {
			shares[round] = 100 * float64(times[direct][round]) / float64(times[i][round])
		}
		return sheet.Median(shares)
	}
	r.sheet.Table(tcpTable).Add(sheet.Figure{
		Name: "Throughput that one bulk stream keeps", Unit: "%", Value: kept(guarded),
		Note: fmt.Sprintf("direct %.1f Gbit/s; direct again %.1f%%",
			8*bulkChunk*bulkChunks/float64(sheet.Median(times[direct]).Nanoseconds()), kept(control)),
	}.AtLeast(95))
	return r.expect(1+rounds, "meshd_calls_total", "outcome=success")
}

// transfer times a stream until the server has read all of it. Each has a connection of its own, since
// the buffer sizes that one settles on would favour or hinder its route in every round.
func (r *rig) transfer(via route, listener socket, out, in []byte) (time.Duration, error) {
	sender, err := dial(unix.SOCK_STREAM, via.address)
	if err != nil {
		return 0, err
	}
	defer sender.Close()
	receiver, err := listener.accept()
	if err != nil {
		return 0, err
	}
	defer receiver.Close()

	var end time.Time
	received := make(chan error)
	go func() {
		received <- onCPU(r.serverCPU, func() (err error) {
			for i := 0; i < bulkChunks && err == nil; i++ {
				_, err = io.ReadFull(receiver, in)
			}
			end = time.Now()
			return err
		})
	}()
	start := time.Now()
	for i := 0; i < bulkChunks && err == nil; i++ {
		err = sender.send(out)
	}
	err = cmp.Or(err, <-received)
	return end.Sub(start), err
}
