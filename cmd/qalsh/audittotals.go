package main

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/events/text"
	"qalsh/stages/audit"
)

type deviceTotal struct {
	Device string `json:"device"`
	events.Total
}

func (c *cli) printTotals(ctx context.Context, scope auditScope, order *events.AuditOrder) error {
	var all []deviceTotal
	add := func(device string, totals []events.Total) {
		for _, total := range totals {
			all = append(all, deviceTotal{device, total})
		}
	}
	err := c.eachLog(ctx, scope.logs, func(log auditLog) error {
		return log.answer(ctx, order, func(reply *events.Reply) error { add(log.name, reply.Totals); return nil })
	})
	stored := map[string]*audit.Totals{}
	err = errors.Join(err, c.eachReceipt(ctx, scope, &order.Filter, func(r *client.Receipt) {
		if stored[r.Result.Device] == nil {
			stored[r.Result.Device] = &audit.Totals{}
		}
		stored[r.Result.Device].Add(&r.Transcript, true)
	}))
	for _, device := range slices.Sorted(maps.Keys(stored)) {
		add(device, stored[device].Sorted())
	}
	if !c.json {
		c.printTable(totalsTable(all))
		return err
	}
	for _, total := range all {
		c.printJSON(total)
	}
	return err
}

func totalsTable(all []deviceTotal) [][]string {
	rows := [][]string{{"DEVICE", "CALLER", "REQUESTS", "REFUSED", "FAILED", "COST", "UNPAID", "RUNTIME", "COMMAND"}}
	row := func(device, caller string, t *events.Total) {
		count := func(n int64) string { return strconv.FormatInt(n, 10) }
		rows = append(rows, []string{
			device, caller, count(t.Requests), count(t.Refusals), count(t.Failures),
			cents(t.Cents), cents(t.Unpaid), t.Duration.Duration().String(), text.Visible(t.Command),
		})
	}
	var sum events.Total
	for _, t := range all {
		row(text.Quote(t.Device), text.Quote(t.Caller), &t.Total)
		sum.Requests, sum.Refusals, sum.Failures = sum.Requests+t.Requests, sum.Refusals+t.Refusals, sum.Failures+t.Failures
		sum.Cents, sum.Unpaid, sum.Duration = sum.Cents+t.Cents, sum.Unpaid+t.Unpaid, sum.Duration+t.Duration
	}
	row("(all)", "", &sum)
	return rows
}
