package main

import (
	"context"
	"errors"
	"sync"

	"github.com/spf13/cobra"

	"qalsh/bus/client"
	"qalsh/cmd/qalsh/device"
	"qalsh/events"
	"qalsh/events/identity"
)

func (c *cli) auditCommand() *cobra.Command {
	var order events.AuditOrder
	cmd := &cobra.Command{
		Use:   "audit [DEVICE]",
		Short: "Read or verify the log of requests",
		Long: `Print a line for each request in a device's log, refusals too. That takes the device's home, or an operator;
any other caller sees its own stored receipts. With no DEVICE it covers each device in this home, and the
agent's receipts from all others. --verify exits 1 if anything does not verify.`,
		Example: `  qalsh audit
  qalsh audit --verify
  qalsh audit devbox --follow --json`,
		Args: cobra.MatchAll(operands(0, 1), func(*cobra.Command, []string) error {
			if order.Verify && (order.Follow || order.Events) {
				return errors.New("--verify checks all that is in the log now, and takes neither --follow nor --events")
			}
			return nil
		}),
		ValidArgsFunction: completeDevice,
		RunE: c.run(func(ctx context.Context, args []string) error {
			scope, err := c.auditScope(ctx, optional(args, 0), order.Follow || order.Events)
			switch {
			case err != nil:
				return err
			case order.Verify:
				return c.verifyAudit(ctx, scope)
			case order.Follow:
				return c.followLogs(ctx, scope.logs, order)
			}
			err = c.inspectEach(ctx, scope.logs, func(operator *client.Operator) error {
				return c.printLog(ctx, operator, order, new(sync.Mutex))
			})
			return errors.Join(err, c.printReceipts(ctx, scope))
		}),
	}
	flags := cmd.Flags()
	flags.BoolVar(&order.Verify, "verify", false, "check every signature, hash, proof and payment")
	flags.BoolVarP(&order.Follow, "follow", "f", false, "go on as the log grows")
	flags.BoolVar(&order.Events, "events", false, "print a line for each stage's event")
	c.addArchiveFlag(cmd)
	return cmd
}

// followLogs follows several logs at once. One that fails is reported, and the others go on.
func (c *cli) followLogs(ctx context.Context, names []string, order events.AuditOrder) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var (
		printing  sync.Mutex
		following sync.WaitGroup
		remaining = len(names)
		last      error
	)
	for _, name := range names {
		following.Go(func() {
			if c.home.Has(identity.Device, name) {
				_ = device.Wake(ctx, c.home, name) // one that is not being served says so below
			}
			err := c.inspect(ctx, name, func(operator *client.Operator) error { return c.printLog(ctx, operator, order, &printing) })
			printing.Lock()
			defer printing.Unlock()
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

func (c *cli) printLog(ctx context.Context, operator *client.Operator, order events.AuditOrder, printing *sync.Mutex) error {
	emit := func(write func()) error {
		printing.Lock()
		defer printing.Unlock()
		if write(); order.Follow {
			return c.out.Flush()
		}
		return c.writeError()
	}
	if order.Events {
		return operator.AuditEvents(ctx, order.Follow, func(row *events.EventRow) error {
			return emit(func() { c.printEvent(operator.Device(), row) })
		})
	}
	return operator.Audit(ctx, order.Follow, func(row *events.Row) error {
		t := &row.Transcript
		result := t.Result(t.Hash(), row.Index, row.TreeSize)
		if row.Anchor != nil {
			result.Anchor = row.Anchor
		}
		return emit(func() { c.printRequest(t, result, row.Paid) })
	})
}

// printReceipts goes on past a damaged receipt, and fails at the end.
func (c *cli) printReceipts(ctx context.Context, scope auditScope) (failure error) {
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
		} else if scope.covers(stored.Result.Device, stored.DeviceKey.Fingerprint()) {
			// A receipt verifies only if the hold that this agent's voucher allowed covers its cost.
			c.printRequest(&stored.Transcript, stored.Result, true)
		}
		if err := errors.Join(ctx.Err(), c.writeError()); err != nil {
			return err
		}
	}
	return failure
}
