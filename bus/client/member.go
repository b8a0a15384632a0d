package client

import (
	"context"
	"errors"
	"slices"
	"time"

	"qalsh/bus/hublink"
	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
)

// replacementTimeout bounds the question whether an offline device has been replaced, so that the call still fails promptly.
const replacementTimeout = time.Second

// loadFleet reads the agent's pin of its hub, if it has one.
func (c *Client) loadFleet() error {
	membership, err := fleet.LoadMembership(c.home, identity.Agent, c.agent)
	if errors.Is(err, fleet.ErrNoFleet) {
		return nil
	}
	if err != nil {
		return err
	}
	c.fleet = newDirectory(&membership.Hub, c.secret, membership.Name(), c.home.PinDir(c.agent))
	c.hubs, c.formerKeys = []*hubLine{c.fleet.line}, membership.Former
	return nil
}

// InFleet reports whether the agent has enrolled in a fleet.
func (c *Client) InFleet() bool { return c.fleet != nil }

// PaysAtHub reports whether the agent pays a pinned device from its FleetWallet.
func (c *Client) PaysAtHub(pin *identity.Pin) bool { return c.fleet.serves(pin) }

// FleetWallet returns the agent's balance in its fleet's ledger, and up to that many of its latest postings.
func (c *Client) FleetWallet(ctx context.Context, postings int64) (*events.Passbook, error) {
	if c.fleet == nil {
		return nil, explain(fleet.ErrNoFleet, "agent %s is not in a fleet", c.agent)
	}
	return c.fleet.line.passbook(ctx, func(hub *hublink.Link) (*events.Passbook, error) {
		return hub.Wallet(ctx, events.Wallet{Postings: postings})
	})
}

func (h *hubLine) passbook(ctx context.Context, get func(*hublink.Link) (*events.Passbook, error)) (book *events.Passbook, err error) {
	err = h.call(ctx, func(hub *hublink.Link) error {
		if book, err = get(hub); err == nil {
			scrub(&events.Reply{Statement: book})
		}
		return err
	})
	return book, err
}

// signedAs reports whether a signing key is, or was, the agent's.
func (c *Client) signedAs(key identity.Key) bool {
	return key == c.secret.SignKey() || slices.Contains(c.formerKeys, key)
}

// seek is reach, but it looks up in the fleet's directory a device that is not pinned, or
// whose pinned keys are offline. It reports whether the owner has replaced the device.
func (c *Client) seek(ctx context.Context, device string, tools ...events.Tool) (l *link, replaced bool, err error) {
	l, err = c.reach(device, tools...)
	switch {
	case c.fleet == nil:
		return l, false, err
	case errors.Is(err, identity.ErrNotPinned) && device != "":
		if found, err := c.fleet.one(ctx, device); err != nil {
			return nil, false, err
		} else if found == nil {
			return nil, false, c.fleet.lacks(device)
		}
		l, err = c.reach(device)
		return l, false, err
	case err != nil || l.pin.Vouched == 0:
		return l, false, err
	}
	if _, err = l.connect(ctx, after(0)); !errors.Is(err, ErrOffline) {
		return l, false, err
	}
	briefly, cancel := context.WithTimeout(ctx, replacementTimeout)
	defer cancel()
	switch found, problem := c.fleet.one(briefly, l.pin.Device); {
	case found != nil && problem != nil:
		return nil, false, problem
	case found == nil && problem == nil:
		return nil, false, explain(err, "%s is offline, and the hub no longer lists it for agent %s: it has been removed, or the grant has ended", l.pin.Device, c.fleet.name)
	case found == nil || found.pin.Keys == l.pin.Keys:
		return nil, false, err
	}
	l, err = c.reach(l.pin.Device)
	return l, true, err
}

// errReplaced stops a repeated id from running a second time, on keys that have never seen it.
func errReplaced(device, id string) error {
	return explain(ErrReplaced, "the fleet's owner has replaced %s, and the new device cannot know whether request %s ran on the old one: "+
		"if it is safe to run there, send it again", device, id)
}
