package main

import (
	"fmt"

	"github.com/spf13/cobra"
)

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "meshd",
		Short:         "Rate limits, timeouts, bulkheads and circuit breakers in the kernel, with no proxy",
		Version:       buildVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate("meshd {{.Version}}\n")
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	root.AddCommand(
		newRunCommand(),
		newCheckCommand(),
		newStatusCommand(),
		newEventsCommand(),
		newReloadCommand(),
		newBreakerCommand(),
		newDetachCommand(),
		newDoctorCommand(),
		newDemoCommand(),
		newCompletionCommand(),
	)
	return root
}

// watchForBeginning returns a flag that is set once cobra has accepted the command line. Any error
// before that is bad usage.
func watchForBeginning(root *cobra.Command) *bool {
	began := new(bool)
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		// cobra would check these only after this hook.
		if err := cmd.ValidateRequiredFlags(); err != nil {
			return err
		}
		err := cmd.ValidateFlagGroups()
		*began = err == nil
		return err
	}
	return began
}

// wantArgs accepts from least to most arguments, and otherwise shows what they are.
func wantArgs(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		return nil
	}
}
