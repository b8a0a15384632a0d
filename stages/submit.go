package stages

import (
	"context"
	"errors"
	"fmt"

	"qalsh/events"
	"qalsh/projections"
	"qalsh/runner/files"
)

const (
	// maxLivePerCaller bounds the requests that one caller has queued, parked or running.
	maxLivePerCaller = 512
	// maxRecordedArgs is the longest argv whose refusal still fits in a record.
	maxRecordedArgs = 8 * events.MaxArgs
)

// Submission is a request from a caller whose channel has proved its keys.
type Submission struct {
	Caller events.Member
	*events.Submit
	// OnJob is told when the request parks, and when it starts.
	OnJob func(events.Job)
	// Copy carries the bytes of an upload or download, and Link ends when they no longer can.
	Copy files.Copy
	Link context.Context
}

// Ending is how a submission ended. One of the first three fields is set.
type Ending struct {
	Request  *projections.Request // anchored
	Offer    *events.Offer        // it needs a voucher; nothing was recorded
	Flooded  *events.Refusal      // recorded only as a count
	Replayed bool
}

// Submit runs a request at most once and returns when it has ended. ctx bounds
// only the wait for an earlier submission of the same request: one that this
// call starts goes on, whatever becomes of the connection.
func (p *Pipeline) Submit(ctx context.Context, s *Submission) (Ending, error) {
	version := p.currentPolicy()
	flooding := p.limits.takeRequest(s.Caller.Name, version)
	ref, err := p.RefOf(s.Caller, s.Request.Header.Body.ID)
	if err != nil {
		return Ending{}, err
	}
	if flooding != nil {
		// A retry must not be told that nothing ran, so only a new id is refused.
		if known, err := p.knows(ref); err != nil || !known && !p.predatesRestore(&s.Request.Header.Body) {
			p.limits.countFlood(s.Caller.Name)
			return Ending{Flooded: flooding}, err
		}
		if err := p.Throttle(s.Caller.Name); err != nil {
			return Ending{}, err
		}
	}
	r, err := p.receive(s, version.Hash)
	if err != nil {
		return Ending{}, err
	}
	r.version = version
	for {
		earlier, err := p.claim(ctx, r, ref, flooding == nil)
		switch {
		case errors.Is(err, errOverloaded):
			p.limits.countFlood(s.Caller.Name)
			return Ending{Flooded: events.Refuse(events.StageAuth, events.CodeRate,
				"this agent has too many requests under way (at most %d); wait for some to end", maxLivePerCaller)}, nil
		case errors.Is(err, errUnclaimed):
			continue
		case err != nil:
			return Ending{}, err
		case earlier != nil:
			return Ending{Request: earlier, Replayed: true}, nil
		}
		if s.Link != nil {
			defer context.AfterFunc(s.Link, func() { r.stop(haltCopyLost) })()
		}
		p.process(r)
		return p.endingOf(r)
	}
}

func (p *Pipeline) endingOf(r *request) (Ending, error) {
	switch {
	case r.fault != nil:
		return Ending{}, r.fault
	case r.offer != nil:
		p.limits.returnRequest(r.caller.Name)
		return Ending{Offer: r.offer}, p.Throttle(r.caller.Name)
	}
	return Ending{Request: &r.Request}, nil
}

// receive checks the signature. What fails here is not a request of this
// caller's, so no receipt could be made for it.
func (p *Pipeline) receive(s *Submission, policyHash events.Hash) (*request, error) {
	if words := len(s.Request.Action.Argv); words > maxRecordedArgs {
		p.limits.countFlood(s.Caller.Name)
		return nil, fault(events.FaultInvalid, "the command has %d words, and the limit is %d", words, events.MaxArgs)
	}
	shown, err := s.Request.Verify(s.Caller.Keys.Sign)
	if err != nil {
		p.limits.countFlood(s.Caller.Name)
		return nil, fault(events.FaultInvalid, "%v", err)
	}
	if err := p.CheckSeen(s.Seen); err != nil {
		return nil, err
	}
	arrival := &events.Arrival{Request: s.Request, CallerName: s.Caller.Name, DeviceName: p.Name, Policy: policyHash}
	if !shown.Equal(&s.Request.Action) {
		arrival.Shown = shown
	}
	r := newRequest(s.Request.Ref(), s.Caller)
	r.voucher, r.copy, r.onJob = s.Voucher, s.Copy, s.OnJob
	r.note(events.Event{Kind: events.Received, Arrival: arrival})
	return r, nil
}

var (
	errUnclaimed  = errors.New("the earlier submission ended with a quote")
	errOverloaded = errors.New("too many live requests")
)

// claim makes r live, or returns the earlier request that it repeats, at ref, once
// that has ended. If the id belongs to another request, r is live as a stray.
func (p *Pipeline) claim(ctx context.Context, r *request, ref events.Ref, mayRecord bool) (*projections.Request, error) {
	p.mu.Lock()
	live, trail, err := p.lookUp(ref)
	if err == nil && live == nil && trail == nil {
		defer p.mu.Unlock()
		return nil, p.admit(r, mayRecord)
	}
	p.mu.Unlock()

	var earlier *projections.Request
	switch {
	case err != nil:
		return nil, err
	case live != nil && live.Action().Equal(r.Action()):
		return p.await(ctx, live, r.onJob)
	case trail != nil:
		if earlier, err = p.read(ctx, trail); err != nil || earlier.Action().Equal(r.Action()) {
			return earlier, err
		}
	}
	r.stray = true
	p.mu.Lock()
	defer p.mu.Unlock()
	return nil, p.admit(r, mayRecord)
}

// admit makes r live if the device can take it on. The caller holds p.mu.
func (p *Pipeline) admit(r *request, mayRecord bool) error {
	switch {
	case p.stopping:
		return faultStopping
	case !mayRecord:
		return faultTooMany
	case p.load[r.Ref.Caller] >= maxLivePerCaller:
		return errOverloaded
	}
	if err := p.Journal.Ready(); err != nil {
		return cannotRecord(events.FaultDown, err)
	}
	p.track(r)
	return nil
}

// lookUp finds a request, live or ended. The caller holds p.mu.
func (p *Pipeline) lookUp(ref events.Ref) (*request, *projections.Trail, error) {
	if r := p.live[ref]; r != nil {
		return r, nil, nil
	}
	if p.stopping { // a suspended request is neither live nor ended
		return nil, nil, faultStopping
	}
	trail, err := p.State.Ended(ref)
	return nil, trail, err
}

func (p *Pipeline) knows(ref events.Ref) (bool, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	live, trail, err := p.lookUp(ref)
	return live != nil || trail != nil, err
}

// await waits for a live request's end, and tells onJob where it stands meanwhile.
func (p *Pipeline) await(ctx context.Context, r *request, onJob func(events.Job)) (*projections.Request, error) {
	for {
		job, _, changed := r.standing()
		if job.ID != "" && onJob != nil {
			onJob(job)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-r.done:
			if r.fault != nil {
				return nil, r.fault
			}
			if r.Leaf == nil {
				return nil, errUnclaimed
			}
			return &r.Request, nil
		}
	}
}

// read folds a request from the commits that hold it.
func (p *Pipeline) read(ctx context.Context, trail *projections.Trail) (*projections.Request, error) {
	request := &projections.Request{Ref: trail.Ref, Index: trail.Index}
	for _, first := range trail.Commits {
		commit, err := p.Journal.Read(ctx, first)
		if err != nil {
			return nil, fmt.Errorf("reading request %s from the log: %w", trail.Ref.ID, err)
		}
		for _, record := range commit.Records {
			if record.Ref == trail.Ref && !record.Stray {
				for i := range record.Events {
					request.Apply(&record.Events[i])
				}
			}
		}
	}
	if request.Arrival == nil {
		return nil, fmt.Errorf("the cache misplaces request %s: stop the daemon and delete the device's cache folder", trail.Ref.ID)
	}
	return request, nil
}
