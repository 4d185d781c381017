// Command meshd limits rates and breaks circuits in the kernel, for services that know nothing of it.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"

	"github.com/meshd/meshd/internal/control"
	"github.com/meshd/meshd/internal/display"
	"github.com/meshd/meshd/pkg/policy"
)

// The exit statuses.
const (
	exitOK      = 0
	exitFailure = 1
	exitUsage   = 2 // also a bad config
)

// version is set by the linker: -ldflags "-X main.version=1.2.3".
var version string

func main() {
	os.Exit(execute(os.Args[1:], os.Stdout, os.Stderr))
}

// execute runs one command line and returns its exit status.
func execute(args []string, stdout, stderr io.Writer) int {
	root := newRootCommand()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	began := watchForBeginning(root)

	cmd, err := root.ExecuteC()
	if err == nil {
		return exitOK
	}
	status := exitStatus(err)
	lines := display.Lines(err.Error())
	if _, located := errors.AsType[policy.Errors](err); !located {
		lines[0] = "meshd: " + lines[0]
	}
	if !*began {
		status = exitUsage
		lines = append(lines, fmt.Sprintf("See '%s --help'.", cmd.CommandPath()))
	}
	for _, line := range lines {
		_, _ = fmt.Fprintln(stderr, line)
	}
	return status
}

// usageError marks an error as the user's to mend on the command line.
type usageError struct{ err error }

func (e usageError) Error() string { return e.err.Error() }
func (e usageError) Unwrap() error { return e.err }

func exitStatus(err error) int {
	_, usage := errors.AsType[usageError](err)
	_, config := errors.AsType[policy.Errors](err)
	remote, answered := errors.AsType[*control.Error](err)
	if usage || config || answered && remote.Invalid {
		return exitUsage
	}
	return exitFailure
}

// buildVersion returns the linker's version, or else the one that Go took from the module or its repository.
func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
