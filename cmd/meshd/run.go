package main

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/internal/agent"
	"github.com/meshd/meshd/pkg/policy"
)

func newRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the daemon",
		Long: "Run enforces a config until it is stopped. SIGHUP reloads it. SIGTERM and SIGINT detach and exit.\n" +
			"SIGUSR2 exits and leaves the rules in force for the next agent.",
		Args: wantArgs(0, 0),
	}
	config := addConfigFlag(cmd)
	policy.AddFlags(cmd.Flags())
	format := cmd.Flags().String("log-format", "text", "the `format` of the log: text or json")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		log, err := newLogger(cmd.ErrOrStderr(), *format)
		if err != nil {
			return err
		}
		slog.SetDefault(log) // for net/http, and whatever else has no logger of its own
		// Go dies at a write to a closed stderr, as when Ctrl-C has ended the tee that read it.
		signal.Ignore(syscall.SIGPIPE)
		signals := make(chan os.Signal, len(agent.Signals))
		signal.Notify(signals, agent.Signals...)
		defer signal.Stop(signals)
		return agent.Run(agent.Options{
			ConfigFile: *config,
			Load:       func() (*policy.Policy, error) { return policy.Load(*config, cmd.Flags()) },
			Signals:    signals, Version: buildVersion(), Log: log,
		})
	}
	return cmd
}

func newLogger(out io.Writer, format string) (*slog.Logger, error) {
	switch format {
	case "text":
		return slog.New(slog.NewTextHandler(out, nil)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(out, nil)), nil
	}
	return nil, usageError{fmt.Errorf("--log-format: there is no format %q; write text or json", format)}
}
