package device

import (
	"context"

	"qalsh/events"
	"qalsh/stages/anchors"
	"qalsh/stages/audit"
)

func (x *exchange) audit(order *events.AuditOrder) error {
	if order.Follow && x.runner == nil {
		return invalid("%s is not being served, so there is nothing to follow: start it with `qalsh device-serve %s`", x.name, x.name)
	}
	if err := x.pipeline.RecordFloods(); err != nil {
		x.log.Warn("cannot record a flood", "error", err)
	}
	source := audit.Source{
		Device: x.name, Key: x.self.SignKey(), Frames: x.journal.Head().Seq, Secret: x.self, State: x.state, Read: x.journal.Read,
		Commits: func(ctx context.Context, follow bool, each func(*events.Commit) error) error {
			return x.journal.Replay(ctx, events.Position{}, follow, each)
		},
	}
	recorded, err := anchors.NewRecorded(x.state)
	if err != nil {
		return err
	}
	err = source.Answer(x.ctx, order, func(reply *events.Reply) error {
		for i := range reply.Rows {
			if err := recorded.Mark(&reply.Rows[i]); err != nil {
				return err
			}
		}
		return x.paced(reply)
	})
	if err != nil && order.Verify && x.ctx.Err() == nil {
		return invalid("the log of %s fails verification: %v", x.name, err)
	}
	return err
}
