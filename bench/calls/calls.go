// Package calls measures what callers see of breakers, timeouts, queues and HTTP rules: the real
// daemon on real sockets, beside nginx and HAProxy.
package calls

import (
	"context"
	"fmt"

	"github.com/meshd/meshd/bench/sheet"
)

// Suites are this package's benchmarks.
var Suites = []sheet.Suite{
	suite("breaker", cell{"verdict", measureVerdict}, cell{"refusal", measureRefusedConnect}),
	suite("timeouts", cell{"apart", measureTimeoutsApart}, cell{"burst", measureTimeoutBurst},
		cell{"together", measureTimeoutsTogether}),
	suite("tcp", cell{"redis", measureRedis}, cell{"bulk", measureBulk}),
	suite("queues", cell{"spacing", measureSpacing}, cell{"throughput", measureQueueThroughput}),
	suite("http", cell{"small", smallHeaders.measure}, cell{"headers", largeHeaders.measure},
		cell{"download", download.measure}, cell{"upload", upload.measure},
		cell{"wrk", measureWrk}, cell{"refusal", measureHTTPRefusal}),
}

// cell is one measurement. It has a rig to itself.
type cell struct {
	name    string
	measure func(*rig) error
}

func suite(name string, cells ...cell) sheet.Suite {
	return sheet.Suite{Name: name, Run: func(ctx context.Context, s *sheet.Sheet) error {
		for _, c := range cells {
			if !s.Wants(name + "/" + c.name) {
				continue
			}
			if err := withRig(ctx, s, c.measure); err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
		}
		return nil
	}}
}
