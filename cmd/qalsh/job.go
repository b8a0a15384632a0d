package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/events/text"
)

func (c *cli) jobCommand() *cobra.Command {
	list := &cobra.Command{
		Use:     "list DEVICE",
		Short:   "List this agent's jobs and parked requests",
		Example: "  qalsh job list devbox",
		Args:    operands(1, 1),
		RunE:    c.runOnDevice(c.listJobs),
	}
	wait := &cobra.Command{
		Use:     "wait DEVICE ID",
		Short:   "Wait for a job, and give its output, receipt and exit status",
		Long:    "Wait for a job, and give its result as exec would. Ctrl-C ends the wait, and the job goes on.",
		Example: `  qalsh job wait devbox "$(qalsh sh --async devbox 'make test')"`,
		Args:    operands(2, 2),
		RunE:    c.runOnDevice(c.waitForJob),
	}
	var options client.OutputOptions
	output := &cobra.Command{
		Use:   "output DEVICE ID",
		Short: "Print a job's output so far",
		Long: `Print a job's log: both streams, as they were printed. The log is no part of the receipt.
With --json it is one object, or with --follow a line for each piece.`,
		Example: "  qalsh job output --follow devbox build-1",
		Args:    operands(2, 2),
		RunE: c.runOnDevice(func(ctx context.Context, caller *client.Client, args []string) error {
			return c.printJobOutput(ctx, caller, args[0], args[1], options)
		}),
	}
	output.Flags().BoolVarP(&options.Follow, "follow", "f", false, "go on until the job ends")
	output.Flags().Int64Var(&options.Offset, "offset", 0, "start at this `BYTE`; a negative one counts from the end")
	cancel := &cobra.Command{
		Use:     "cancel DEVICE ID",
		Short:   "Stop a job or a parked request",
		Long:    "Stop a job and all that it started, or withdraw a parked request. Exits 0 once it has ended, however it did.",
		Example: "  qalsh job cancel devbox build-1",
		Args:    operands(2, 2),
		RunE:    c.runOnDevice(c.cancelJob),
	}
	for _, cmd := range []*cobra.Command{list, wait, output, cancel} {
		cmd.ValidArgsFunction = completeDevice
	}
	return group(&cobra.Command{
		Use:   "job",
		Short: "Follow async and parked requests",
		Long:  "Follow async and parked requests. A job's id is its request's.",
		Example: `  qalsh sh --async --id build-1 devbox 'make test'
  qalsh job wait devbox build-1`,
	}, list, wait, output, cancel)
}

// runOnDevice adapts a command whose first argument is the device that it calls.
func (c *cli) runOnDevice(do func(context.Context, *client.Client, []string) error) func(*cobra.Command, []string) error {
	return c.run(func(ctx context.Context, args []string) error {
		caller, err := c.openFor(ctx, args[0])
		if err != nil {
			return err
		}
		defer caller.Close()
		return do(ctx, caller, args)
	})
}

func (c *cli) listJobs(ctx context.Context, caller *client.Client, args []string) error {
	jobs, err := caller.Jobs(ctx, args[0])
	if err != nil {
		return err
	}
	type item struct {
		ID       string        `json:"req_id"`
		Status   events.Status `json:"status"`
		Exit     *int64        `json:"exit"`
		Received events.Time   `json:"received"`
		Until    events.Time   `json:"until,omitzero"`
		actionFields
	}
	items, rows := []item{}, [][]string{{"ID", "STATUS", "RECEIVED", "COMMAND"}}
	for _, job := range jobs {
		items = append(items, item{job.ID, job.Status, job.Exit, job.Received, job.Until, fieldsOf(&job.Action)})
		rows = append(rows, []string{text.Quote(job.ID), statusText(job.Status, job.Exit), clock(job.Received), job.Action.String()})
	}
	switch {
	case c.json:
		c.printJSON(items)
	case len(jobs) == 0:
		c.say("%s has no jobs on %s", caller.Agent(), args[0])
	default:
		c.printTable(rows)
	}
	return nil
}

func (c *cli) waitForJob(ctx context.Context, caller *client.Client, args []string) error {
	result, err := caller.WaitJob(ctx, args[0], args[1])
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("stopped waiting, and the job goes on: `qalsh job cancel %s%s %s` stops it", c.asFlag(), args[0], args[1])
	}
	if err != nil {
		return err
	}
	return c.show(result, false)
}

func (c *cli) cancelJob(ctx context.Context, caller *client.Client, args []string) error {
	result, err := caller.CancelJob(ctx, args[0], args[1])
	if err != nil {
		return err
	}
	if result.Status == events.Cancelled {
		c.report(result, "%s is CANCELLED", result.ID)
	} else {
		c.report(result, "%s had already ended: %s", result.ID, statusText(result.Status, result.Exit))
	}
	if !c.json {
		c.say("%s", summary(result, false))
	}
	return nil
}

// jobOutput is a job's log, or with --follow one piece of it, as --json prints it.
type jobOutput struct {
	ID       string        `json:"req_id"`
	Status   events.Status `json:"status"`
	Exit     *int64        `json:"exit"`
	Output   string        `json:"output"`
	Skipped  int64         `json:"skipped_bytes"`
	Next     int64         `json:"next_offset"`
	Redacted bool          `json:"redacted,omitempty"`
}

func (c *cli) printJobOutput(ctx context.Context, caller *client.Client, device, id string, options client.OutputOptions) error {
	var (
		whole = jobOutput{ID: id}
		log   strings.Builder
	)
	job, err := caller.JobOutput(ctx, device, id, options, func(page client.Page) error {
		whole.Next, whole.Redacted = page.Next, whole.Redacted || page.Redacted
		switch {
		case !c.json:
			if page.Skipped > 0 {
				c.say("%s skipped: the job's log keeps only its end", counted(page.Skipped, "byte"))
			}
			c.printf("%s", page.Text)
		case options.Follow:
			c.printJSON(jobOutput{id, events.Running, nil, page.Text, page.Skipped, page.Next, page.Redacted})
		case log.Len() > events.MaxReplyBytes:
			return fmt.Errorf("%s sent more than %d bytes of log: read it with --follow", device, events.MaxReplyBytes)
		default:
			log.WriteString(page.Text)
			whole.Skipped += page.Skipped
		}
		return c.out.Flush()
	})
	if err != nil {
		return err
	}
	if c.json {
		whole.Status, whole.Exit, whole.Output = job.Status, job.Exit, log.String()
		c.printJSON(whole)
		return nil
	}
	if whole.Redacted {
		c.say("the output is redacted")
	}
	c.say("%s is %s", id, statusText(job.Status, job.Exit))
	return nil
}
