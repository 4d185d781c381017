package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/internal/control"
	"github.com/meshd/meshd/pkg/policy"
)

const (
	flagConfig        = "config"
	flagControlSocket = "control-socket"
	flagPinDir        = "pin-dir"
)

// addConfigFlag adds -c and returns where its value will be.
func addConfigFlag(cmd *cobra.Command) *string {
	path := cmd.Flags().StringP(flagConfig, "c", policy.DefaultPath, "the config `file`")
	cobra.CheckErr(cmd.MarkFlagFilename(flagConfig, "yaml", "yml", "toml", "json"))
	return path
}

// addClientFlags adds the flags by which a command finds the daemon, and returns a function that finds it.
func addClientFlags(cmd *cobra.Command) func() (*control.Client, error) {
	config := addConfigFlag(cmd)
	cmd.Flags().String(flagControlSocket, policy.DefaultControlSocket, "the daemon's socket `path`, instead of the config's")
	cobra.CheckErr(cmd.MarkFlagFilename(flagControlSocket))
	return func() (*control.Client, error) {
		_, socket := policy.Locate(*config, cmd.Flags())
		return control.NewClient(socket), checkLocatable(cmd, *config, flagControlSocket)
	}
}

// addPinDirFlags adds the flags by which a command finds the pins, and returns a function that finds them.
func addPinDirFlags(cmd *cobra.Command) func() (string, error) {
	config := addConfigFlag(cmd)
	cmd.Flags().String(flagPinDir, policy.DefaultPinDir, "the `directory` of meshd's pins, instead of the config's")
	cobra.CheckErr(cmd.MarkFlagDirname(flagPinDir))
	return func() (string, error) {
		pinDir, _ := policy.Locate(*config, cmd.Flags())
		return pinDir, checkLocatable(cmd, *config, flagPinDir)
	}
}

// checkLocatable refuses a -c that cannot be read, unless the setting was given another way. A slip
// in the file's name would otherwise aim the command at the default daemon.
func checkLocatable(cmd *cobra.Command, config, setting string) error {
	variable := "MESHD_" + strings.ToUpper(strings.ReplaceAll(setting, "-", "_"))
	if !cmd.Flags().Changed(flagConfig) || cmd.Flags().Changed(setting) || os.Getenv(variable) != "" {
		return nil
	}
	file, err := os.Open(config)
	if err != nil {
		return usageError{fmt.Errorf("%w; name a readable config, or give --%s", err, setting)}
	}
	return file.Close()
}
