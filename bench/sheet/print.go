package sheet

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
)

// WriteText prints the sheet as aligned tables.
func (s *Sheet) WriteText(w io.Writer) {
	s.write(w, "", func(rows [][]string) {
		aligned := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
		for _, row := range rows {
			fmt.Fprintln(aligned, "  "+strings.Join(row, "\t"))
		}
		aligned.Flush()
	})
}

// WriteMarkdown prints the sheet as Markdown tables.
func (s *Sheet) WriteMarkdown(w io.Writer) {
	s.write(w, "### ", func(rows [][]string) {
		fmt.Fprintln(w)
		for _, row := range slices.Insert(rows, 1, slices.Repeat([]string{"---"}, len(rows[0]))) {
			fmt.Fprintf(w, "| %s |\n", strings.Join(row, " | "))
		}
	})
}

func (s *Sheet) write(w io.Writer, titleMark string, writeRows func([][]string)) {
	for _, t := range s.Tables {
		if len(t.Figures) > 0 {
			fmt.Fprintf(w, "\n%s%s\n", titleMark, t.Title)
			writeRows(t.rows())
		}
	}
	if s.Error != "" {
		fmt.Fprintf(w, "\nThe suite %s did not finish: %s\n", s.Suite, s.Error)
	}
}

// rows returns the headings and then a row for each figure, without the columns that none fills.
func (t *Table) rows() [][]string {
	var peers []string
	for _, f := range t.Figures {
		for _, p := range f.Peers {
			if !slices.Contains(peers, p.Name) {
				peers = append(peers, p.Name)
			}
		}
	}
	rows := [][]string{slices.Concat([]string{"Figure", "meshd"}, peers, []string{"Target", "Result", "Note"})}
	for _, f := range t.Figures {
		rows = append(rows, f.row(peers))
	}
	for column := len(rows[0]) - 1; column >= 0; column-- {
		if !slices.ContainsFunc(rows[1:], func(row []string) bool { return row[column] != "" }) {
			for i := range rows {
				rows[i] = slices.Delete(rows[i], column, column+1)
			}
		}
	}
	return rows
}

func (f Figure) row(peers []string) []string {
	values := make([]string, len(peers))
	for _, p := range f.Peers {
		values[slices.Index(peers, p.Name)] = Quantity(p.Value, f.Unit)
	}
	var result string
	if f.Missed() {
		result = "MISSED"
	} else if f.Target.Met {
		result = "met"
	}
	return slices.Concat([]string{f.Name, Quantity(f.Value, f.Unit)}, values, []string{f.Target.Text, result, f.Note})
}
