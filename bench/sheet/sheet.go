// Package sheet is where benchmark suites record their figures, and how the figures are printed.
package sheet

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
)

// Suite is a group of measurements that is run by name.
type Suite struct {
	Name string
	Run  func(context.Context, *Sheet) error
}

// Options is what the command line tells every suite.
type Options struct {
	Binary string         // the meshd to measure
	Quick  bool           // a smoke run: every step is taken, too briefly for its figure to count
	Cells  *regexp.Regexp // nil selects all
}

// Sheet holds the figures of one suite.
type Sheet struct {
	Options `json:"-"`

	Suite  string   `json:"suite"`
	Tables []*Table `json:"tables"`
	Error  string   `json:"error,omitempty"` // why the suite ended early
}

// Table is figures under one title.
type Table struct {
	Title   string   `json:"title"`
	Figures []Figure `json:"figures"`
}

// Table returns the table with this title, and starts it if there is none. Empty ones are not printed.
func (s *Sheet) Table(title string) *Table {
	for _, t := range s.Tables {
		if t.Title == title {
			return t
		}
	}
	s.Tables = append(s.Tables, &Table{Title: title})
	return s.Tables[len(s.Tables)-1]
}

// Add records a figure.
func (t *Table) Add(f Figure) { t.Figures = append(t.Figures, f) }

// Wants reports whether the named cell is to be measured. A suite asks before it sets the cell up.
func (o Options) Wants(cell string) bool { return o.Cells == nil || o.Cells.MatchString(cell) }

// Pick returns the count, length or list that suits a full run or a quick one.
func Pick[T any](s *Sheet, full, quick T) T {
	if s.Quick {
		return quick
	}
	return full
}

// Need returns an error that names the Debian package to install if a peer's program is missing.
func Need(program, debianPackage string) error {
	if _, err := exec.LookPath(program); err != nil {
		return fmt.Errorf("%s is missing; install the package %s", program, debianPackage)
	}
	return nil
}
