package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/internal/display"
)

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show hooks, rules and counters, breakers, and who is being refused",
		Args:  wantArgs(0, 0),
	}
	connect := addClientFlags(cmd)
	asJSON := cmd.Flags().Bool("json", false, "print one JSON document, with every list whole")
	withFleet := cmd.Flags().Bool("cluster", false, "also list the fleet's hosts, their shares and their open breakers")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client, err := connect()
		if err != nil {
			return err
		}
		status, err := client.Status(cmd.Context())
		if err != nil {
			return err
		}
		// What this host knows is worth showing even while the fleet's server is away.
		var fleetErr error
		if *withFleet {
			fleet, err := client.Fleet(cmd.Context())
			if fleetErr = err; err == nil {
				status.Fleet = &fleet
			}
		}
		if *asJSON {
			err = display.JSON(cmd.OutOrStdout(), &status, "  ")
		} else {
			err = display.Status(cmd.OutOrStdout(), &status)
		}
		return errors.Join(err, fleetErr)
	}
	return cmd
}
