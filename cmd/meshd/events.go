package main

import (
	"context"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/internal/control"
	"github.com/meshd/meshd/internal/display"
)

func newEventsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "events",
		Short: "Follow refusals, timeouts and breaker transitions",
		Long: "Follow refusals, timeouts and breaker transitions until interrupted.\n" +
			"Refusals are sampled: a line that ends in x120 stands for 120 like it.",
		Args: wantArgs(0, 0),
	}
	connect := addClientFlags(cmd)
	asJSON := cmd.Flags().Bool("json", false, "print one JSON object a line")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client, err := connect()
		if err != nil {
			return err
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
		defer stop()
		context.AfterFunc(ctx, stop) // so that a second signal ends a write that is stuck
		return client.Events(ctx, func(event control.Event) error {
			if *asJSON {
				return display.JSON(cmd.OutOrStdout(), event, "")
			}
			return display.Event(cmd.OutOrStdout(), event)
		})
	}
	return cmd
}
