package client

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"qalsh/bus/channel"
	"qalsh/events"
	"qalsh/events/identity"
)

// Operator gives an operator's orders to one device. It is safe for concurrent use.
type Operator struct {
	link  *link
	close func() error
}

// Operator returns the operator's side of an agent that was invited with
// --operator. It shares the client's connection.
func (c *Client) Operator(device string) (*Operator, error) {
	l, err := c.reach(device)
	if err != nil {
		return nil, err
	}
	if !l.pin.Operator {
		return nil, fmt.Errorf("agent %s is not an operator of %s: do this on the device itself", c.agent, l.pin.Device)
	}
	return &Operator{link: l, close: func() error { return nil }}, nil
}

// OperateOwn connects to a device as the device itself: dial.Self is its own
// secret. Close calls onClose, if that is not nil. If the dial fails, onClose
// is not called, and the error wraps the channel's.
func OperateOwn(ctx context.Context, dial channel.DialConfig, name string, onClose func() error) (*Operator, error) {
	l := newLink(&identity.Pin{Device: name, Keys: dial.Device, Agent: name, Operator: true}, dial)
	if _, err := l.connect(ctx, after(0)); err != nil {
		return nil, err
	}
	return &Operator{link: l, close: sync.OnceValue(func() error {
		if l.hangUp(); onClose == nil {
			return nil
		}
		return onClose()
	})}, nil
}

// Device is the device's name.
func (o *Operator) Device() string { return o.link.pin.Device }

// Close ends what OperateOwn began. It leaves a Client's connection open.
func (o *Operator) Close() error { return o.close() }

// order gives an order that has an effect, and so is never sent twice.
func (o *Operator) order(ctx context.Context, order events.Order) (*reply, error) {
	e := &errand{call: fixed(&events.Call{Order: &order}), deadline: after(queryTimeout), once: true}
	r, err := o.link.lastReply(ctx, e)
	if _, refused := errors.AsType[*RefusedError](err); err != nil && e.doubt && !refused {
		err = fmt.Errorf("%w; the order may have taken effect", err)
	}
	return r, err
}

// Invite returns a token with which one agent can pair.
func (o *Operator) Invite(ctx context.Context, order events.InviteOrder) (token string, err error) {
	r, err := o.order(ctx, events.Order{Invite: &order})
	if err != nil {
		return "", err
	}
	if invite, err := identity.ParseInvite(r.Token); err != nil || invite.Keys != o.link.pin.Keys {
		return "", o.link.untrusted("its token is not an invite to it")
	}
	return r.Token, nil
}

// Revoke shuts an agent out, and stops what it has running or parked.
func (o *Operator) Revoke(ctx context.Context, agent string) error {
	if err := identity.CheckName(identity.Agent, agent); err != nil {
		return err
	}
	_, err := o.order(ctx, events.Order{Revoke: agent})
	return err
}

// Members lists the device's agents and open invites.
func (o *Operator) Members(ctx context.Context) ([]events.Member, error) {
	r, err := o.link.ask(ctx, &events.Call{Order: &events.Order{Members: true}}, queryTimeout)
	if err != nil {
		return nil, err
	}
	return r.Members, nil
}

// Topup records money that came in for an agent. Give it a Ref to make it safe to repeat.
func (o *Operator) Topup(ctx context.Context, transfer events.Transfer) (*events.Passbook, error) {
	return o.link.statement(o.order(ctx, events.Order{Topup: &transfer}))
}

// Payout records money that went out of an account. Give it a Ref to make it safe to repeat.
func (o *Operator) Payout(ctx context.Context, transfer events.Transfer) (*events.Passbook, error) {
	return o.link.statement(o.order(ctx, events.Order{Payout: &transfer}))
}

// Wallet returns any account's balance, and up to that many of its latest postings.
func (o *Operator) Wallet(ctx context.Context, account events.Account, postings int64) (*events.Passbook, error) {
	return o.link.wallet(ctx, events.Wallet{Account: account, Postings: postings})
}

// Parked lists the requests that wait for approval. Their Action and Shell are exact, so quote them.
func (o *Operator) Parked(ctx context.Context) ([]events.Waiting, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	var parked []events.Waiting
	err := o.stream(ctx, events.Order{Parked: true}, func(r *reply) error {
		for _, waiting := range r.Parked {
			if err := events.CheckID(waiting.ID); err != nil {
				return o.link.untrusted("%v", err)
			}
		}
		parked = append(parked, r.Parked...)
		return nil
	})
	return parked, err
}

// Decide allows or denies a parked request.
func (o *Operator) Decide(ctx context.Context, id string, allow bool) error {
	_, err := o.order(ctx, events.Order{Decide: &events.Decision{ID: id, Allow: allow}})
	return err
}

// Audit hands each ended request to each, oldest first. With follow it goes on
// until ctx ends, and then the error matches ctx.Err(). A row's Action is exact, so quote it.
func (o *Operator) Audit(ctx context.Context, follow bool, each func(*events.Row) error) error {
	return o.stream(ctx, events.Order{Audit: &events.AuditOrder{Follow: follow}}, func(r *reply) error { return forEach(r.Rows, each) })
}

func forEach[T any](items []T, each func(*T) error) error {
	for i := range items {
		if err := each(&items[i]); err != nil {
			return err
		}
	}
	return nil
}

// stream gives an order that has many replies. It is not sent again after a broken link, since it would start over.
func (o *Operator) stream(ctx context.Context, order events.Order, each func(*reply) error) error {
	return o.link.run(ctx, &errand{
		call: fixed(&events.Call{Order: &order}),
		once: true,
		each: func(_ *exchange, r *reply) error {
			if err := r.refused(); err != nil {
				return err
			}
			return each(r)
		},
	})
}

// Stop tells the daemon to exit. It does not wait for that.
func (o *Operator) Stop(ctx context.Context) error {
	if _, err := o.order(ctx, events.Order{Stop: true}); !errors.Is(err, errLost) { // it may go before it answers
		return err
	}
	return nil
}
