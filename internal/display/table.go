package display

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// table is one titled section. A column whose heading starts with > is aligned to the right, and
// one that is empty in every row is left out.
type table struct {
	title    string
	headings []string
	rows     []row
}

type row struct {
	cells  []string
	weight [2]uint64
}

func newTable(title string, headings ...string) *table {
	return &table{title: title, headings: headings}
}

func (t *table) add(cells ...string) { t.addWeighted(0, 0, cells...) }

// addWeighted adds a row that outlives lighter ones when the table is cut. Activity breaks ties in trouble.
func (t *table) addWeighted(trouble, activity uint64, cells ...string) {
	t.rows = append(t.rows, row{cells: cells, weight: [2]uint64{trouble, activity}})
}

// heaviest returns at most limit rows, in the order in which they were added.
func (t *table) heaviest(limit int) [][]string {
	order := make([]int, len(t.rows))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return slices.Compare(t.rows[b].weight[:], t.rows[a].weight[:]) })
	order = order[:min(limit, len(order))]
	slices.Sort(order)
	kept := make([][]string, len(order))
	for i, index := range order {
		for _, cell := range t.rows[index].cells {
			kept[i] = append(kept[i], Plain(cell))
		}
	}
	return kept
}

// writeTo writes nothing if there are no rows.
func (t *table) writeTo(out *strings.Builder, limit int) {
	if len(t.rows) == 0 {
		return
	}
	rows := t.heaviest(limit)
	lines := make([]string, 1+len(rows))
	for column, heading := range t.headings {
		if !slices.ContainsFunc(rows, func(cells []string) bool { return cells[column] != "" }) {
			continue
		}
		heading, right := strings.CutPrefix(heading, ">")
		cells, width := []string{heading}, len(heading)
		for _, r := range rows {
			cells = append(cells, r[column])
			width = max(width, utf8.RuneCountInString(r[column]))
		}
		if !right {
			width = -width
		}
		for i, cell := range cells {
			lines[i] += fmt.Sprintf("  %*s", width, cmp.Or(cell, "-"))
		}
	}
	fmt.Fprintf(out, "\n%s\n", Plain(t.title))
	for _, line := range lines {
		fmt.Fprintln(out, strings.TrimRight(line, " "))
	}
	if cut := len(t.rows) - len(rows); cut > 0 {
		fmt.Fprintf(out, "  and %s more; --json lists them all\n", number(cut))
	}
}
