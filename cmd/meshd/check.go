package main

import (
	"bufio"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/internal/dataplane"
	"github.com/meshd/meshd/pkg/policy"
)

func newCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Validate a config and explain each rule",
		Long: "Check reads a config as run would, flags and MESHD_* variables included, and says what each rule does.\n" +
			"It needs no root and changes nothing. Warnings go to standard error and leave the exit status at 0.",
		Args: wantArgs(0, 0),
	}
	config := addConfigFlag(cmd)
	policy.AddFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		p, err := policy.Load(*config, cmd.Flags())
		if err != nil {
			return err
		}
		if err := dataplane.Check(p.Rules); err != nil {
			return usageError{err}
		}
		if err := explain(cmd.OutOrStdout(), p); err != nil {
			return fmt.Errorf("writing the explanation: %w", err)
		}
		for _, warning := range p.Warnings() {
			cmd.PrintErrln("warning:", warning)
		}
		return nil
	}
	return cmd
}

func explain(out io.Writer, p *policy.Policy) error {
	w := bufio.NewWriter(out) // it keeps the first error for Flush
	_, _ = fmt.Fprintf(w, "The config is valid.\n  %s\n", strings.Join(p.Explain(), "\n  "))
	for i := range p.Rules {
		_, _ = fmt.Fprintf(w, "\nRule %q\n  %s\n", p.Rules[i].Name, strings.Join(p.Rules[i].Explain(), "\n  "))
	}
	return w.Flush()
}
