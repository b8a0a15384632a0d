package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/receipt"
	"qalsh/events/text"
)

// findBatch trees go in one order.
const findBatch = 16_000

// verifyAudit prints a line for each log, and for each device's receipts, and goes on past one that fails.
func (c *cli) verifyAudit(ctx context.Context, scope auditScope) error {
	signed := sync.OnceValues(func() (map[identity.Key][]signedTree, error) { return c.signedTrees(ctx) })
	failure := c.checkLogs(ctx, scope.logs, func(log auditLog) error {
		trees, err := signed()
		return cmp.Or(c.verifyLog(ctx, log, trees[log.key]), err)
	})
	if scope.agent != "" {
		failure = cmp.Or(c.auditFailed(ctx, c.verifyReceipts(scope)), failure)
	}
	return failure
}

func (c *cli) checkLogs(ctx context.Context, names []string, check func(auditLog) error) (failure error) {
	for _, name := range names {
		if failure = cmp.Or(c.auditFailed(ctx, c.openLog(ctx, name, check)), failure); ctx.Err() != nil {
			break
		}
	}
	return failure
}

func (c *cli) auditFailed(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, client.ErrKeyChanged):
		return c.checkFailed(exitKeyChanged, err)
	case errors.Is(err, client.ErrUnreachable) || ctx.Err() != nil:
		return c.checkFailed(exitFailure, err) // nothing has been found wrong
	}
	return c.checkFailed(exitCheckFailed, err)
}

func (c *cli) verifyLog(ctx context.Context, log auditLog, signed []signedTree) error {
	var report *events.Report
	err := c.withProgress(ctx, log, &events.AuditOrder{Verify: true}, func(reply *events.Reply) error {
		report = cmp.Or(reply.Report, report)
		return nil
	})
	if err != nil || report == nil {
		return cmp.Or(err, log.unfinished())
	}
	if err := findReceipts(ctx, log, signed); err != nil {
		return err
	}
	found := int64(len(signed))
	var more strings.Builder
	if report.Settling > 0 {
		fmt.Fprintf(&more, "; the hub's answer to %s is not in the log yet", counted(report.Settling, "claim"))
	}
	if found > 0 {
		fmt.Fprintf(&more, "; it holds the %s in this home", counted(found, "receipt"))
	}
	for _, anchor := range report.Anchors {
		if anchor.Checked && anchor.Entries > 0 {
			fmt.Fprintf(&more, "; %s confirms the first %d", text.Visible(anchor.Name), anchor.Entries)
		}
	}
	c.report(struct {
		OK bool `json:"ok"`
		*events.Report
		Found int64 `json:"receipts_found"`
	}{true, report, found}, "%s: log verified: %s (%d refused, %d unpaid, %d more under way) in %s, %s captured%s",
		log.name, counted(report.Requests, "request"), report.Refusals, report.Unpaid, report.Open,
		counted(int64(report.Frames), "frame"), cents(report.Captured), &more)
	for _, anchor := range report.Anchors {
		if !anchor.Checked {
			c.say("warning: %s: anchor %s: %s", log.name, anchor.Name, anchor.Reason)
		}
	}
	return nil
}

// signedTree is the tree of a stored receipt's checkpoint.
type signedTree struct {
	tree      events.Tree
	agent, id string
}

// signedTrees reads the receipts of every agent in this home, by the key that signed them.
func (c *cli) signedTrees(ctx context.Context) (map[identity.Key][]signedTree, error) {
	signed := map[identity.Key][]signedTree{}
	gather := func(caller *client.Client) error {
		for stored, err := range caller.Receipts() {
			if err != nil {
				return fmt.Errorf("the receipts of %s fail verification: %w", caller.Agent(), err)
			}
			tree, err := receipt.OpenCheckpoint(stored.Checkpoint, stored.DeviceKey)
			if err := cmp.Or(err, ctx.Err()); err != nil {
				return err
			}
			signed[stored.DeviceKey] = append(signed[stored.DeviceKey], signedTree{tree, caller.Agent(), stored.Result.ID})
		}
		return nil
	}
	agents, err := c.home.Names(identity.Agent)
	if err != nil {
		return nil, err
	}
	for _, agent := range agents {
		caller, err := c.openAgent(agent)
		if err == nil {
			err = errors.Join(gather(caller), caller.Close())
		}
		if err != nil {
			return nil, err
		}
	}
	return signed, nil
}

// findReceipts checks that a log holds each receipt. One proves its place in its
// checkpoint's tree, so it is enough that the log had that tree.
func findReceipts(ctx context.Context, log auditLog, signed []signedTree) error {
	for batch := range slices.Chunk(signed, findBatch) {
		trees := make([]events.Tree, len(batch))
		for i := range batch {
			trees[i] = batch[i].tree
		}
		err := log.answer(ctx, &events.AuditOrder{Find: trees}, func(reply *events.Reply) error {
			if reply.Absent == nil {
				return nil
			}
			lost := batch[max(0, slices.Index(trees, *reply.Absent))]
			return fmt.Errorf("the log of %s fails verification: it lacks the %d entries that the device signed in the receipt of %s for %s: it was cut short, rewritten or forked",
				log.name, lost.tree.Size, lost.agent, lost.id)
		})
		if err != nil {
			return err
		}
	}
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
