package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/internal/control"
	"github.com/meshd/meshd/internal/display"
)

func newReloadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reload",
		Short: "Make the daemon read its config again, and report the result",
		Long: "Make the daemon read its config again, and report the result.\n" +
			"It reads the file that it was started with; -c only finds its socket. A bad file changes nothing.",
		Args: wantArgs(0, 0),
	}
	connect := addClientFlags(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client, err := connect()
		if err != nil {
			return err
		}
		rules, err := client.Reload(cmd.Context())
		if _, refused := errors.AsType[*control.Error](err); refused {
			return fmt.Errorf("not reloaded; the rules from before are still in force:\n%w", err)
		}
		if err != nil {
			return err
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "Reloaded: %s in force.\n", display.Count(rules, "rules"))
		return err
	}
	return cmd
}
