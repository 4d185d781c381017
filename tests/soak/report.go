package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// printReport fails if any check did.
func printReport(out io.Writer, services []*service, faults map[string]int, checks []check) error {
	var counts []string
	for _, name := range slices.Sorted(maps.Keys(faults)) {
		counts = append(counts, fmt.Sprintf("%d %s", faults[name], name))
	}
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "\nFaults: %s.\n\n", strings.Join(counts, ", "))

	fmt.Fprintln(w, "RULE\tPROTOCOL\tCALLS\tSERVED\tLONGEST OUTAGE\tPEAK OF LIMIT\tCONNECTIONS\tREQUESTS")
	for _, s := range services {
		s.books.update(func(l *ledger) {
			fmt.Fprintf(w, "%s\t%s\t%d\t%d\t%s\t%.0f%%\t%s\t%s\n", s.name, s.protocol, l.calls, l.served,
				l.longestGap.Round(100*time.Millisecond), 100*l.meter.peak,
				peakOf(l.connections, s.maxConnections), peakOf(l.requests, s.maxRequests))
		})
	}
	fmt.Fprintln(w)

	var failure error
	for _, c := range checks {
		mark, lines := "ok", []string{c.measured}
		if len(c.broken) > 0 {
			mark, lines, failure = "FAIL", c.broken, errors.New("a check failed")
		}
		fmt.Fprintf(w, "%s\t%s\t%s\n", mark, c.promise, strings.ReplaceAll(strings.Join(lines, "\n"), "\n", "\n\t\t"))
	}
	return errors.Join(w.Flush(), failure)
}

func peakOf(o occupancy, bound int) string {
	if bound == 0 {
		return "-"
	}
	most, _ := o.peak()
	return fmt.Sprintf("%d of %d", most, bound)
}
