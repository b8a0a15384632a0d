package device

import (
	"slices"
	"time"

	"qalsh/events"
	"qalsh/events/identity"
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
		err = x.audit(order.Audit)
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
	if x.fleet != nil && order.Address != identity.SocketAddress {
		return x.inviteThroughHub(order)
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
		x.pipeline.WithdrawGuests()
		for _, login := range logins {
			if !x.admits(login) {
				x.server.Disconnect(login)
			}
		}
	})
	return nil
}
