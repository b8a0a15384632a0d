package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"qalsh/bus/client"
	"qalsh/cmd/qalsh/device"
	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/stages/audit"
)

// auditFlags are an order, and the files that go with it.
type auditFlags struct {
	events.AuditOrder
	exportTo, draftPath string
}

func (c *cli) auditCommand() *cobra.Command {
	var a auditFlags
	cmd := &cobra.Command{
		Use:   "audit [DEVICE[,DEVICE...] | @LABELS]",
		Short: "Read, verify, export or replay the log of requests",
		Long: `Print a line for each request in a device's log, refusals too. That takes the device's home, or an operator;
any other caller sees its own stored receipts. With no DEVICE it covers each device in this home, and the
agent's receipts from all others. --verify and --replay exit 1 if they find anything wrong.
In a fleet's owner's home it reads the hub's archive, devices that are gone included; --follow and --export ask the devices.

A TIME is RFC 3339, a date such as 2027-01-31 (with 14:30 if you like, in UTC), or how long ago: 90m, 24h, 7d.
Filters combine. One that is repeated, or is a list with commas, matches any of its values.`,
		Example: `  qalsh audit --since 24h --status refused
  qalsh audit --verify
  qalsh audit devbox --follow --json
  qalsh audit --export january.jsonl --since 2027-01-01 --until 2027-02-01
  qalsh audit devbox --replay --policy stricter.yaml`,
		Args: cobra.MatchAll(operands(0, 1), func(*cobra.Command, []string) error {
			a.Events = a.Events || a.Filter.ID != ""
			return audit.Check(&a.AuditOrder)
		}),
		ValidArgsFunction: completeDevice,
		RunE:              c.run(func(ctx context.Context, args []string) error { return c.audit(ctx, optional(args, 0), &a) }),
	}
	flags := cmd.Flags()
	flags.BoolVar(&a.Verify, "verify", false, "check every signature, hash, proof and payment, and ask each anchor again")
	flags.BoolVarP(&a.Follow, "follow", "f", false, "go on as the log grows")
	flags.BoolVar(&a.Events, "events", false, "print a line for each stage's event")
	flags.BoolVar(&a.Totals, "totals", false, "print sums by caller and command")
	flags.BoolVar(&a.Replay, "replay", false, "rebuild all state from the log, and judge each request again; nothing runs")
	flags.Func("policy", "with --replay, list the requests that the policy in `FILE` would judge differently", func(path string) error {
		a.draftPath, a.Draft = path, &events.PolicyChange{}
		return checkFileName(path)
	})
	flags.Func("export", "write the transcripts to `FILE`, with proof that none is missing; - is standard output", func(path string) error {
		a.exportTo, a.Export = path, true
		return checkFileName(path)
	})
	filterFlags(flags, &a.Filter)
	c.addArchiveFlag(cmd)
	return cmd
}

func checkFileName(path string) error {
	if path == "" || strings.HasPrefix(path, "--") {
		return errors.New("give the name of a file")
	}
	return nil
}

func (c *cli) audit(ctx context.Context, named string, a *auditFlags) error {
	order := &a.AuditOrder
	scope, err := c.fleetAuditScope(ctx, named, a)
	switch {
	case err != nil:
		return err
	case a.Verify:
		return c.verifyAudit(ctx, scope)
	case a.Export:
		return c.exportLogs(ctx, scope.logs, order, a.exportTo)
	case a.Replay:
		return c.replayLogs(ctx, scope.logs, order, a.draftPath)
	case a.Totals:
		return c.printTotals(ctx, scope, order)
	case a.Follow:
		return c.followLogs(ctx, scope.logs, order)
	}
	printed := &printing{}
	err = c.eachLog(ctx, scope.logs, func(log auditLog) error { return c.printLog(ctx, log, order, printed) })
	if err == nil && a.Filter.ID != "" && printed.lines == 0 {
		return fmt.Errorf("no request %s is in the log of %s, or a filter leaves it out: `qalsh audit` lists those that are", a.Filter.ID, strings.Join(scope.logs, " or "))
	}
	return errors.Join(err, c.eachReceipt(ctx, scope, &a.Filter, func(stored *client.Receipt) {
		c.printRequest(&stored.Transcript, stored.Result, true)
	}))
}

// printing is held while a line is written.
type printing struct {
	sync.Mutex
	lines int64
}

// followLogs follows several logs at once. One that fails is reported, and the others go on.
func (c *cli) followLogs(ctx context.Context, names []string, order *events.AuditOrder) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var (
		printed   printing
		following sync.WaitGroup
		remaining = len(names)
		last      error
	)
	for _, name := range names {
		following.Go(func() {
			if c.home.Has(identity.Device, name) {
				_ = device.Wake(ctx, c.home, name) // one that is not being served says so below
			}
			err := c.openLog(ctx, name, func(log auditLog) error { return c.printLog(ctx, log, order, &printed) })
			printed.Lock()
			defer printed.Unlock()
			remaining--
			switch last = err; {
			case c.out.Flush() != nil:
				stop()
			case remaining > 0 && ctx.Err() == nil && err != nil:
				c.say("%v", err)
			}
		})
	}
	following.Wait()
	if err := c.out.Flush(); err != nil {
		return err
	}
	return last
}

func (c *cli) printLog(ctx context.Context, log auditLog, order *events.AuditOrder, printed *printing) error {
	return log.answer(ctx, order, func(reply *events.Reply) error {
		printed.Lock()
		defer printed.Unlock()
		for i := range reply.Events {
			c.printEvent(log.name, &reply.Events[i], order.Filter.ID != "")
		}
		for i := range reply.Rows {
			row := &reply.Rows[i]
			result := row.Transcript.Result(row.Transcript.Hash(), row.Index, row.TreeSize)
			if row.Anchor != nil {
				result.Anchor, row.Anchor.Cosigners = row.Anchor, listOf(row.Anchor.Cosigners)
			}
			c.printRequest(&row.Transcript, result, row.Paid)
		}
		if printed.lines += int64(len(reply.Events) + len(reply.Rows)); order.Follow {
			return c.out.Flush()
		}
		return c.writeError()
	})
}

// eachReceipt goes on past a damaged receipt, and fails at the end.
func (c *cli) eachReceipt(ctx context.Context, scope auditScope, filter *events.Filter, each func(*client.Receipt)) (failure error) {
	if scope.agent == "" {
		return nil
	}
	caller, err := c.openAgent(scope.agent)
	if err != nil {
		return err
	}
	defer caller.Close()
	for stored, err := range caller.Receipts() {
		if err != nil {
			c.say("%v", err)
			failure = exitStatus(exitCheckFailed)
		} else if scope.covers(stored.Result.Device, stored.DeviceKey.Fingerprint()) && audit.Matches(filter, &stored.Transcript, true) {
			// A receipt verifies only if the hold that this agent's voucher allowed covers its cost, so it counts as paid.
			each(stored)
		}
		if err := errors.Join(ctx.Err(), c.writeError()); err != nil {
			return err
		}
	}
	return failure
}
