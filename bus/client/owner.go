package client

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"qalsh/bus/channel"
	"qalsh/bus/hublink"
	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
)

// Owner acts with a fleet's owner's key. It believes the hub only where it has
// signed, or the device has. It is safe for concurrent use.
type Owner struct {
	dir    string
	secret *identity.Secret
	hub    fleet.Hub
	fleet  *directory
}

// OpenOwner reads the owner's key in a home. It dials nothing. The error matches fleet.ErrNoFleet if there is none.
func OpenOwner(home identity.Home) (*Owner, error) {
	home, err := orDefaultHome(home)
	if err != nil {
		return nil, err
	}
	secret, hub, err := fleet.LoadOwner(home)
	if err != nil {
		return nil, err
	}
	o := &Owner{dir: home.Dir(identity.Owner, fleet.OwnerName), secret: secret, hub: *hub}
	o.fleet = newDirectory(hub, secret, fleet.OwnerName, filepath.Join(o.dir, "pins"))
	o.fleet.operator = true
	return o, nil
}

// Close ends the connection to the hub, and all that goes through it.
func (o *Owner) Close() { o.fleet.line.close() }

// Invite returns a token that enrols devices, or an agent that has no keys in the fleet.
func (o *Owner) Invite(ctx context.Context, terms fleet.Terms) (*fleet.Token, error) {
	return o.token(ctx, terms, func(agent fleet.Agent) error {
		if !agent.Keys.Sign.IsZero() {
			return fmt.Errorf("the fleet has an agent %s already: choose another name, or give it new keys with `qalsh rotate %[1]s`", agent.Name)
		}
		return nil
	})
}

// Rotate retires an agent's keys at once, and returns the token that enrols its new ones. Its grants and balance stay.
func (o *Owner) Rotate(ctx context.Context, terms fleet.Terms) (*fleet.Token, error) {
	terms.Role, terms.Uses = identity.Agent, 1
	return o.token(ctx, terms, checkMember)
}

func (o *Owner) token(ctx context.Context, terms fleet.Terms, check func(fleet.Agent) error) (token *fleet.Token, err error) {
	delegate := func() error {
		return o.fleet.line.call(ctx, func(hub *hublink.Link) error {
			token, err = hub.Invite(ctx, o.hub, terms)
			return err
		})
	}
	if terms.Role != identity.Agent {
		err = delegate()
	} else {
		err = o.decree(ctx, terms.Name, func(agent fleet.Agent, decree *fleet.Decree) error {
			if err := check(agent); err != nil {
				return err
			}
			if err := delegate(); err != nil {
				return err
			}
			decree.Token = token.Delegation.Body.Token.Sign
			return nil
		})
	}
	if err != nil {
		return nil, err
	}
	return token, nil
}

func checkMember(agent fleet.Agent) error {
	if agent.Keys.Sign.IsZero() && agent.Token.IsZero() {
		return explain(ErrNotFound, "the fleet has no agent %s, or it is revoked: `qalsh agents` lists them, and `qalsh hub invite --agent %[1]s` invites one", agent.Name)
	}
	return nil
}

// Grant lets an agent call some devices until a time. It replaces any grant with the same selector.
func (o *Owner) Grant(ctx context.Context, agent string, grant fleet.Grant) error {
	if len(grant.Devices) > fleet.MaxSelectorBytes {
		return fmt.Errorf("a selector has at most %d bytes: give the devices a label, and select by that", fleet.MaxSelectorBytes)
	}
	if err := grant.Devices.Check(); err != nil {
		return err
	}
	return o.decree(ctx, agent, func(agent fleet.Agent, decree *fleet.Decree) error {
		decree.Grant = &grant
		return checkMember(agent)
	})
}

// Revoke retires an agent's keys, token and grants on every device. Its balance stays.
func (o *Owner) Revoke(ctx context.Context, agent string) error {
	return o.decree(ctx, agent, func(agent fleet.Agent, decree *fleet.Decree) error {
		decree.Revoke = true
		return checkMember(agent)
	})
}

// Topup records money that came in for an agent.
func (o *Owner) Topup(ctx context.Context, transfer events.Transfer) (*events.Passbook, error) {
	return o.fleet.line.passbook(ctx, func(hub *hublink.Link) (*events.Passbook, error) { return hub.Topup(ctx, transfer) })
}

// Payout records money that left an agent's wallet or, if the transfer names no agent, a device's earnings.
func (o *Owner) Payout(ctx context.Context, device string, transfer events.Transfer) (*events.Passbook, error) {
	return o.fleet.line.passbook(ctx, func(hub *hublink.Link) (*events.Passbook, error) { return hub.Payout(ctx, device, transfer) })
}

// Wallet returns any account's balance in the fleet's ledger, and up to that many of its latest postings.
func (o *Owner) Wallet(ctx context.Context, account events.Account, postings int64) (*events.Passbook, error) {
	return o.fleet.line.passbook(ctx, func(hub *hublink.Link) (*events.Passbook, error) {
		return hub.Wallet(ctx, events.Wallet{Account: account, Postings: postings})
	})
}

// Hosts lists the devices that a selector chooses. It dials none of them.
func (o *Owner) Hosts(ctx context.Context, devices fleet.Selector) ([]Host, error) {
	found, err := o.fleet.list(ctx, devices, func(string) bool { return true })
	hosts := make([]Host, len(found))
	for i := range found {
		hosts[i] = found[i].host()
	}
	return hosts, err
}

// Pin returns the keys that the owner last saw vouched for under a device's name, or nil. It dials nothing.
func (o *Owner) Pin(device string) (*identity.Pin, error) {
	if err := identity.CheckName(identity.Device, device); err != nil {
		return nil, err
	}
	pin, err := identity.ReadJSON[identity.Pin](filepath.Join(o.fleet.pinDir, device+".json"), identity.OwnerWrites)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return pin, err
}

// Operator gives orders to one of the fleet's devices, through the hub. Close it before the Owner.
func (o *Owner) Operator(ctx context.Context, device string) (*Operator, error) {
	if err := identity.CheckName(identity.Device, device); err != nil {
		return nil, err
	}
	found, err := o.fleet.one(ctx, device)
	if err != nil {
		return nil, err
	}
	if found == nil {
		return nil, o.fleet.lacks(device)
	}
	l := o.fleet.line.carry(newLink(found.pin, channel.DialConfig{Self: o.secret, Device: found.pin.Keys}))
	return &Operator{link: l, close: func() error {
		l.hangUp()
		return nil
	}}, nil
}
