package main

import (
	"context"
	"errors"
	"fmt"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/events/identity"
)

// auditLog is a device's log, wherever it is kept.
type auditLog struct {
	name   string
	key    identity.Key
	answer func(ctx context.Context, order *events.AuditOrder, each func(*events.Reply) error) error
}

func (l auditLog) unfinished() error {
	return fmt.Errorf("%s ended the audit without a result", l.name)
}

// openLog is how every audit reaches a log.
func (c *cli) openLog(ctx context.Context, name string, use func(auditLog) error) error {
	if archived := c.archives[name]; archived != nil {
		return use(c.archivedLog(name, archived))
	}
	return c.inspect(ctx, name, func(operator *client.Operator) error {
		return use(auditLog{operator.Device(), operator.Key(), operator.Answer})
	})
}

// eachLog goes on past a device that fails, so that it hides none of the others.
func (c *cli) eachLog(ctx context.Context, names []string, use func(auditLog) error) error {
	var failures []error
	for _, name := range names {
		if failures = append(failures, c.openLog(ctx, name, use)); ctx.Err() != nil {
			break
		}
	}
	return errors.Join(failures...)
}

// withProgress gives a long order, with a bar on a terminal. each gets all other replies.
func (c *cli) withProgress(ctx context.Context, log auditLog, order *events.AuditOrder, each func(*events.Reply) error) error {
	bar := newProgressBar()
	defer bar.clear()
	return log.answer(ctx, order, func(reply *events.Reply) error {
		if p := reply.Progress; p != nil {
			bar.draw(int64(p.Done), int64(p.Total), func(seconds float64) string { return fmt.Sprintf("%s, %.0f s", log.name, seconds) })
			return nil
		}
		if len(reply.Changes) > 0 { // they are printed
			bar.erase()
		}
		return each(reply)
	})
}
