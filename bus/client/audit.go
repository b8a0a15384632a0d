package client

import (
	"context"

	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/receipt"
)

// Key is the device's signing key.
func (o *Operator) Key() identity.Key { return o.link.key() }

// Answer has the device carry out any audit order, and hands each of its replies to each.
func (o *Operator) Answer(ctx context.Context, order *events.AuditOrder, each func(*events.Reply) error) error {
	return o.stream(ctx, events.Order{Audit: order}, func(r *reply) error {
		if r.Report != nil {
			if _, err := receipt.OpenCheckpoint(r.Report.Checkpoint, o.Key()); err != nil {
				return o.link.untrusted("%v", err)
			}
		}
		return each(r.Reply)
	})
}
