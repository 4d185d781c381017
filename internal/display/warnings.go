package display

import (
	"fmt"
	"strings"

	"github.com/meshd/meshd/internal/cluster"
	"github.com/meshd/meshd/internal/control"
)

const maxErrorLines = 5

// writeWarnings says where the daemon is not doing what its config asks.
func writeWarnings(out *strings.Builder, s *control.Status) {
	var lines []string
	warn := func(when bool, text string) {
		if when {
			lines = append(lines, "! "+Plain(text))
		}
	}

	if s.Config.LastError != "" {
		warn(true, "The last reload failed, so the rules from before it are still in force:")
		problems := Lines(s.Config.LastError)
		if cut := len(problems) - maxErrorLines; cut > 0 {
			problems = append(problems[:maxErrorLines], "and "+number(cut)+" more; meshd check lists them all")
		}
		lines = append(lines, "    "+strings.Join(problems, "\n    "))
	}
	warn(len(s.Interfaces) == 0, "No interface is attached, so no traffic is guarded.")
	warn(len(s.Config.Unresolved) > 0, "Not guarded until DNS gives an address: "+Some(s.Config.Unresolved, 5)+".")
	if c := s.Cluster; c != nil {
		warn(c.State == cluster.StateAway, "The fleet's server is away, so this host keeps to an even share: "+c.Error)
	}
	plane := s.DataPlane
	warn(plane.Untracked > 0, "A full table has left "+Count(plane.Untracked, "calls")+" unguarded.")
	warn(plane.QueueOverflow > 0, "Queues refused "+Count(plane.QueueOverflow, "packets")+" for want of memory or of an agent to hold them.")
	var unframed []string
	for i := range s.Rules {
		if r := &s.Rules[i]; r.Unframed > 0 {
			unframed = append(unframed, fmt.Sprintf("%s (%s)", r.Name, Count(r.Unframed, "connections")))
		}
	}
	warn(len(unframed) > 0, "Traffic that is not plaintext HTTP/1.x met an http rule: "+Some(unframed, 5)+".")

	if len(lines) > 0 {
		fmt.Fprintf(out, "\n%s\n", strings.Join(lines, "\n"))
	}
}
