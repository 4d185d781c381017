package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/internal/control"
	"github.com/meshd/meshd/internal/display"
	"github.com/meshd/meshd/pkg/policy"
)

// completionPatience is how long a press of Tab may wait for the daemon.
const completionPatience = 2 * time.Second

func newCompletionCommand() *cobra.Command {
	return &cobra.Command{
		Use:       "completion bash|zsh|fish",
		Short:     "Print a shell completion script",
		Example:   "  source <(meshd completion bash)",
		Args:      wantArgs(1, 1),
		ValidArgs: []cobra.Completion{"bash", "zsh", "fish"},
		RunE: func(cmd *cobra.Command, args []string) error {
			switch out := cmd.OutOrStdout(); args[0] {
			case "bash":
				return cmd.Root().GenBashCompletionV2(out, true)
			case "zsh":
				return cmd.Root().GenZshCompletion(out)
			case "fish":
				return cmd.Root().GenFishCompletion(out, true)
			}
			return usageError{fmt.Errorf("%q is not bash, zsh or fish", args[0])}
		},
	}
}

// completeBreaker offers the orders, then the rules that have a breaker, then the rule's endpoints.
func completeBreaker(connect func() (*control.Client, error)) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) == 0 {
			return []cobra.Completion{"open\trefuse every call", "close\tlet every call pass", "auto\thand it back"},
				cobra.ShellCompDirectiveNoFileComp
		}
		var words []cobra.Completion
		for _, rule := range knownRules(cmd, connect) {
			if len(args) == 1 && rule.Breaker {
				words = append(words, display.Plain(rule.Name))
			}
			if len(args) == 2 && rule.Name == args[1] {
				for _, endpoint := range rule.Endpoints {
					words = append(words, endpoint.Address.String())
				}
			}
		}
		return words, cobra.ShellCompDirectiveNoFileComp
	}
}

// knownRules asks the daemon, or else reads the config: a shell completes `sudo meshd` as the
// ordinary user, who cannot open the socket.
func knownRules(cmd *cobra.Command, connect func() (*control.Client, error)) []control.Rule {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionPatience)
	defer cancel()
	if client, err := connect(); err == nil {
		if status, err := client.Status(ctx); err == nil {
			return status.Rules
		}
	}
	config, err := policy.Load(cmd.Flag(flagConfig).Value.String(), nil)
	if err != nil {
		return nil
	}
	rules := make([]control.Rule, len(config.Rules))
	for i := range config.Rules {
		rules[i] = control.Rule{Name: config.Rules[i].Name, Breaker: config.Rules[i].Breaker != nil}
	}
	return rules
}
