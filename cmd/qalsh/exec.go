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
)

const exitStatusHelp = `qalsh exits with the command's own status, or with 124 at the time limit, 125 at the output cap, 126 if it was
refused, 127 if the program is not installed, 130 if it was cancelled, 4 if the device's key has changed,
and 255 if qalsh itself failed.`

// runOptions is the flags that exec and sh share.
type runOptions struct {
	request        client.Request
	fan            client.Fan
	confirm, stdin bool
}

func (o *runOptions) define(flags *pflag.FlagSet) {
	requestFlags(flags, &o.request)
	fanOutFlags(flags, &o.fan)
	timeoutFlag(flags, &o.request.Action.Timeout)
	flags.BoolVar(&o.confirm, "confirm", false, "show the price, and ask before running")
	flags.BoolVar(&o.stdin, "stdin", false, "send standard input, up to 1 MiB, to the command")
	flags.BoolVar(&o.request.Action.Async, "async", false, "start a job, and print its id")
}

func (c *cli) execCommand() *cobra.Command {
	var o runOptions
	cmd := &cobra.Command{
		Use:   "exec [flags] DEVICE ARGV...",
		Short: "Run a program, with no shell",
		Long: `Run a program on a device, with no shell. Everything after DEVICE belongs to the command.
The device "local" is this machine, and is set up on first use.

` + fanOutHelp + exitStatusHelp,
		Example: `  qalsh exec local uptime
  qalsh exec --as worker --timeout 5 --json devbox df -h
  qalsh exec --parallel 20 --max-errors 3 @role=web systemctl restart app`,
		Args:              commandAfterDevice,
		ValidArgsFunction: completeDevice,
		RunE: c.run(func(ctx context.Context, args []string) error {
			o.request.Device, o.request.Action.Argv = args[0], wordsAfterDevice(args)
			return c.runAction(ctx, &o)
		}),
	}
	o.define(cmd.Flags())
	cmd.Flags().SetInterspersed(false)
	return cmd
}

func (c *cli) shCommand() *cobra.Command {
	var o runOptions
	cmd := &cobra.Command{
		Use:   "sh [flags] DEVICE LINE",
		Short: "Run a shell line",
		Long: `Run a shell line on a device. Each command in it must pass the policy before any runs.
With --chat, the directory and exported variables carry over to that chat's next line.

` + fanOutHelp + exitStatusHelp,
		Example: `  qalsh sh local 'echo hello | wc -c'
  qalsh sh --chat build devbox 'cd /srv/app && export TZ=UTC'`,
		Args:              operands(2, 2),
		ValidArgsFunction: completeDevice,
		RunE: c.run(func(ctx context.Context, args []string) error {
			o.request.Device, o.request.Action.Line = args[0], args[1]
			return c.runAction(ctx, &o)
		}),
	}
	o.define(cmd.Flags())
	chatFlag(cmd.Flags(), &o.request.Action, "keep the directory and exported variables under this `NAME`")
	return cmd
}

func commandAfterDevice(cmd *cobra.Command, args []string) error {
	if err := operands(2, unlimited)(cmd, args); err != nil {
		return err
	}
	if len(wordsAfterDevice(args)) == 0 {
		return errors.New("there is no command after --")
	}
	return nil
}

func wordsAfterDevice(args []string) []string {
	if args[1] == "--" {
		return args[2:]
	}
	return args[1:]
}

func (c *cli) runAction(ctx context.Context, o *runOptions) (err error) {
	r := o.request
	if o.stdin {
		if r.Action.Stdin, err = readInput(ctx, "-", events.MaxStdinBytes, "copy the data with `qalsh cp`"); err != nil {
			return unsent(err)
		}
	}
	if o.fansOut() {
		return c.fanOut(ctx, r, o)
	}
	if o.confirm {
		r.Confirm = func(offer *events.Offer) bool {
			return c.askYes(ctx, fmt.Sprintf("run %s on %s (%s)?", &r.Action, r.Device, termsOf(offer)), !o.stdin)
		}
	}
	result, err := c.send(ctx, r, (*client.Client).Do)
	if err != nil {
		return err
	}
	if result.Status == events.Running || result.Status == events.Pending {
		return c.showStarted(result)
	}
	if result.Refusal != nil && len(r.Action.Argv) > 0 && strings.HasPrefix(r.Action.Argv[0], "-") {
		c.say("everything after the device's name belongs to the command: put qalsh's own flags before it")
	}
	if r.Action.Async && result.Status != events.Refused && !c.json {
		c.printf("%s\n", result.ID) // a script expects the id, even of a job that is already over
		return c.conclude(result, r.Action.Chat != "")
	}
	return c.show(result, r.Action.Chat != "")
}

// showStarted prints the id of a job that has no result yet.
func (c *cli) showStarted(result *events.Result) error {
	if c.json {
		return c.showJSON(result, result)
	}
	c.printf("%s\n", result.ID)
	state := "RUNNING"
	if result.Status == events.Pending {
		state = "PENDING, waiting for approval: " + howToApprove(result.Device, result.ID)
	}
	c.say("%s; `qalsh job wait %s%s %s` gives its result", state, c.asFlag(), result.Device, result.ID)
	return c.exitAs(result)
}

// asFlag repeats --as in a command that a hint offers.
func (c *cli) asFlag() string {
	if c.as == "" {
		return ""
	}
	return "--as " + c.as + " "
}
