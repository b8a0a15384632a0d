package client

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"qalsh/bus/client/internal/store"
	"qalsh/events"
)

// openChat is a chat for which the opening hooks have run. A nil one observes nothing.
type openChat struct {
	mark store.Chat
	// setUpEarlier says that a set-up command ran for an earlier request.
	setUpEarlier bool
}

// openers names the middleware that has an opening hook.
func (c *Client) openers() []string {
	var names []string
	for i := range c.middleware {
		if c.middleware[i].ConnectionOpening != nil {
			names = append(names, c.middleware[i].Name)
		}
	}
	return names
}

// chatMark depends on the middleware too, so that a plugin added later is asked about every chat.
func (c *Client) chatMark(l *link, chat string) store.Chat {
	return store.NewChat(c.dir(), fmt.Sprintf("%s %q %q", l.key(), chat, c.openers()))
}

// open runs the opening hooks, unless they have run for the request's chat or connection.
func (c *Client) open(ctx context.Context, l *link, t *task) (*openChat, error) {
	if t.isSetup || len(c.openers()) == 0 {
		return nil, nil
	}
	if t.Action.Chat == "" {
		return nil, c.openConnection(ctx, l, t)
	}
	mark := c.chatMark(l, t.Action.Chat)
	if open, setUp := mark.Resume(time.Now()); open {
		return &openChat{mark: mark, setUpEarlier: setUp}, nil
	}
	setUp, err := c.runOpeners(ctx, l, t.Action.Chat, t)
	if err != nil {
		return nil, err
	}
	return &openChat{mark: mark}, mark.Open(time.Now(), setUp)
}

func (c *Client) openConnection(ctx context.Context, l *link, t *task) error {
	if err := l.opening.enter(ctx); err != nil {
		return err
	}
	defer l.opening.leave()
	if l.isOpened() {
		return nil
	}
	if _, err := c.runOpeners(ctx, l, "", t); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.opened = true
	return nil
}

func (l *link) isOpened() bool {
	_, err := l.live() // which notices that the connection has ended
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.opened && err == nil
}

// openForQuote lets the hooks refuse a quote. It opens nothing, since a quote runs nothing.
func (c *Client) openForQuote(ctx context.Context, l *link, chat string) error {
	if len(c.openers()) == 0 {
		return nil
	}
	open := l.isOpened()
	if chat != "" {
		open, _ = c.chatMark(l, chat).Resume(time.Now())
	}
	if open {
		return nil
	}
	_, err := c.runOpeners(ctx, l, chat, nil)
	return err
}

// runOpeners calls the hooks on behalf of t, which is nil for a quote.
func (c *Client) runOpeners(ctx context.Context, l *link, chat string, t *task) (setUp bool, err error) {
	// All are asked before anything runs, since any may refuse.
	setups := make([]string, len(c.middleware))
	for i := range c.middleware {
		if m := &c.middleware[i]; m.ConnectionOpening != nil {
			event := &Opening{Agent: c.agent, Device: l.pin.Device, Chat: chat, Quote: t == nil}
			if err := runHook(ctx, m, m.ConnectionOpening, event); err != nil {
				return false, m.refusal(ctx, err)
			}
			setups[i] = event.Setup
		}
	}
	for i, line := range setups {
		if line != "" && t != nil {
			if err := c.runSetup(ctx, &c.middleware[i], line, t); err != nil {
				return false, err
			}
			setUp = true
		}
	}
	return setUp, nil
}

func (c *Client) runSetup(ctx context.Context, m *Middleware, line string, t *task) error {
	action := events.Action{Line: line, Chat: t.Action.Chat, Resume: t.Action.Resume}
	setup := &task{Request: Request{Device: t.Device, Action: action, ID: events.NewID(), MaxCents: t.MaxCents, OnWait: t.OnWait}, fresh: true, isSetup: true}
	result, err := c.perform(ctx, setup)
	if failure, ok := errors.AsType[*Error](err); ok { // whether it ran says nothing about t
		return fmt.Errorf("the set-up command of %s (request %s) has no result: %w", m.label(), setup.ID, failure.Err)
	}
	switch {
	case succeeded(result):
		t.setUpFresh = t.setUpFresh || result.FreshShell != nil && *result.FreshShell
		return nil
	case lostChat(result):
		return &RefusedError{result.Refusal}
	case result.Refusal != nil:
		return m.refusal(ctx, fmt.Errorf("its set-up command (request %s) was %s", setup.ID, result.Refusal))
	}
	return m.refusal(ctx, fmt.Errorf("its set-up command (request %s) ended as %s, with status %d: %s",
		setup.ID, result.Status, result.ExitStatus(), strings.TrimSpace(result.Stderr)))
}

func lostChat(result *events.Result) bool {
	return result.Refusal != nil && (result.Refusal.Code == events.CodeChatLost || result.Refusal.Code == events.CodeChatUnknown)
}

// observe has the chat opened again once the device has lost its state.
func (o *openChat) observe(result *events.Result) {
	if o == nil || result.Replayed {
		return
	}
	if lostChat(result) || o.setUpEarlier && result.FreshShell != nil && *result.FreshShell {
		if err := o.mark.Forget(); err != nil {
			note(result, "the chat will not be set up again: %v", err)
		}
	}
}
