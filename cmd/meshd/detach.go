package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/internal/display"
	"github.com/meshd/meshd/pkg/loader"
)

func newDetachCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "detach",
		Short: "Remove every hook and pin that a stopped daemon left",
		Long: "Remove every hook and pin that a stopped daemon left, after which no traffic is guarded.\n" +
			"It needs no daemon and no valid config, and works on the state of any version.",
		Args: wantArgs(0, 0),
	}
	locate := addPinDirFlags(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		pinDir, err := locate()
		if err != nil {
			return err
		}
		result := "Removed the hooks and pins of %s.\n"
		if _, err := os.Stat(pinDir); errors.Is(err, fs.ErrNotExist) {
			result = "Nothing is pinned at %s.\n"
		}
		if err := loader.Detach(pinDir); err != nil {
			return err
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), result, display.Plain(pinDir))
		return err
	}
	return cmd
}
