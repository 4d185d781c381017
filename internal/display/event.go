package display

import (
	"fmt"
	"io"
	"strings"

	"github.com/meshd/meshd/internal/control"
)

// Event writes one line: when, what, under which rule, between whom and why.
func Event(w io.Writer, e control.Event) error {
	_, err := fmt.Fprintf(w, "%s  %-10s  %s\n", e.Time.Format("15:04:05.000"), Plain(string(e.Kind)), Plain(describe(e)))
	return err
}

func describe(e control.Event) string {
	if e.Kind == control.EventMissed {
		return Count(e.Count, "events") + ", because this command read too slowly"
	}
	parts := []string{e.Rule}
	switch {
	case e.Caller.IsValid():
		parts = append(parts, e.Caller.String()+" -> "+e.Endpoint.String())
	case e.Endpoint.IsValid():
		parts = append(parts, e.Endpoint.String())
	default:
		parts = append(parts, "all endpoints")
	}
	if e.Kind == control.EventTransition {
		parts = append(parts, stateName(e.From)+" -> "+stateName(e.To))
	}
	if why := strings.TrimSpace(reason(e.Reason, e.Shadow)); why != "" {
		parts = append(parts, why)
	}
	if e.Count > 1 {
		parts = append(parts, "x"+number(e.Count))
	}
	return strings.Join(parts, "  ")
}
