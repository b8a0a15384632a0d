package device

import (
	"slices"
	"time"

	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/stages/audit"
)

// farewell is how long a revoked agent's connection stays up, for the receipts
// of what was stopped. It can make no call meanwhile.
const farewell = 250 * time.Millisecond

func (x *exchange) order(order *events.Order) (reply *events.Reply, err error) {
	reply = &events.Reply{}
	switch {
	case order.Invite != nil:
		reply.Token, err = x.invite(*order.Invite)
	case order.Revoke != "":
		err = x.revoke(order.Revoke)
	case order.Members:
		members := x.state.Members()
		reply.Members = slices.Concat(members.Active, members.Invites)
	case order.Topup != nil:
		reply.Statement, err = x.pipeline.Topup(*order.Topup)
	case order.Payout != nil:
		reply.Statement, err = x.pipeline.Payout(*order.Payout)
	case order.Parked:
		err = x.listParked()
	case order.Decide != nil:
		err = x.pipeline.Decide(x.caller, order.Decide.ID, order.Decide.Allow)
	case order.Audit != nil:
		reply.Report, err = x.audit(order.Audit)
	case order.Frames:
		reply.Frames, err = x.frames()
	case order.Archive:
		reply.Archive, err = x.archive()
	case order.Stop:
		select {
		case x.stop <- struct{}{}:
		default:
		}
	default:
		err = invalid("the device does not know this order: run the same release of qalsh on both sides")
	}
	return reply, err
}

// listParked sends one request at a time, since each can be as large as a call.
func (x *exchange) listParked() error {
	for _, waiting := range x.pipeline.Parked() {
		if err := x.paced(&events.Reply{Parked: []events.Waiting{waiting}}); err != nil {
			return err
		}
	}
	return nil
}

func (x *exchange) invite(order events.InviteOrder) (string, error) {
	if order.Address == "" {
		order.Address = x.address()
	}
	if order.Address != identity.SocketAddress {
		if err := checkAddress(order.Address); err != nil {
			return "", invalid("%v", err)
		}
	}
	invite, err := x.pipeline.Invite(x.caller.Name, order)
	if err != nil {
		return "", err
	}
	return invite.Token(), nil
}

func (x *exchange) revoke(name string) error {
	logins, err := x.pipeline.Revoke(x.caller.Name, name)
	if err != nil {
		return err
	}
	x.log.Info("revoked", "agent", name, "by", x.caller.Name)
	time.AfterFunc(farewell, func() {
		for _, login := range logins {
			if !x.admits(login) {
				x.server.Disconnect(login)
			}
		}
	})
	return nil
}

func (x *exchange) audit(order *events.AuditOrder) (*events.Report, error) {
	if order.Follow && x.runner == nil {
		return nil, invalid("%s is not being served, so there is nothing to follow: start it with `qalsh device-serve %s`", x.name, x.name)
	}
	if err := x.pipeline.RecordFloods(); err != nil {
		x.log.Warn("cannot record a flood", "error", err)
	}
	log := audit.Log{Device: x.name, Journal: x.journal, State: x.state}
	switch {
	case order.Verify:
		report, err := log.Verify(x.ctx, x.self)
		if err != nil && x.ctx.Err() == nil {
			return nil, invalid("the log of %s fails verification: %v", x.name, err)
		}
		return report, err
	case order.Events:
		return nil, log.Events(x.ctx, order.Follow, func(rows []events.EventRow) error { return x.paced(&events.Reply{Events: rows}) })
	}
	return nil, log.Rows(x.ctx, order.Follow, func(rows []events.Row) error { return x.paced(&events.Reply{Rows: rows}) })
}
