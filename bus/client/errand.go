package client

import (
	"context"
	"errors"
	"time"

	"qalsh/events"
)

const (
	// reconnectWindow is how long a device may be unreachable or busy before a call fails.
	reconnectWindow = 15 * time.Second
	// steadyLink is how long a conversation must carry a call to count as the end of an outage.
	steadyLink        = time.Second
	firstRetryPause   = 10 * time.Millisecond
	longestRetryPause = 500 * time.Millisecond

	// silenceGrace is how long a device has to show a sign of life once a call's time is up.
	silenceGrace = 750 * time.Millisecond
	// overtime is how long past its time a call waits for a device that does.
	overtime = 30 * time.Second
	// queryTimeout is the time of a call that a device can answer at once.
	queryTimeout = 10 * time.Second
)

// errand is one call, seen through to its last reply over as many conversations as that takes.
type errand struct {
	// call makes the message, anew for each attempt.
	call func() (*events.Call, error)
	// each takes every reply but a Fault.
	each func(*exchange, *reply) error
	// deadline is when the last reply is due. The zero time waits as long as the link lives.
	deadline time.Time
	// once keeps a call that may have had an effect from being sent again.
	once bool
	// doubt says that the device may have acted on the call.
	doubt bool
}

func after(timeout time.Duration) time.Time {
	if timeout <= 0 {
		return time.Time{}
	}
	return time.Now().Add(timeout)
}

func (l *link) run(ctx context.Context, e *errand) error {
	var outage time.Time
	reached := e.doubt
	for pause := firstRetryPause; ; pause = min(2*pause, longestRetryPause) {
		limit := e.deadline
		if !limit.IsZero() {
			limit = limit.Add(silenceGrace)
		}
		c, err := l.connect(ctx, limit)
		if err == nil {
			began := time.Now()
			if err = e.attempt(ctx, c); time.Since(began) > steadyLink {
				outage, pause = time.Time{}, firstRetryPause
			}
		}
		if reached = reached || c != nil; !e.worthRetrying(err, c != nil, reached) {
			return err
		}
		if outage.IsZero() {
			outage = time.Now()
		}
		if next := time.Now().Add(pause); next.Sub(outage) > l.reconnectFor || !e.deadline.IsZero() && next.After(e.deadline.Add(silenceGrace)) {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (e *errand) worthRetrying(err error, connected, reached bool) bool {
	switch {
	case err == nil, e.once && e.doubt:
		return false
	case connected:
		return errors.Is(err, errLost) || isFault(err, events.FaultRetry)
	}
	// A device that is down fails at once, unless it went down during the call.
	return reached && errors.Is(err, ErrUnreachable)
}

func (e *errand) attempt(ctx context.Context, c *conversation) error {
	call, err := e.call()
	if err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	x := c.begin()
	defer x.end()
	doubtBefore := e.doubt
	if err := x.send(call); err != nil {
		e.doubt = e.doubt || errors.Is(err, errLost)
		return err
	}
	e.doubt = true
	for first := true; ; first = false {
		r, err := e.await(ctx, x)
		if err != nil {
			return x.leave(err)
		}
		scrub(r.Reply)
		if first && r.declines() {
			e.doubt = doubtBefore
		}
		switch {
		case r.Fault != nil:
			return c.link.faulted(r.Fault)
		case !r.More:
			return e.each(x, r)
		}
		if err := e.each(x, r); err != nil {
			return x.leave(err)
		}
		if err := ctx.Err(); err != nil {
			return x.leave(err)
		}
		if r.Paced {
			if err := x.send(&events.Call{Ack: &events.Ack{}}); err != nil {
				return err
			}
		}
	}
}

// declines reports whether the reply says that the call had no effect.
func (r *reply) declines() bool {
	if r.Fault != nil {
		return r.Fault.Kind != events.FaultInDoubt
	}
	return !r.More && r.Answer == nil && (r.Quote != nil || r.Refusal != nil && r.Refusal.Code == events.CodeRate)
}

// await returns the next reply. Once the deadline has passed it goes on waiting
// only while the device shows that it is alive: stopping a command takes time.
func (e *errand) await(ctx context.Context, x *exchange) (*reply, error) {
	if e.deadline.IsZero() {
		return x.next(ctx, nil)
	}
	c := x.conversation
	alarm := time.NewTimer(time.Until(e.deadline))
	defer alarm.Stop()
	var heard uint64
	for probed := false; ; probed = true {
		if r, err := x.next(ctx, alarm.C); !errors.Is(err, errAlarm) {
			return r, err
		}
		if probed && c.heard.Load() == heard {
			c.abandon()
			return nil, explain(ErrUnreachable, "the link to %s has gone silent", c.link.pin.Device)
		}
		if time.Since(e.deadline) > overtime {
			return nil, explain(ErrUnreachable, "%s has not answered, %s after the answer was due", c.link.pin.Device, overtime)
		}
		heard = c.heard.Load()
		if err := c.probe(); err != nil {
			return nil, err
		}
		alarm.Reset(silenceGrace)
	}
}

// leave tells the device that nobody listens any more, and returns why.
func (x *exchange) leave(why error) error {
	if x.conversation.alive() {
		_ = x.send(&events.Call{Leave: true}) // if this fails, the conversation's end tells it
	}
	return why
}

// ask makes a call that changes nothing and has one reply.
func (l *link) ask(ctx context.Context, call *events.Call, timeout time.Duration) (*reply, error) {
	return l.lastReply(ctx, &errand{call: fixed(call), deadline: after(timeout)})
}

// lastReply runs an errand whose last reply is all that matters. A Refusal is a *RefusedError.
func (l *link) lastReply(ctx context.Context, e *errand) (*reply, error) {
	var last *reply
	e.each = func(_ *exchange, r *reply) error {
		last = r
		return r.refused()
	}
	if err := l.run(ctx, e); err != nil {
		return nil, err
	}
	return last, nil
}

func fixed(call *events.Call) func() (*events.Call, error) {
	return func() (*events.Call, error) { return call, nil }
}

func (r *reply) refused() error {
	if r.Refusal != nil {
		return &RefusedError{r.Refusal}
	}
	return nil
}

func (l *link) unexpected() error {
	return l.untrusted("its reply is not of a kind that answers the call")
}
