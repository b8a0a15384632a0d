package device

import (
	"context"

	"qalsh/events"
	"qalsh/events/fleet"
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
		Host: PolicyHost(x.home, x.name),
		Commits: func(ctx context.Context, follow bool, each func(*events.Commit) error) error {
			return x.journal.Replay(ctx, events.Position{}, follow, each)
		},
	}
	if version := x.pipeline.Policy.Current(); version.Err == nil {
		source.Anchors = version.Policy.Anchors
	}
	switch err := source.Answer(x.ctx, order, x.pacedWithHub); {
	case err == nil || x.ctx.Err() != nil:
		return err
	case order.Verify:
		return invalid("the log of %s fails verification: %v", x.name, err)
	case order.Replay:
		return invalid("the replay of %s fails: %v", x.name, err)
	default:
		return invalid("cannot audit %s: %v", x.name, err)
	}
}

// pacedWithHub gives a report the hub's verdict. No policy has its address, but a joined device has compared its log with the archive.
func (x *exchange) pacedWithHub(reply *events.Reply) error {
	if reply.Report != nil && x.fleet != nil {
		leaves, err := x.pipeline.Archived()
		for i, anchor := range reply.Report.Anchors {
			if anchor.Name != fleet.WitnessName(x.fleet.Hub.Keys) {
				continue
			}
			if anchor.Checked, anchor.Reason = err == nil, ""; anchor.Checked {
				anchor.Entries = min(leaves, reply.Report.Requests)
			} else {
				anchor.Reason = "not checked: " + err.Error()
			}
			reply.Report.Anchors[i] = anchor
		}
	}
	return x.paced(reply)
}
