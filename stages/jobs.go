package stages

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"qalsh/events"
	"qalsh/events/text"
	"qalsh/projections"
)

const (
	// listedEndedJobs is how many ended jobs a list shows. Older ones still answer to their ids.
	listedEndedJobs = 50
	pageBytes       = 64 << 10
	// listedCommandBytes bounds the command of each job in a list.
	listedCommandBytes = 4 << 10
)

// MayUseJobs applies `callers.NAME.tools` to calls about jobs. It asks no more
// of the policy, so a caller can still learn how a run ended after a kill switch.
func (p *Pipeline) MayUseJobs(caller string) error {
	if version := p.currentPolicy(); version.Err == nil && !version.Policy.Allows(caller, events.ToolJob) {
		return fault(events.FaultInvalid, "the device's policy does not give agent %s the tool %s", caller, events.ToolJob)
	}
	return nil
}

// Jobs lists a caller's parked and running requests, and its latest ended jobs, oldest first.
func (p *Pipeline) Jobs(ctx context.Context, caller events.Member) ([]events.Job, error) {
	var jobs []events.Job
	for _, r := range p.liveWhere(func(r *request) bool { return r.Ref.Caller == caller.Keys.Sign }) {
		if job, _, _ := r.standing(); job.ID != "" {
			jobs = append(jobs, job)
		}
	}
	refs, err := p.endedJobs(caller)
	if err != nil {
		return nil, err
	}
	for _, ref := range refs {
		ended, err := p.WaitJob(ctx, ref, nil)
		if err != nil {
			return nil, err
		}
		jobs = append(slices.DeleteFunc(jobs, func(job events.Job) bool { return job.ID == ref.ID }), ended.Job(ended.Outcome.Status, 0))
	}
	for i := range jobs {
		if action := &jobs[i].Action; len(action.String()) > listedCommandBytes {
			action.Line, action.Argv = text.Clip(action.String(), listedCommandBytes), nil
		}
	}
	slices.SortFunc(jobs, func(a, b events.Job) int { return cmp.Compare(a.Received, b.Received) })
	return jobs, nil
}

// endedJobs fills a list from the caller's newest key back.
func (p *Pipeline) endedJobs(caller events.Member) (refs []events.Ref, err error) {
	for _, key := range p.keysOf(caller) {
		ids, err := p.State.EndedJobs(key, listedEndedJobs-len(refs))
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			refs = append(refs, events.Ref{Caller: key, ID: id})
		}
		if len(refs) >= listedEndedJobs {
			break
		}
	}
	return refs, nil
}

// find returns a request, live or ended.
func (p *Pipeline) find(ctx context.Context, ref events.Ref) (*request, *projections.Request, error) {
	p.mu.Lock()
	live, trail, err := p.lookUp(ref)
	p.mu.Unlock()
	switch {
	case err != nil || live != nil:
		return live, nil, err
	case trail == nil:
		return nil, nil, p.noSuchJob(ref)
	}
	ended, err := p.read(ctx, trail)
	return nil, ended, err
}

func (p *Pipeline) noSuchJob(ref events.Ref) error {
	return fault(events.FaultNotFound, "this agent has no request %s on %s; `qalsh job list %s` shows its jobs", text.Quote(text.Clip(ref.ID, events.MaxIDBytes)), p.Name, p.Name)
}

// WaitJob returns a request once it has ended, and tells onJob where it stands meanwhile.
func (p *Pipeline) WaitJob(ctx context.Context, ref events.Ref, onJob func(events.Job)) (*projections.Request, error) {
	return p.join(ctx, ref, onJob, func(*request) {})
}

// CancelJob stops a request, and returns it once it has ended.
func (p *Pipeline) CancelJob(ctx context.Context, ref events.Ref) (*projections.Request, error) {
	return p.join(ctx, ref, nil, func(r *request) { r.stop(haltCancelled) })
}

func (p *Pipeline) join(ctx context.Context, ref events.Ref, onJob func(events.Job), ifLive func(*request)) (*projections.Request, error) {
	live, ended, err := p.find(ctx, ref)
	if live == nil {
		return ended, err
	}
	ifLive(live)
	if ended, err = p.await(ctx, live, onJob); errors.Is(err, errUnclaimed) {
		return nil, p.noSuchJob(ref)
	}
	return ended, err
}

// JobOutput gives page a request's output from offset on, and returns where
// the request stands. With follow, it goes on until the request has ended.
func (p *Pipeline) JobOutput(ctx context.Context, ref events.Ref, offset int64, follow bool, page func(events.Page) error) (events.Job, error) {
	for {
		live, ended, err := p.find(ctx, ref)
		if err != nil {
			return events.Job{}, err
		}
		if live == nil {
			_, err := p.pageLog(ref, offset, page)
			if errors.Is(err, fs.ErrNotExist) {
				err = page(pageOf(ended.Output.Stdout+ended.Output.Stderr, offset))
			}
			return ended.Job(ended.Outcome.Status, 0), err
		}

		job, printed, changed := live.standing()
		var grown <-chan struct{}
		switch {
		case printed != nil && printed.log != nil:
			grown = printed.log.Changed()
			offset, err = p.pageLog(ref, offset, page)
		case printed != nil && !follow:
			err = page(pageOf(printed.stdout.Peek()+printed.stderr.Peek(), offset))
		}
		if err != nil || !follow {
			job.ID, job.Status = ref.ID, cmp.Or(job.Status, events.Running)
			return job, err
		}
		select {
		case <-grown:
		case <-changed:
		case <-live.done:
		case <-ctx.Done():
			return job, ctx.Err()
		}
	}
}

// pageLog reads a job's log up to its end as of now, and returns the offset of that end.
func (p *Pipeline) pageLog(ref events.Ref, offset int64, page func(events.Page) error) (int64, error) {
	end, err := p.Logs.Read(ref, -1, pageBytes)
	for err == nil {
		var next events.Page
		if next, err = p.Logs.Read(ref, offset, pageBytes); err != nil {
			break
		}
		if next.Text != "" || next.Next != offset {
			err = page(next)
		}
		if offset = next.Next; offset >= end.Next || next.Text == "" {
			break
		}
	}
	return offset, err
}

// pageOf serves a request that has no log file from what its transcript holds, or will.
func pageOf(output string, offset int64) events.Page {
	size := int64(len(output))
	if offset < 0 {
		offset += size
	}
	return events.Page{Text: strings.ToValidUTF8(output[min(max(offset, 0), size):], ""), Next: size}
}
