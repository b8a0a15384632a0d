package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"qalsh/bus/channel"
	"qalsh/bus/hublink"
	"qalsh/bus/relay"
	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/events/receipt"
	"qalsh/events/text"
)

// relayReconnectWindow outlasts a hub's election, and the device's way back after it.
const relayReconnectWindow = 30 * time.Second

// hubLine is one key's connection to a hub. It is made on first use, and carries the
// conversations with all of the hub's devices and with its services.
type hubLine struct {
	via   identity.Via
	login *identity.Secret
	// witness is the verifier key of the hub's cosignatures.
	witness    string
	connecting gate

	mu       sync.Mutex
	conn     *relay.Conn
	services *hublink.Link
	failure  error // of the last attempt
	attempts int
	closed   bool
}

func newHubLine(via identity.Via, login *identity.Secret) *hubLine {
	return &hubLine{via: via, login: login, witness: receipt.WitnessKey(fleet.WitnessName(via.Hub), via.Hub.Sign), connecting: make(gate, 1)}
}

// connect makes one attempt for all who wait, so that a hub that is down costs a fan-out one time-out.
func (h *hubLine) connect(ctx context.Context) (*relay.Conn, error) {
	h.mu.Lock()
	before := h.attempts
	h.mu.Unlock()
	if err := h.connecting.enter(ctx); err != nil {
		return nil, fmt.Errorf("%w: %w", relay.ErrUnreachable, err)
	}
	defer h.connecting.leave()
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.closed:
		return nil, ErrClosed
	case h.conn != nil || h.attempts != before:
		return h.conn, h.failure
	}
	h.mu.Unlock()
	conn, err := relay.Connect(ctx, h.via.Relay, h.login, relay.Options{})
	h.mu.Lock()
	switch {
	case err != nil && errors.Is(ctx.Err(), context.Canceled): // which says nothing to the others
		return nil, err
	case err == nil && h.closed:
		conn.Close()
		return nil, ErrClosed
	}
	h.conn, h.failure, h.attempts = conn, err, h.attempts+1
	return conn, err
}

// call uses the hub's services. It fails at once if no node takes the login.
func (h *hubLine) call(ctx context.Context, use func(*hublink.Link) error) error {
	conn, err := h.connect(ctx)
	if err == nil {
		h.mu.Lock()
		if h.services == nil && !h.closed {
			h.services = hublink.Open(hublink.Config{Conn: conn, Hub: h.via.Hub, Self: h.login})
		}
		services := h.services
		h.mu.Unlock()
		if services == nil {
			return ErrClosed
		}
		err = use(services)
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, hublink.ErrUnanswered): // not wrapped: the deadline was not the caller's
		return explain(ErrUnreachable, "%s", describe(err))
	case errors.Is(err, relay.ErrNotAdmitted):
		return explain(ErrNotAdmitted, "the hub does not admit this key, which may have been revoked or rotated: ask the fleet's owner for a new token")
	case errors.Is(err, relay.ErrUnreachable):
		return explain(ErrUnreachable, "%s: check the network, and that `qalsh hub serve` is running", describe(err))
	case errors.Is(err, relay.ErrCertificate), errors.Is(err, channel.ErrKeyMismatch):
		return explain(ErrKeyChanged, "what answers as the hub does not have its pinned key (%s): tell the fleet's owner", describe(err))
	case isFault(err, events.FaultNotFound):
		return explain(ErrNotFound, "%w", err)
	}
	return err
}

func (h *hubLine) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed = true; h.services != nil {
		h.services.Close()
	}
	if h.conn != nil {
		h.conn.Close()
	}
}

// carry makes a link go through the hub.
func (h *hubLine) carry(l *link) *link {
	l.hub, l.config.Address, l.reconnectFor = h, "", relayReconnectWindow
	return l
}

// lineTo returns the agent's line to a pin's hub. The caller holds c.mu.
func (c *Client) lineTo(via *identity.Via) *hubLine {
	if c.fleet != nil && via.Hub == c.fleet.line.via.Hub {
		return c.fleet.line
	}
	for _, h := range c.hubs {
		if known := &h.via.Relay; h.via.Hub == via.Hub && known.Certificate == via.Relay.Certificate && slices.Equal(known.URLs, via.Relay.URLs) {
			return h
		}
	}
	c.hubs = append(c.hubs, newHubLine(*via, c.secret))
	return c.hubs[len(c.hubs)-1]
}

// trialLink is a link to a device that is not pinned yet, on a connection of its own.
func (c *Client) trialLink(pin *identity.Pin, login *identity.Secret) (l *link, hangUp func()) {
	if l = c.newLink(pin, login); pin.Via == nil {
		return l, l.hangUp
	}
	return newHubLine(*pin.Via, login).carry(l), func() {
		l.hangUp()
		l.hub.close()
	}
}

// open starts a conversation, directly or through the hub.
func (l *link) open(ctx context.Context, config channel.DialConfig) (_ *channel.Conversation, err error) {
	if l.hub != nil {
		if config.Relay, err = l.hub.connect(ctx); err != nil {
			return nil, err
		}
	}
	return channel.Dial(ctx, config)
}

// relayError is dialError for a device behind a hub.
func (l *link) relayError(err error) error {
	device := l.pin.Device
	switch {
	case errors.Is(err, ErrClosed), errors.Is(err, relay.ErrClosed):
		return ErrClosed
	case errors.Is(err, channel.ErrOffline):
		return explain(errors.Join(ErrUnreachable, ErrOffline), "%s is offline", device)
	case errors.Is(err, channel.ErrKeyMismatch):
		return explain(errors.Join(ErrKeyChanged, err), "what answers for %s through the hub does not have its pinned key (%s): tell the fleet's owner",
			device, l.key().Fingerprint())
	case errors.Is(err, relay.ErrCertificate):
		return explain(ErrKeyChanged, "cannot reach %s, since what answers as its hub does not have the hub's certificate (%s): tell the fleet's owner",
			device, describe(err))
	case errors.Is(err, channel.ErrNotAdmitted):
		return explain(errors.Join(ErrNotAdmitted, err), "%s or its hub does not admit %s, whose key may have been revoked or rotated: ask for a new token",
			device, text.Quote(l.pin.Agent))
	}
	return explain(errors.Join(ErrUnreachable, channel.ErrUnreachable), "cannot reach %s through its hub (%s)", device, describe(err))
}

// expectWitness fails the anchor of a fleet device's receipt that its hub has not cosigned.
func (l *link) expectWitness(result *events.Result) {
	if l.hub != nil {
		receipt.Expect(result.Anchor, l.hub.witness)
	}
}

func checkVia(invite *identity.Invite) error {
	if invite.Address != identity.RelayAddress {
		return fmt.Errorf("this invite names both a hub and an address: ask the owner of %s for a new one", invite.Device)
	}
	return relay.CheckURLs(invite.Via.Relay.URLs)
}
