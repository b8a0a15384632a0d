package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/events/text"
)

func (c *cli) fileCommand() *cobra.Command {
	read := c.fileVerb(events.FileRead, pageFlags("line"), &cobra.Command{
		Short: "Print a text file with line numbers",
		Long:  "Print a page of a text file, with line numbers. Its hash, which an edit by line needs, goes to standard error.",
		Example: `  qalsh file read devbox /var/log/syslog --offset 200 --limit 50
  qalsh file read --json devbox /srv/app/config | jq -r .hash`,
	})
	write := c.fileVerb(events.FileWrite, hashFlag, &cobra.Command{
		Short:   "Create or replace a file with standard input",
		Long:    "Create or replace a file with standard input, up to 1 MiB. qalsh cp moves more.",
		Example: "  echo 'debug = true' | qalsh file write devbox /srv/app/config",
	})
	edit := c.fileVerb(events.FileEdit, editFlags, &cobra.Command{
		Short: "Replace text or lines in a file, and print the diff",
		Long: `Change a file, all or nothing, and print the diff. Give --new-text, which may be empty, and one of:

  --old-text TEXT                            text that the file holds exactly once
  --start-line N --end-line M --hash HASH    lines N to M
  --insert-after-line N --hash HASH          nothing; 0 inserts before the first line

HASH comes from the last read, write or edit. The edit fails if the file has changed since.`,
		Example: `  qalsh file edit devbox /srv/app/config --old-text 'debug = true' --new-text 'debug = false'
  qalsh file edit devbox /srv/app/config --insert-after-line 0 --new-text '# managed' --hash "$hash"`,
	})
	edit.Args = cobra.MatchAll(edit.Args, func(cmd *cobra.Command, _ []string) error {
		if !cmd.Flags().Changed("new-text") {
			return errors.New("an edit needs --new-text; give '' to delete")
		}
		return nil
	})
	list := c.fileVerb(events.FileList, pageFlags("entry"), &cobra.Command{
		Short:   "List a folder: each entry's type, size and name",
		Example: "  qalsh file list devbox /var/log",
	})
	remove := c.fileVerb(events.FileDelete, hashFlag, &cobra.Command{
		Short:   "Delete one file, never a folder",
		Example: "  qalsh file delete devbox /srv/uploads/old.txt",
	})
	return group(&cobra.Command{
		Use:   "file",
		Short: "Read, write, edit, list and delete files",
		Long: `Work on the files that a device's policy opens to this agent. A path is absolute or starts with ~,
unless --chat gives it a directory. Exits 126 if the policy refuses, and 1 if the operation fails.`,
		Example: "  qalsh file read devbox /var/log/syslog",
	}, read, write, edit, list, remove)
}

func pageFlags(unit string) func(*pflag.FlagSet, *events.FileOp) {
	return func(flags *pflag.FlagSet, op *events.FileOp) {
		wholeFlag(flags, "offset", 0, "start at "+unit+" `N`; the first is 1", func(n int64) { op.Offset = n })
		wholeFlag(flags, "limit", 1, "show at most `N` (default: as many as the output cap holds)", func(n int64) { op.Limit = n })
	}
}

func hashFlag(flags *pflag.FlagSet, op *events.FileOp) {
	flags.Func("hash", "fail unless the file still has this `HASH`", func(hash string) error {
		if op.Hash = hash; hash == "" {
			return errors.New("give the hash from the last read, write or edit")
		}
		return nil
	})
}

func editFlags(flags *pflag.FlagSet, op *events.FileOp) {
	flags.StringVar(&op.OldText, "old-text", "", "the exact `TEXT` to replace")
	flags.StringVar(&op.NewText, "new-text", "", "the `TEXT` to put in")
	wholeFlag(flags, "start-line", 1, "the first `LINE` to replace", func(n int64) { op.StartLine = n })
	wholeFlag(flags, "end-line", 1, "the last `LINE` to replace", func(n int64) { op.EndLine = n })
	wholeFlag(flags, "insert-after-line", 0, "the `LINE` that the new text follows", func(n int64) { op.InsertAfter = &n })
	hashFlag(flags, op)
}

const chatDirUsage = "take a relative path from the directory of the chat with this `NAME`"

// fileVerb completes the command for one file operation.
func (c *cli) fileVerb(verb events.FileVerb, ownFlags func(*pflag.FlagSet, *events.FileOp), cmd *cobra.Command) *cobra.Command {
	op := &events.FileOp{Verb: verb}
	r := client.Request{Action: events.Action{File: op}}
	cmd.Use, cmd.Args, cmd.ValidArgsFunction = string(verb)+" DEVICE PATH", operands(2, 2), completeDevice
	cmd.RunE = c.run(func(ctx context.Context, args []string) error {
		r.Device, op.Path = args[0], args[1]
		if verb == events.FileWrite {
			content, err := readInput(ctx, "-", events.MaxContentBytes, "copy the file with `qalsh cp`")
			if err != nil {
				return unsent(err)
			}
			op.Content = string(content)
		}
		result, err := c.send(ctx, r, (*client.Client).Do)
		if err != nil {
			return err
		}
		return c.showFile(verb, result)
	})
	ownFlags(cmd.Flags(), op)
	requestFlags(cmd.Flags(), &r)
	chatFlag(cmd.Flags(), &r.Action, chatDirUsage)
	return cmd
}

// succeeded reports whether a file operation was admitted and did its work.
func succeeded(result *events.Result) bool {
	return result.Status == events.Exited && result.ExitStatus() == 0 && result.File != nil
}

func (c *cli) showFile(verb events.FileVerb, result *events.Result) error {
	if !succeeded(result) {
		return c.show(result, false)
	}
	if c.json {
		shown := struct {
			*events.Result
			Content *string `json:"content,omitempty"`
			Hash    string  `json:"hash,omitempty"`
		}{Result: result, Hash: result.File.Hash}
		if verb == events.FileRead {
			shown.Content = &result.Stdout
		}
		return c.showJSON(result, shown)
	}
	stdout := result.Stdout
	if verb == events.FileRead {
		stdout = numberLines(stdout, result.File.First)
	}
	c.showOutput(stdout, result.Stderr)
	c.say("%s", describeFile(verb, result.File))
	return c.conclude(result, false)
}

func numberLines(page string, first int64) string {
	var numbered strings.Builder
	for line := range strings.Lines(page) {
		fmt.Fprintf(&numbered, "%6d\t%s\n", first, strings.TrimSuffix(line, "\n"))
		first++
	}
	return numbered.String()
}

// describeFile says what an operation touched, and where its next page starts.
func describeFile(verb events.FileVerb, file *events.FileResult) string {
	var facts []string
	switch {
	case verb == events.FileDelete:
		facts = append(facts, "deleted")
	case verb == events.FileList:
		facts = append(facts, fmt.Sprintf("%d of %d entries", file.Count, file.Total))
	case file.Count > 0:
		facts = append(facts, fmt.Sprintf("lines %d to %d of %d", file.First, file.First+file.Count-1, file.Total))
	default:
		facts = append(facts, counted(file.Size, "byte"))
	}
	if file.Hash != "" {
		facts = append(facts, "hash "+text.Quote(file.Hash))
	}
	if file.Next > 0 {
		facts = append(facts, fmt.Sprintf("next page: --offset %d", file.Next))
	}
	return text.Quote(file.Path) + ": " + strings.Join(facts, "; ")
}
