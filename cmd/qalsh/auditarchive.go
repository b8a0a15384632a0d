package main

import (
	"context"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/events/text"
)

// addArchiveFlag gives audit its one flag that changes a log's files. Call it once the other flags are defined.
func (c *cli) addArchiveFlag(audit *cobra.Command) {
	var others []string
	audit.Flags().VisitAll(func(flag *pflag.Flag) { others = append(others, flag.Name) })
	archive := audit.Flags().Bool("archive", false, "move the log so far to a compressed file now; it stays readable")
	for _, other := range others {
		audit.MarkFlagsMutuallyExclusive("archive", other)
	}
	read := audit.RunE
	audit.RunE = func(cmd *cobra.Command, args []string) error {
		if !*archive {
			return read(cmd, args)
		}
		return c.run(c.archiveLogs)(cmd, args)
	}
}

func (c *cli) archiveLogs(ctx context.Context, args []string) error {
	names, err := c.operable(optional(args, 0))
	if err != nil {
		return err
	}
	return c.inspectEach(ctx, names, func(operator *client.Operator) error {
		archive, err := operator.Archive(ctx)
		if err != nil {
			return err
		}
		c.report(struct {
			Device string `json:"device"`
			*events.Archive
		}{operator.Device(), archive}, "%s: %s archived, in %s of %s under %s", operator.Device(),
			counted(int64(archive.Frames), "frame"), counted(archive.Files, "file"), counted(archive.Bytes, "byte"), text.Quote(archive.Folder))
		return nil
	})
}
