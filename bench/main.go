// Command bench measures meshd beside its peers. It needs root, and works in namespaces of its own.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/meshd/meshd/bench/agent"
	"github.com/meshd/meshd/bench/calls"
	"github.com/meshd/meshd/bench/fleet"
	"github.com/meshd/meshd/bench/packet"
	"github.com/meshd/meshd/bench/sheet"
	"github.com/meshd/meshd/internal/lab"
)

var suites = slices.Concat(
	packet.Suites,
	agent.Suites,
	fleet.Suites,
	calls.Suites,
)

// suitePatience bounds a suite that hangs.
const suitePatience = 5 * time.Minute

// request is the command line.
type request struct {
	sheet.Options
	suites []sheet.Suite
	format string
	chart  string // a file, or empty for none
}

func main() {
	r, err := parse()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	if err := r.run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parse() (r request, err error) {
	var names []string
	for _, s := range suites {
		names = append(names, s.Name)
	}
	flag.Usage = func() {
		fmt.Fprintf(os.Stderr, "usage: bench [flags] [suite ...]\nThe suites, all by default: %v\n", names)
		flag.PrintDefaults()
	}
	flag.StringVar(&r.Binary, "meshd", cmp.Or(os.Getenv("MESHD_BINARY"), "bin/meshd"), "the meshd `binary` to measure")
	flag.BoolVar(&r.Quick, "quick", false, "only check that everything runs; the figures mean little")
	flag.StringVar(&r.format, "format", "text", "text, markdown or json")
	flag.StringVar(&r.chart, "chart", "", "draw the suite textbook in this SVG `file`")
	flag.Func("run", "measure only the cells whose names match this `regexp`", func(text string) (err error) {
		r.Cells, err = regexp.Compile(text)
		return err
	})
	flag.Parse()

	if !slices.Contains([]string{"text", "markdown", "json"}, r.format) {
		return r, fmt.Errorf("there is no format %q; give text, markdown or json", r.format)
	}
	for _, name := range flag.Args() {
		i := slices.Index(names, name)
		if i < 0 {
			return r, fmt.Errorf("there is no suite %q; give flags first, then any of %v", name, names)
		}
		r.suites = append(r.suites, suites[i])
	}
	if r.suites == nil {
		r.suites = suites
	}
	r.Binary, err = filepath.Abs(r.Binary)
	return r, err
}

// run fails if a suite could not finish. A missed target is a result, not a failure.
func (r request) run() error {
	if err := lab.Isolate(); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	machine, err := sheet.ThisMachine()
	if err != nil {
		return err
	}
	if r.format != "json" {
		fmt.Println(machine)
	}

	var sheets []*sheet.Sheet
	var failures []error
	for _, suite := range r.suites {
		s, err := r.runSuite(ctx, suite)
		sheets, failures = append(sheets, s), append(failures, err)
		if ctx.Err() != nil {
			break
		}
	}
	return errors.Join(append(failures, r.conclude(machine, sheets), r.draw(machine, sheets))...)
}

func (r request) draw(machine sheet.Machine, sheets []*sheet.Sheet) error {
	if r.chart == "" {
		return nil
	}
	for _, s := range sheets {
		if t := s.Table(packet.Headline); len(t.Figures) > 0 {
			return os.WriteFile(r.chart, t.Chart(machine.String()), 0o644)
		}
	}
	return errors.New("there is nothing to draw: the chart needs the suite textbook")
}

func (r request) runSuite(ctx context.Context, suite sheet.Suite) (*sheet.Sheet, error) {
	ctx, cancel := context.WithTimeout(ctx, suitePatience)
	defer cancel()
	s := &sheet.Sheet{Options: r.Options, Suite: suite.Name}
	err := suite.Run(ctx, s)
	if err != nil {
		s.Error, err = err.Error(), fmt.Errorf("the suite %s did not finish", suite.Name)
	}
	switch r.format {
	case "text":
		s.WriteText(os.Stdout)
	case "markdown":
		s.WriteMarkdown(os.Stdout)
	}
	return s, err
}

func (r request) conclude(machine sheet.Machine, sheets []*sheet.Sheet) error {
	if r.format == "json" {
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetIndent("", "  ")
		return encoder.Encode(struct {
			Machine sheet.Machine  `json:"machine"`
			Quick   bool           `json:"quick"`
			Sheets  []*sheet.Sheet `json:"sheets"`
		}{machine, r.Quick, sheets})
	}
	var figures, met, missed int
	for _, s := range sheets {
		for _, t := range s.Tables {
			for _, f := range t.Figures {
				figures++
				if f.Missed() {
					missed++
				} else if f.Target.Met {
					met++
				}
			}
		}
	}
	if figures == 0 {
		return errors.New("nothing was measured")
	}
	fmt.Printf("\n%d figures; %d targets met, %d missed.\n", figures, met, missed)
	if r.Quick {
		fmt.Println("This was a quick run: do not quote its figures.")
	}
	return nil
}
