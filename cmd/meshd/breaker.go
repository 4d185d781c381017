package main

import (
	"fmt"
	"net/netip"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/internal/control"
	"github.com/meshd/meshd/internal/display"
)

// breakerResults tells the user what each order has led to.
var breakerResults = map[control.Force]string{
	control.ForceOpen:   "forced open; no call passes until 'meshd breaker auto'",
	control.ForceClosed: "forced closed; it will not open until 'meshd breaker auto'",
	control.ForceAuto:   "automatic again",
}

func newBreakerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "breaker open|close|auto RULE [ENDPOINT]",
		Short: "Force a breaker open or closed, or hand it back",
		Long: "Force a breaker open or closed, or hand it back with auto.\n" +
			"Without an endpoint, the order holds for all of the rule's endpoints, also those not yet called.",
		Example: "  meshd breaker open suggestions 10.0.1.5:8080\n  meshd breaker auto suggestions",
		Args:    wantArgs(2, 3),
	}
	connect := addClientFlags(cmd)
	cmd.ValidArgsFunction = completeBreaker(connect)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		to, rule := control.Force(args[0]), args[1]
		result, known := breakerResults[to]
		if !known {
			return usageError{fmt.Errorf("%q is not open, close or auto", args[0])}
		}
		endpoint, name, err := parseEndpoint(args[2:])
		if err != nil {
			return err
		}
		client, err := connect()
		if err != nil {
			return err
		}
		if err := client.ForceBreaker(cmd.Context(), rule, endpoint, to); err != nil {
			return err
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s, %s: %s.\n", display.Plain(rule), name, result)
		return err
	}
	return cmd
}

// parseEndpoint reads the optional last argument, and says what it stands for.
func parseEndpoint(args []string) (endpoint netip.AddrPort, name string, err error) {
	if len(args) == 0 {
		return netip.AddrPort{}, "all endpoints", nil
	}
	endpoint, err = netip.ParseAddrPort(args[0])
	if err != nil {
		return endpoint, "", usageError{fmt.Errorf(
			"%q is not an endpoint; write an address and a port, as in 10.0.0.5:5432 or [2001:db8::7]:8080", args[0])}
	}
	endpoint = netip.AddrPortFrom(endpoint.Addr().Unmap().WithZone(""), endpoint.Port())
	return endpoint, endpoint.String(), nil
}
