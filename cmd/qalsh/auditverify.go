package main

import (
	"context"
	"errors"
	"fmt"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/events/text"
)

// verifyAudit prints a line for each log, and for each device's receipts, and goes on past one that fails.
func (c *cli) verifyAudit(ctx context.Context, scope auditScope) (failure error) {
	failed := func(err error) {
		switch {
		case err == nil:
		case errors.Is(err, client.ErrKeyChanged):
			failure = c.checkFailed(exitKeyChanged, err)
		case errors.Is(err, client.ErrUnreachable) || ctx.Err() != nil:
			failure = c.checkFailed(exitFailure, err) // nothing has been found wrong
		default:
			failure = c.checkFailed(exitCheckFailed, err)
		}
	}
	for _, name := range scope.logs {
		failed(c.inspect(ctx, name, func(operator *client.Operator) error { return c.verifyLog(ctx, operator) }))
	}
	if scope.agent != "" {
		failed(c.verifyReceipts(scope))
	}
	return failure
}

func (c *cli) verifyLog(ctx context.Context, operator *client.Operator) error {
	report, err := operator.Verify(ctx)
	if err != nil {
		return err
	}
	c.report(struct {
		OK bool `json:"ok"`
		*events.Report
	}{true, report}, "%s: log verified: %s (%d refused, %d unpaid, %d more under way) in %s, %s captured",
		operator.Device(), counted(report.Requests, "request"), report.Refusals, report.Unpaid, report.Open,
		counted(int64(report.Frames), "frame"), cents(report.Captured))
	return nil
}

func (c *cli) verifyReceipts(scope auditScope) error {
	caller, err := c.openAgent(scope.agent)
	if err != nil {
		return err
	}
	defer caller.Close()
	reports, err := caller.VerifyReceipts()
	if err != nil {
		return fmt.Errorf("the receipts of %s fail verification: %w", scope.agent, err)
	}
	shown := len(scope.logs)
	for _, report := range reports {
		if !scope.covers(report.Device, report.ID) {
			continue
		}
		shown++
		key := "its pinned key"
		if !report.Pinned {
			key = "id " + report.ID + ", which is no longer pinned"
		}
		c.report(struct {
			OK bool `json:"ok"`
			client.ReceiptReport
		}{true, report}, "%s: %s verified (%d refused), %s in all, signed by %s",
			text.Quote(report.Device), counted(report.Receipts, "receipt"), report.Refusals, cents(report.Cents), key)
	}
	if shown == 0 {
		c.say("%s has no receipts to verify", scope.agent)
	}
	return nil
}
