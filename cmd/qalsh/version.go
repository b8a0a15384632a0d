package main

import (
	"context"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is this release's number.
const version = "0.1.0"

func (c *cli) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the release, and what it was built from",
		Example: "  qalsh version --json",
		Args:    operands(0, 0),
		RunE: c.runAnywhere(func(context.Context, []string) error {
			built := struct {
				Version string `json:"version"`
				Go      string `json:"go"`
				Commit  string `json:"commit,omitempty"`
			}{Version: version, Go: runtime.Version()}
			from := built.Go
			if info, ok := debug.ReadBuildInfo(); ok {
				for _, setting := range info.Settings {
					if setting.Key == "vcs.revision" {
						built.Commit, from = setting.Value, from+", commit "+setting.Value
					}
				}
			}
			c.report(built, "qalsh %s (%s)", version, from)
			return nil
		}),
	}
}
