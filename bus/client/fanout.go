package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"unique"

	"qalsh/events"
	"qalsh/events/fleet"
)

const (
	// DefaultParallel is how many devices a fan-out calls at once.
	DefaultParallel = 256
	// MaxParallel keeps a fan-out well within the conversations that a hub allows one connection.
	MaxParallel = 1024
	// DefaultMaxTotalCents is a fan-out's ceiling where it names none.
	DefaultMaxTotalCents = 500
)

// Why a fan-out sent nothing to some devices, or to any.
var (
	ErrSkipped  = errors.New("skipped")
	ErrDeclined = errors.New("the total was declined")
)

// Fan is one action for many devices.
type Fan struct {
	Devices fleet.Selector
	Action  events.Action
	// ID is the request's id on every device, so repeating it runs only what has not run. Left empty, it is a fresh one.
	ID string
	// MaxCents is each device's ceiling, as in Request.
	MaxCents *int64
	// MaxTotalCents bounds what all devices together can charge; nil is DefaultMaxTotalCents.
	// A device for which it has no room is refused with CodeOverTotal.
	MaxTotalCents *int64
	// Parallel is how many requests are under way at once; 0 is DefaultParallel.
	Parallel int
	// MaxErrors, if above 0, starts no more requests once so many devices have failed.
	MaxErrors int
	// Confirm, if set, is asked once, before anything runs. No device then gets more than it quoted.
	Confirm func(Estimate) bool
	// OnWait is told of each request that is parked, and OnEnd of each device, one call at a time.
	OnWait func(device string, job events.Job)
	OnEnd  func(answer *Answer, soFar Tally)
}

// Estimate is what a fan-out may cost.
type Estimate struct {
	// Devices gave a quote within their ceiling. Others did not, and will run nothing.
	Devices []string
	Others  int
	Cents   int64
	Limit   int64 // the ceiling on the total
}

// Answer is how one device's request ended: with a Result, or else an Err.
type Answer struct {
	Device string
	Result *events.Result
	Err    *Error
}

// Failed is true unless the command exited with 0, or is a job that has started.
func (a *Answer) Failed() bool { return a.Err != nil || a.Result.ExitStatus() != 0 }

// Tally counts a fan-out's devices. Offline ones are among the Failed, and Skipped ones are not.
type Tally struct {
	Devices, Ended, Failed, Offline, Skipped int
	// Cents is what the receipts charge, less those that were replayed.
	Cents int64
}

// Spread is the end of a fan-out.
type Spread struct {
	ID      string
	Answers []Answer // sorted by device
	Tally
}

// fanOut is a Fan under way.
type fanOut struct {
	Fan
	client *Client
	fresh  bool
	budget *budget

	mu     sync.Mutex
	spread Spread
	// outputs lets equal outputs share their memory.
	outputs []unique.Handle[string]
}

// FanOut runs an action on each device that a selector chooses, starting them in the order of
// their names. After an error nothing has run anywhere. When ctx ends, the requests under way
// are cancelled and the rest are skipped.
func (c *Client) FanOut(ctx context.Context, fan Fan) (*Spread, error) {
	f := &fanOut{Fan: fan, client: c, fresh: fan.ID == "", budget: &budget{limit: DefaultMaxTotalCents, settled: make(chan struct{})}}
	if f.Parallel = cmp.Or(f.Parallel, DefaultParallel); f.fresh {
		f.ID = events.NewID()
	}
	if f.MaxTotalCents != nil {
		f.budget.limit = min(*f.MaxTotalCents, events.MaxCents)
	}
	if f.Parallel < 1 || f.Parallel > MaxParallel || f.MaxErrors < 0 || f.budget.limit < 0 {
		return nil, fmt.Errorf("a fan-out calls 1 to %d devices at once, and none of its limits is below 0", MaxParallel)
	}
	if err := (&task{Request: Request{ID: f.ID, Action: f.Action, MaxCents: f.MaxCents}}).check(); err != nil {
		return nil, err
	}
	targets, err := c.targets(ctx, f.Devices)
	if err != nil {
		return nil, err
	}
	f.spread = Spread{ID: f.ID, Answers: make([]Answer, len(targets)), Tally: Tally{Devices: len(targets)}}
	ceilings := slices.Repeat([]*int64{f.MaxCents}, len(targets))
	if f.Confirm != nil {
		if err := f.confirm(ctx, targets, ceilings); err != nil {
			return nil, err
		}
	}
	f.each(targets, func(i int) { f.end(i, f.run(ctx, targets[i], ceilings[i])) })
	return &f.spread, nil
}

func (f *fanOut) each(targets []target, do func(i int)) {
	inParallel(len(targets), f.Parallel, func(i int) {
		if do(i); len(targets) > MaxParallel { // a hub allows one connection only so many conversations
			f.client.rest(targets[i].name)
		}
	})
}

// confirm has every device quote, and makes each quote that device's ceiling.
func (f *fanOut) confirm(ctx context.Context, targets []target, ceilings []*int64) error {
	f.each(targets, func(i int) {
		t := &targets[i]
		if t.problem != nil {
			return
		}
		var replaced bool
		if _, replaced, t.problem = f.client.seek(ctx, t.name); t.problem != nil {
			return
		}
		t.replaced = t.replaced || replaced
		offer, err := f.client.Quote(ctx, t.name, cloneAction(&f.Action))
		if t.problem = err; err != nil {
			return
		}
		price := offer.Quote.Body.Price.Quoted()
		ceilings[i], t.problem = &price, checkCeiling(price, f.client.settings.Ceiling(f.MaxCents))
	})
	estimate := Estimate{Limit: f.budget.limit}
	for i := range targets {
		if targets[i].problem != nil {
			estimate.Others++
			continue
		}
		estimate.Devices, estimate.Cents = append(estimate.Devices, targets[i].name), estimate.Cents+*ceilings[i]
	}
	if ctx.Err() == nil && len(estimate.Devices) > 0 && !f.Confirm(estimate) {
		return cmp.Or(ctx.Err(), ErrDeclined)
	}
	f.budget.limit = min(f.budget.limit, estimate.Cents)
	return ctx.Err()
}

func (f *fanOut) run(ctx context.Context, to target, ceiling *int64) Answer {
	request := Request{Device: to.name, Action: f.Action, ID: f.ID, MaxCents: ceiling}
	if f.OnWait != nil {
		request.OnWait = func(job events.Job) {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.OnWait(to.name, job)
		}
	}
	if to.replaced && !f.fresh {
		to.problem = errReplaced(to.name, f.ID)
	}
	if err := f.stopped(ctx); err != nil {
		return Answer{Device: to.name, Err: &Error{Device: to.name, ID: f.ID, Err: err}}
	}
	t := f.client.plan(request, nil)
	t.fresh, t.budget, t.err = f.fresh, f.budget, cmp.Or(t.err, to.problem)
	result, err := f.client.perform(ctx, t)
	failure, _ := errors.AsType[*Error](err)
	return Answer{Device: to.name, Result: result, Err: failure}
}

func (f *fanOut) stopped(ctx context.Context) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case ctx.Err() != nil:
		return explain(ErrSkipped, "the fan-out was cancelled")
	case f.MaxErrors > 0 && f.spread.Failed >= f.MaxErrors:
		return explain(ErrSkipped, "the limit on failed devices, %d, was reached", f.MaxErrors)
	}
	return nil
}

func (f *fanOut) end(i int, answer Answer) {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := &f.spread
	s.Answers[i] = answer
	s.Ended++
	switch {
	case answer.Skipped():
		s.Skipped++
	case answer.Offline():
		s.Offline++
		s.Failed++
	case answer.Failed():
		s.Failed++
	}
	if result := answer.Result; result != nil {
		stdout, stderr := unique.Make(result.Stdout), unique.Make(result.Stderr)
		result.Stdout, result.Stderr, f.outputs = stdout.Value(), stderr.Value(), append(f.outputs, stdout, stderr)
		if !result.Replayed {
			s.Cents += result.Cost
		}
	}
	if f.OnEnd != nil {
		f.OnEnd(&s.Answers[i], s.Tally)
	}
}
