package main

import (
	"context"
	"fmt"
	"os"

	"qalsh/events"
	"qalsh/events/receipt"
	"qalsh/events/text"
)

// exportLogs leaves a file only if every device's part of it verifies.
func (c *cli) exportLogs(ctx context.Context, names []string, order *events.AuditOrder, path string) error {
	if path == "-" {
		path = "/dev/stdout"
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return fmt.Errorf("%s is a folder: give --export the name of a file", path)
	}
	file, err := newLanding(path, "")
	if err != nil {
		return err
	}
	defer file.discard()
	found, err := c.writeExport(ctx, file, names, order)
	if err != nil {
		return fmt.Errorf("%w; nothing was exported", err)
	}
	if err := file.keep(ctx, 0o600); err != nil {
		return err
	}
	for i, exported := range found {
		exported.Device = names[i]
		summary := fmt.Sprintf("%s: exported %s (%d refused), %s in all, and %d from outside the period",
			names[i], counted(exported.Requests, "request"), exported.Refusals, cents(exported.Cents), exported.Outside)
		if file.stream {
			c.say("%s", summary)
		} else {
			c.report(struct {
				File string `json:"file"`
				receipt.Exported
			}{path, exported}, "%s, to %s", summary, text.Quote(path))
		}
	}
	return nil
}

func (c *cli) writeExport(ctx context.Context, file *landing, names []string, order *events.AuditOrder) ([]receipt.Exported, error) {
	export, err := receipt.NewExport(file.draft, order.Filter.Period)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		err := c.openLog(ctx, name, func(log auditLog) error {
			if err := export.Device(log.key); err != nil {
				return err
			}
			return c.withProgress(ctx, log, order, func(reply *events.Reply) error {
				for _, line := range reply.Exported {
					if err := export.Add(line); err != nil {
						return err
					}
				}
				return nil
			})
		})
		if err != nil {
			return nil, err
		}
	}
	return export.Close()
}
