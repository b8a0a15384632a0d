package client

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"time"

	"qalsh/bus/channel"
	"qalsh/bus/client/internal/store"
	"qalsh/events/identity"
	"qalsh/events/text"
)

const (
	dialTimeout = 5 * time.Second
	// maxWakes is above 1 because a daemon can exit between being woken and being dialled.
	maxWakes = 3
)

// link is the way to one device: a conversation, dialled on demand and again when it dies.
type link struct {
	pin     *identity.Pin
	pinFile fs.FileInfo
	config  channel.DialConfig
	wake    func(ctx context.Context, device string) error
	hub     *hubLine          // nil unless the device is behind one
	seen    *store.Checkpoint // nil on a link that makes no requests
	// reconnectFor is how long a call that has been sent waits for the device to come back.
	reconnectFor time.Duration

	dialling gate
	opening  gate // held while the opening hooks run for calls without a chat

	mu      sync.Mutex
	current *conversation
	opened  bool // the opening hooks have run for the current or the next conversation
	closed  bool
}

func newLink(pin *identity.Pin, config channel.DialConfig) *link {
	return &link{pin: pin, config: config, reconnectFor: reconnectWindow, dialling: make(gate, 1), opening: make(gate, 1)}
}

// gate is a lock that a context can give up on.
type gate chan struct{}

func (g gate) enter(ctx context.Context) error {
	select {
	case g <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (g gate) leave() { <-g }

func (l *link) key() identity.Key { return l.pin.Keys.Sign }

// live returns the conversation, or nil if there is none.
func (l *link) live() (*conversation, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil, ErrClosed
	}
	if l.current != nil && !l.current.alive() {
		l.current, l.opened = nil, false
	}
	return l.current, nil
}

// connect returns the conversation, dialling if need be. Each dial has until the deadline, if there is one.
func (l *link) connect(ctx context.Context, deadline time.Time) (*conversation, error) {
	if c, err := l.live(); c != nil || err != nil {
		return c, err
	}
	limit := dialTimeout
	if !deadline.IsZero() {
		limit = min(limit, time.Until(deadline))
	}
	c, err := l.dial(ctx, limit)
	for wakes := 0; l.wake != nil && errors.Is(err, ErrUnreachable) && wakes < maxWakes; wakes++ {
		if err := l.wake(ctx, l.pin.Device); err != nil {
			return nil, explain(ErrUnreachable, "%w", errors.Join(err, ctx.Err()))
		}
		c, err = l.dial(ctx, limit)
	}
	return c, err
}

func (l *link) dial(caller context.Context, limit time.Duration) (*conversation, error) {
	ctx, cancel := context.WithTimeout(caller, limit)
	defer cancel()
	if err := l.dialling.enter(ctx); err != nil {
		return nil, l.dialError(caller, err)
	}
	defer l.dialling.leave()
	if c, err := l.live(); c != nil || err != nil {
		return c, err
	}

	c := &conversation{link: l, exchanges: map[uint64]*exchange{}}
	config := l.config
	config.Receive = c.receive
	var err error
	if c.channel, err = l.open(ctx, config); err != nil {
		return nil, l.dialError(caller, err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		c.abandon()
		return nil, ErrClosed
	}
	l.current = c
	return c, nil
}

func (l *link) dialError(caller context.Context, err error) error {
	device := l.pin.Device
	switch {
	case caller.Err() != nil:
		return caller.Err()
	case l.hub != nil:
		return l.relayError(err)
	case errors.Is(err, channel.ErrKeyMismatch):
		return explain(errors.Join(ErrKeyChanged, err), "the key of %s differs from its pin (%s): another machine answers at %s, or the device was set up anew. "+
			"If its owner confirms that it was, pair again with a new invite and `qalsh accept --replace`", device, l.key().Fingerprint(), l.address())
	case errors.Is(err, channel.ErrNotAdmitted):
		return explain(errors.Join(ErrNotAdmitted, err), "%s does not admit agent %s, which may have been revoked: ask its owner for a new invite",
			device, l.pin.Agent)
	case errors.Is(err, context.DeadlineExceeded): // not wrapped: the deadline was not the caller's
		return explain(errors.Join(ErrUnreachable, channel.ErrUnreachable), "%s does not answer at %s: check the network, and that `qalsh device-serve %s` is running there",
			device, l.address(), device)
	}
	return explain(errors.Join(ErrUnreachable, err), "cannot reach %s at %s (%s): check that `qalsh device-serve %s` is running there",
		device, l.address(), describe(err), device)
}

func (l *link) address() string { return text.Quote(l.config.Address + l.config.Socket) }

// describe shows a transport's error, which may quote what a server said.
func describe(err error) string { return foreign(fmt.Sprint(err)) }

// hangUp ends the link for good.
func (l *link) hangUp() {
	l.mu.Lock()
	current := l.current
	l.current, l.closed = nil, true
	l.mu.Unlock()
	if current != nil {
		current.channel.Close()
	}
}
