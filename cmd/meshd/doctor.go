package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/internal/display"
	"github.com/meshd/meshd/internal/host"
	"github.com/meshd/meshd/pkg/loader"
	"github.com/meshd/meshd/pkg/policy"
)

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the kernel, privileges, bpffs, config and interfaces, and say how to fix each lack",
		Args:  wantArgs(0, 0),
	}
	locate := addPinDirFlags(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		pinDir, err := locate()
		if err != nil {
			return err
		}
		config, patterns := examineConfig(cmd.Flag(flagConfig).Value.String())
		findings := append(loader.Diagnose(pinDir), config)
		findings = append(findings, examineInterfaces(patterns)...)

		text, lacks := listFindings(findings)
		if _, err := fmt.Fprint(cmd.OutOrStdout(), text); err != nil {
			return err
		}
		if lacks > 0 {
			return fmt.Errorf("%s to fix", display.Count(lacks, "things"))
		}
		return nil
	}
	return cmd
}

// examineConfig also returns the interfaces that the config asks for.
func examineConfig(path string) (loader.Finding, []string) {
	finding := loader.Finding{Name: "config", OK: true}
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		finding.Detail = "none at " + path + ", so the defaults were checked"
		return finding, nil
	}
	config, err := policy.Load(path, nil)
	if err != nil {
		finding.OK, finding.Detail = false, display.Lines(err.Error())[0]
		finding.Fix = "meshd check -c " + path + " lists every error"
		return finding, nil
	}
	finding.Detail = path + " has " + display.Count(len(config.Rules), "rules")
	return finding, config.Interfaces
}

// examineInterfaces makes a finding of each pattern. One with a wildcard may well match nothing yet.
func examineInterfaces(patterns []string) []loader.Finding {
	if len(patterns) == 0 {
		return []loader.Finding{examineMatch("interfaces", nil)}
	}
	var findings []loader.Finding
	for _, pattern := range patterns {
		findings = append(findings, examineMatch("interface "+pattern, []string{pattern}))
	}
	return findings
}

func examineMatch(name string, patterns []string) loader.Finding {
	links, err := host.Interfaces(patterns)
	switch {
	case err != nil:
		return loader.Finding{Name: name, Detail: err.Error(), Fix: "let meshd open netlink sockets"}
	case len(links) > 0:
		names := make([]string, len(links))
		for i, link := range links {
			names[i] = link.Attrs().Name
		}
		return loader.Finding{Name: name, OK: true, Detail: display.Some(names, 8)}
	case len(patterns) == 0:
		return loader.Finding{Name: name, Detail: "none has an address", Fix: "bring one up, or list some under interfaces in the config"}
	case strings.ContainsAny(patterns[0], "*?["):
		return loader.Finding{Name: name, OK: true, Detail: "none yet; each is attached when it appears"}
	}
	return loader.Finding{Name: name, Detail: "does not exist", Fix: "create it, or correct its name under interfaces in the config"}
}

func listFindings(findings []loader.Finding) (text string, lacks int) {
	width := 0
	for _, f := range findings {
		width = max(width, len(display.Plain(f.Name)))
	}
	var out strings.Builder
	line := func(mark, name, detail string) {
		fmt.Fprintf(&out, "%-4s  %-*s  %s\n", mark, width, display.Plain(name), display.Plain(detail))
	}
	for _, f := range findings {
		if f.OK {
			line("ok", f.Name, f.Detail)
			continue
		}
		lacks++
		line("FAIL", f.Name, f.Detail)
		line("", "", "fix: "+f.Fix)
	}
	return out.String(), lacks
}
