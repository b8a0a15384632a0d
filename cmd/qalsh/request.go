package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/events/text"
)

// requestFlags defines the flags of every command that makes a request.
func requestFlags(flags *pflag.FlagSet, r *client.Request) {
	idFlag(flags, &r.ID, "id", "the request's `ID`: sent again, it returns the stored result and runs nothing")
	wholeFlag(flags, "max-cents", 0, "refuse if it could cost more than `N` cents (default 100, or the agent's max_cents)", func(n int64) { r.MaxCents = &n })
}

func chatFlag(flags *pflag.FlagSet, action *events.Action, usage string) {
	flags.Func("chat", usage, func(name string) error {
		if action.Chat = name; name == "" {
			return errors.New("give the chat a name, or leave the flag out")
		}
		return nil
	})
}

// sender is the client's method for one kind of request.
type sender func(*client.Client, context.Context, client.Request) (*events.Result, error)

// send makes a request of the device that it names.
func (c *cli) send(ctx context.Context, r client.Request, by sender) (*events.Result, error) {
	caller, err := c.openFor(ctx, r.Device)
	if err != nil {
		return nil, unsent(err)
	}
	defer caller.Close()
	if !r.Action.Async {
		r.OnWait = func(job events.Job) {
			c.say("waiting for approval until %s: %s", clock(job.Until), howToApprove(r.Device, job.ID))
		}
	}
	return by(caller, ctx, r)
}

func howToApprove(device, id string) string {
	return fmt.Sprintf("an operator of %s can run `qalsh approve --allow %s`", device, text.Quote(id))
}

// show prints a command's result, and gives its exit status.
func (c *cli) show(result *events.Result, inChat bool) error {
	if c.json {
		return c.showJSON(result, result)
	}
	c.showOutput(result.Stdout, result.Stderr)
	return c.conclude(result, inChat)
}

// showJSON prints a result, or a value that adds fields to it.
func (c *cli) showJSON(result *events.Result, value any) error {
	c.printJSON(value)
	c.warnOfAnchors(result)
	return c.exitAs(result)
}

func (c *cli) showOutput(stdout, stderr string) {
	c.printf("%s", stdout)
	_ = c.out.Flush() // exitAs reports it
	// qalsh's own lines must start at the margin, or a command could put words before them.
	if unfinished(stderr) || stderr == "" && unfinished(stdout) && isTerminal(os.Stdout) && isTerminal(os.Stderr) {
		stderr += "\n"
	}
	if stderr != "" {
		fmt.Fprint(os.Stderr, stderr)
	}
}

func unfinished(output string) bool { return output != "" && !strings.HasSuffix(output, "\n") }

// conclude says what there is to say after a request's output, and gives its exit status.
func (c *cli) conclude(result *events.Result, inChat bool) error {
	for _, note := range result.Notes {
		c.say("%s", note)
	}
	if result.Refusal != nil {
		c.say("%s", result.Refusal)
	}
	c.say("%s", summary(result, inChat))
	return c.exitAs(result)
}

func (c *cli) exitAs(result *events.Result) error {
	if err := c.flush(); err != nil {
		return fmt.Errorf("request %s is %s, but its result could not be written: %w", result.ID, result.Status, err)
	}
	return exitWith(result.ExitStatus())
}

// summary is the one line that gives a result's cost and receipt.
func summary(result *events.Result, inChat bool) string {
	var parts []string
	switch result.Status {
	case events.Exited:
	case events.Refused:
		parts = append(parts, "REFUSED, nothing ran")
	case events.Unknown:
		parts = append(parts, "UNKNOWN, it may have run")
	case events.Signalled:
		parts = append(parts, fmt.Sprintf("SIGNALLED by signal %d", result.Signal))
	default:
		parts = append(parts, fmt.Sprintf("%s after %s", result.Status, result.Duration.Duration()))
	}
	parts = append(parts, "cost "+cents(result.Cost))
	if anchor := result.Anchor; anchor != nil {
		state := string(anchor.State)
		if len(anchor.Awaited) > 0 { // a bare "failed" would seem to be about the command
			state = "anchoring " + state
		}
		parts = append(parts, fmt.Sprintf("receipt %s verified (leaf %d, %s)", result.ID, anchor.Index, state))
	} else {
		parts = append(parts, "no receipt")
	}
	if result.Dropped > 0 {
		parts = append(parts, counted(result.Dropped, "byte")+" dropped")
	}
	if result.Replayed {
		parts = append(parts, "replayed")
	}
	if result.Redacted {
		parts = append(parts, "redacted")
	}
	if inChat && result.FreshShell != nil && *result.FreshShell {
		parts = append(parts, "fresh shell")
	}
	return strings.Join(parts, "; ")
}
