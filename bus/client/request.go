package client

import (
	"context"
	"errors"
	"fmt"

	"qalsh/events"
	"qalsh/events/codec"
)

// Request is one command or file operation.
type Request struct {
	Device string // "": the primary
	Action events.Action
	// ID makes a retry safe: a device runs one id at most once. Left empty, it
	// is a fresh one, which lets a repeated command skip the round trip for its quote.
	ID string
	// MaxCents is the most that the request may cost. It can only lower the
	// ceiling in the settings. If neither names one, it is DefaultMaxCents.
	MaxCents *int64
	// Confirm, if set, is shown a new quote, even of a free command, and says whether to go on.
	Confirm func(*events.Offer) bool
	// OnWait, if set, is told when the request is parked for approval.
	OnWait func(events.Job)
}

// Do runs a request, and returns its verified result.
//
// A refusal is a result too. One that the client made itself, like the RUNNING
// or PENDING result of an async request, has no receipt: its Transcript is nil.
// When ctx ends, Do cancels the request on the device and returns how it ended,
// which is CANCELLED unless it had ended already. Every error is an *Error.
//
// Requests in one chat are sent one after another, in the order of their calls.
func (c *Client) Do(ctx context.Context, r Request) (*events.Result, error) {
	return c.perform(ctx, c.plan(r, nil))
}

// Exec runs an argv on a device.
func (c *Client) Exec(ctx context.Context, device string, argv ...string) (*events.Result, error) {
	return c.Do(ctx, Request{Device: device, Action: events.Action{Argv: argv}})
}

// task is a request on its way through the client's layers.
type task struct {
	Request
	fresh    bool // the client chose the id
	transfer transfer
	turn     *turn // nil without a chat
	isSetup  bool  // an opening hook asked for it
	err      error // found while planning

	setUpFresh bool // its set-up command was the one told of a fresh shell
}

// plan does, without blocking, what must happen in the order of the calls.
func (c *Client) plan(r Request, transfer transfer) *task {
	t := &task{Request: r, fresh: r.ID == "", transfer: transfer}
	t.Action = cloneAction(&r.Action)
	if t.fresh {
		t.ID = events.NewID()
	}
	if t.Device, t.err = c.orPrimary(r.Device); t.err == nil && t.Action.Chat != "" {
		t.turn = c.turns.take(t.Device, t.Action.Chat)
	}
	return t
}

func (t *task) check() error {
	switch {
	case t.err != nil:
		return t.err
	case t.MaxCents != nil && *t.MaxCents < 0:
		return fmt.Errorf("a ceiling of %d cents is below 0", *t.MaxCents)
	case t.Action.IsCopy() && t.transfer == nil:
		return errors.New("a copy needs somewhere to read or write: use Upload or Download")
	case !t.fresh:
		return events.CheckID(t.ID)
	}
	return nil
}

func (c *Client) perform(ctx context.Context, t *task) (*events.Result, error) {
	defer t.turn.leave()
	result, err := c.passLayers(ctx, t)
	if failure, ok := errors.AsType[*Error](err); ok {
		return nil, failure
	}
	// Any other error came before the device had the request.
	if refused, ok := errors.AsType[*RefusedError](err); ok {
		result = t.result(events.Refused)
		result.Refusal = refused.Refusal
	} else if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		result = t.cancelledUnseen()
	} else if err != nil {
		return nil, t.failure(err, false)
	}
	if withheld := c.completed(ctx, t.Device, &t.Action, result, false); withheld && t.isDownload() && succeeded(result) {
		return nil, t.failure(errors.New(result.Notes[0]), true)
	}
	return result, nil
}

func (c *Client) passLayers(ctx context.Context, t *task) (*events.Result, error) {
	if err := t.check(); err != nil {
		return nil, err
	}
	l, err := c.reach(t.Device, t.Action.Tool())
	if err != nil {
		return nil, err
	}
	if err := t.turn.wait(ctx); err != nil {
		return nil, err
	}
	opened, err := c.open(ctx, l, t)
	if err != nil {
		return nil, err
	}
	if err := c.sending(ctx, &Sending{Device: t.Device, ID: t.ID}, &t.Action); err != nil {
		return nil, err
	}
	if len(t.Action.Argv) > codec.MaxValues/2 { // the device could not even decode it, to refuse it
		return nil, refuse(events.StageScan, events.CodeTooLarge, "the command has %d words and the limit is %d", len(t.Action.Argv), events.MaxArgs)
	}
	result, err := c.submit(ctx, l, t)
	if err == nil {
		opened.observe(result)
		if t.setUpFresh && result.FreshShell != nil {
			result.FreshShell = new(true)
		}
	}
	return result, err
}

// result starts a result that has no receipt.
func (t *task) result(status events.Status) *events.Result {
	return &events.Result{ID: t.ID, Device: t.Device, Outcome: events.Outcome{Status: status}}
}

func (t *task) cancelledUnseen() *events.Result {
	result := t.result(events.Cancelled)
	note(result, "cancelled before the device took it; nothing ran")
	return result
}

func (t *task) failure(err error, mayHaveRun bool) error {
	return &Error{Device: t.Device, ID: t.ID, MayHaveRun: mayHaveRun, Err: err, isCopy: t.transfer != nil}
}

func (t *task) isDownload() bool {
	return t.Action.File != nil && t.Action.File.Verb == events.FileDownload
}

func succeeded(result *events.Result) bool {
	return result.Status == events.Exited && result.ExitStatus() == 0
}
