package client

import (
	"context"
	"time"

	"qalsh/events"
)

// Jobs lists the agent's jobs on a device.
func (c *Client) Jobs(ctx context.Context, device string) ([]events.Job, error) {
	l, _, err := c.seek(ctx, device, events.ToolJob)
	if err != nil {
		return nil, err
	}
	r, err := l.ask(ctx, &events.Call{Job: &events.JobCall{Verb: events.JobList}}, queryTimeout)
	if err != nil {
		return nil, err
	}
	for i := range r.Jobs {
		if err := l.checkJob(&r.Jobs[i]); err != nil {
			return nil, err
		}
	}
	return r.Jobs, nil
}

// WaitJob waits for the result of any of the agent's requests, async or not.
// If ctx ends first the error matches ctx.Err(), and the request goes on.
func (c *Client) WaitJob(ctx context.Context, device, id string) (*events.Result, error) {
	return c.endOfJob(ctx, device, id, false)
}

// CancelJob stops a request and returns its result: CANCELLED, unless it had
// ended already. After ErrNotFound, no request with that id can run.
func (c *Client) CancelJob(ctx context.Context, device, id string) (*events.Result, error) {
	return c.endOfJob(ctx, device, id, true)
}

func (c *Client) endOfJob(ctx context.Context, device, id string, cancel bool) (*events.Result, error) {
	l, err := c.reachJob(device, id)
	if err != nil {
		return nil, err
	}
	if call := c.started.find(l.pin.Device, id); call != nil {
		if cancel {
			call.Cancel()
		}
		// An async request's call ends long before its job does.
		if result, err := call.Wait(ctx); err != nil || !unfinished(result.Status) && !reusedID(&result.Outcome) {
			return result, err
		}
	}
	var r *reply
	if cancel {
		r, err = c.cancel(ctx, l, id)
	} else {
		r, err = l.jobAnswer(ctx, events.JobWait, id, 0)
	}
	if err != nil {
		return nil, err
	}
	verified, err := c.verify(ctx, l, r, expectation{id: id})
	if err == nil {
		err = c.checkCosigned(verified.Result)
	}
	if err != nil {
		return nil, err
	}
	c.completed(ctx, l.pin.Device, &verified.Transcript.Action, verified.Result, false)
	return verified.Result, nil
}

func (c *Client) reachJob(device, id string) (*link, error) {
	if err := events.CheckID(id); err != nil {
		return nil, err
	}
	return c.reach(device, events.ToolJob)
}

func (l *link) jobAnswer(ctx context.Context, verb events.JobVerb, id string, timeout time.Duration) (*reply, error) {
	return l.lastReply(ctx, &errand{call: l.jobCall(verb, id), deadline: after(timeout)})
}

func (l *link) jobCall(verb events.JobVerb, id string) func() (*events.Call, error) {
	return func() (*events.Call, error) {
		seen, err := l.seen.Load()
		return &events.Call{Job: &events.JobCall{Verb: verb, ID: id, Seen: seen}}, err
	}
}
