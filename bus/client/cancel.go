package client

import (
	"context"
	"errors"
	"time"

	"qalsh/events"
)

// cancelTimeout is how long a cancellation waits on a link that says nothing.
const cancelTimeout = 2 * time.Second

// cancel stops a request and returns its answer, unverified.
//
// A request that the device has not seen may still be on its way, in a stalled
// proxy say. So cancel then uses up the id on an empty request, which every
// policy refuses. Only after that is the error ErrNotFound.
func (c *Client) cancel(ctx context.Context, l *link, id string) (*reply, error) {
	r, err := l.jobAnswer(ctx, events.JobCancel, id, cancelTimeout)
	if !errors.Is(err, ErrNotFound) {
		return r, err
	}
	overtaken, burnErr := c.useUp(ctx, l, id)
	switch {
	case burnErr != nil:
		return nil, explain(ErrUnreachable, "%s has not seen request %s, which could still reach it: %s", l.pin.Device, id, burnErr.Error())
	case !overtaken:
		return nil, err
	}
	if r, err = l.jobAnswer(ctx, events.JobCancel, id, cancelTimeout); errors.Is(err, ErrNotFound) {
		return nil, l.untrusted("it says that id %s is both in use and unknown", id)
	}
	return r, err
}

// useUp reports whether another request took the id first.
func (c *Client) useUp(ctx context.Context, l *link, id string) (overtaken bool, err error) {
	blank := events.NewRequest(c.secret, l.key(), id, events.Now(), 0, events.Action{})
	r, err := l.lastReply(ctx, &errand{deadline: after(cancelTimeout), call: func() (*events.Call, error) {
		seen, err := l.seen.Load()
		return &events.Call{Submit: &events.Submit{Request: *blank, Seen: seen}}, err
	}})
	if err != nil {
		return false, err
	}
	verified, err := c.verify(ctx, l, r, expectation{id: id, header: &blank.Header})
	if err != nil {
		return false, err
	}
	return reusedID(&verified.Result.Outcome), nil
}
