package main

import (
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/internal/demo"
	"github.com/meshd/meshd/internal/lab"
)

func newDemoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Show the daemon at work on real traffic, in namespaces of its own",
		Long: `Limits a flood, then stops a hung service from taking down its callers.

It needs root and takes about 20 seconds. It touches none of this host's interfaces, and leaves
nothing behind however it ends. It exits with status 1 if its measurements do not bear it out.`,
		Args: wantArgs(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := lab.Isolate(); err != nil {
				return err
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
			defer stop()
			return demo.Run(ctx, cmd.OutOrStdout())
		},
	}
}
