// Command shapes sends the same bursts through a token bucket, a leaky bucket and a sliding window on
// the real data plane, and plots what comes out. It needs root, and works in namespaces of its own.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/meshd/meshd/internal/lab"
)

func main() {
	binary := flag.String("meshd", cmp.Or(os.Getenv("MESHD_BINARY"), "bin/meshd"), "the meshd `binary` to measure")
	output := flag.String("o", "docs/algorithms.svg", "the `file` to write")
	flag.Parse()
	if err := run(*binary, *output); err != nil {
		fmt.Fprintln(os.Stderr, "shapes:", err)
		os.Exit(1)
	}
}

func run(binary, output string) error {
	if err := lab.Isolate(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	traces, err := measure(ctx, binary)
	if err != nil {
		return err
	}
	for _, t := range traces {
		fmt.Printf("%-16s%s\n", t.name, t.summary())
	}
	return os.WriteFile(output, plot(traces), 0o644)
}
