package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"qalsh/bus/client/internal/store"
	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/text"
)

// Accept redeems an invite, which pins the agent on the device and the device here.
//
// If the device's name is pinned with other keys, the error is ErrKeyChanged and
// the invite is not used up, unless replace is set. That also forgets how much
// of the device's log the agent has seen.
func (c *Client) Accept(ctx context.Context, token string, replace bool) (*identity.Pin, error) {
	invite, err := readInvite(token)
	if err != nil {
		return nil, err
	}
	pin := &identity.Pin{Device: invite.Device, Keys: invite.Keys, Address: invite.Address, Agent: invite.Agent, Operator: invite.Operator, Via: invite.Via}
	earlier, err := c.home.Pin(c.agent, pin.Device)
	switch {
	case replace, errors.Is(err, identity.ErrNotPinned):
	case err != nil:
		return nil, err
	case earlier.Keys != pin.Keys:
		return nil, explain(ErrKeyChanged, "%s is pinned with key %s, and this invite has key %s. If its owner confirms that it was set up anew, "+
			"accept the invite with --replace", pin.Device, earlier.Keys.Sign.Fingerprint(), pin.Keys.Sign.Fingerprint())
	}
	err = c.pair(ctx, pin, invite)
	if errors.Is(err, ErrNotAdmitted) && earlier == nil && c.alreadyPaired(ctx, pin) {
		err = nil // an earlier attempt used the invite, and its answer was lost
	}
	switch {
	case errors.Is(err, ErrNotAdmitted):
		return nil, explain(ErrNotAdmitted, "%s does not admit this invite: it has been used, or was withdrawn. Ask its owner for a new one", pin.Device)
	case errors.Is(err, ErrKeyChanged):
		return nil, explain(ErrKeyChanged, "what answers at %s does not have the key in this invite: ask the owner of %s for a new one",
			pin.Address, pin.Device)
	case err != nil:
		return nil, err
	}
	if err := c.home.SavePin(c.agent, pin); err != nil {
		return nil, err
	}
	if replace {
		if err := c.dropCheckpoint(pin); err != nil {
			return nil, err
		}
	}
	return pin, nil
}

func readInvite(token string) (*identity.Invite, error) {
	invite, err := identity.ParseInvite(token)
	if err != nil {
		return nil, err
	}
	if expires := time.Unix(invite.Expires, 0); time.Now().After(expires) {
		return nil, fmt.Errorf("this invite expired at %s: ask the owner of %s for a new one", expires.UTC().Format(time.RFC3339), invite.Device)
	}
	if invite.Via != nil {
		return invite, checkVia(invite)
	}
	if invite.Address != identity.SocketAddress {
		if _, _, err := net.SplitHostPort(invite.Address); err != nil || text.Visible(invite.Address) != invite.Address {
			return nil, fmt.Errorf("this invite's address, %s, is not HOST:PORT: ask the owner of %s for a new one", text.Quote(invite.Address), invite.Device)
		}
	}
	return invite, nil
}

func (c *Client) pair(ctx context.Context, pin *identity.Pin, invite *identity.Invite) error {
	l, hangUp := c.trialLink(pin, identity.FromSeed(invite.Seed))
	defer hangUp()
	r, err := l.ask(ctx, &events.Call{Pair: &events.Pair{Seed: invite.Seed, Keys: c.secret.Public()}}, queryTimeout)
	if err == nil && r.Menu == nil {
		return l.unexpected()
	}
	return err
}

func (c *Client) alreadyPaired(ctx context.Context, pin *identity.Pin) bool {
	l, hangUp := c.trialLink(pin, c.secret)
	defer hangUp()
	menu, err := l.menu(ctx, queryTimeout)
	return err == nil && menu.Agent == pin.Agent && menu.Operator == pin.Operator
}

// Forget removes a device's pin, and what the agent has seen of its log. Its receipts stay.
func (c *Client) Forget(device string) error {
	pin, _ := c.home.Pin(c.agent, device) // a damaged pin can be forgotten too
	if err := c.home.RemovePin(c.agent, device); err != nil {
		return err
	}
	err := c.unsetPrimary(device)
	if pin != nil {
		err = errors.Join(err, c.dropCheckpoint(pin))
	}
	return err
}

func (c *Client) dropCheckpoint(pin *identity.Pin) error {
	seen := store.NewCheckpoint(c.dir(), pin.Keys.Sign)
	return errors.Join(seen.Drop(), seen.Close())
}
