package stages

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"qalsh/events"
	"qalsh/runner"
	"qalsh/runner/files"
	"qalsh/runner/shell"
)

var errOutputCap = errors.New("the output passed its cap")

// run takes a slot, records the start, and only then runs the request under its caps.
func (p *Pipeline) run(r *request) *events.Refusal {
	pool, refusal := p.takeSlot(r)
	if refusal != nil {
		return refusal
	}
	defer pool.free(r.Ref.Caller)
	if p.currentPolicy() != r.version {
		if refusal := p.judgeAgain(r); refusal != nil {
			return refusal
		}
	}
	ctx, cancel := context.WithDeadline(r.ctx, r.deadline().Std())
	defer cancel()
	task := r.task()
	enforced, err := p.Runner.Prepare(task.Confinement)
	if err != nil {
		p.Log.Error("cannot confine commands", "error", err)
		return events.Refuse(events.StageRun, events.CodeConfinement, "the device cannot confine commands as its policy says, so it runs none: %v", err)
	}
	if refusal := p.start(ctx, r); refusal != nil {
		return refusal
	}

	began := time.Now()
	result, err := p.execute(ctx, r, task)
	ran := max(events.MillisOf(time.Since(began)), 1) // the shortest run has begun a second
	outcome := p.outcomeOf(r, context.Cause(ctx), &result, err, ran)
	outcome.Enforced = enforced
	r.note(events.Event{Kind: events.Finished, Outcome: r.presentable(outcome)})
	return nil
}

// Prepare starts the worker ahead of the first request, and says if the policy cannot be enforced here.
func (p *Pipeline) Prepare() error {
	version := p.currentPolicy()
	if version.Err != nil {
		return version.Err
	}
	_, err := p.Runner.Prepare(version.Policy.Confinement())
	return err
}

func (r *request) deadline() events.Time { return r.clock.Add(r.Price.Limit.Duration()) }

// takeSlot refuses a job at once when there is no room, since a job may hold its slot for days.
func (p *Pipeline) takeSlot(r *request) (*slots, *events.Refusal) {
	if action := r.Action(); action.Async || action.IsCopy() {
		if p.jobSlots.tryTake(r.Ref.Caller) {
			return &p.jobSlots, nil
		}
		return nil, events.Refuse(events.StageRun, events.CodeBusy,
			"the device already runs its %d jobs and copies (max_jobs); wait for one to end, or cancel one", r.version.Policy.MaxJobs)
	}
	if p.slots.tryTake(r.Ref.Caller) {
		return &p.slots, nil
	}
	p.send(r) // so that a balance shows the hold while it waits
	ctx, cancel := context.WithDeadline(r.ctx, r.deadline().Std())
	defer cancel()
	if p.slots.await(ctx, r.Ref.Caller) {
		return &p.slots, nil
	}
	return nil, r.tooLate()
}

func (r *request) tooLate() *events.Refusal {
	return cmp.Or(r.haltedOrSuspended(events.StageRun), events.Refuse(events.StageRun, events.CodeBusy,
		"its time limit of %s ran out before it could start, as the device was busy (max_concurrent_operations is %d); nothing ran, so send it again",
		r.Price.Limit.Duration(), r.version.Policy.MaxConcurrent))
}

// start is commit 1.
func (p *Pipeline) start(ctx context.Context, r *request) *events.Refusal {
	if ctx.Err() != nil {
		return r.tooLate()
	}
	r.note(events.Event{Kind: events.Started})
	if refusal := p.commit(r); refusal != nil {
		return refusal
	}
	if ctx.Err() != nil { // the disk was slow
		return r.tooLate()
	}
	return nil
}

func (r *request) task() runner.Task {
	policy, action := r.version.Policy, r.Action()
	task := runner.Task{Confinement: policy.Confinement(), Path: policy.Path, Dir: r.shell.Dir, Stdin: action.Stdin, Async: action.Async}
	switch {
	case action.File != nil:
		task.File = &files.Request{Op: *action.File, Scope: r.verdict.Scope, MaxBytes: r.verdict.MaxOutput}
		if action.Chat != "" {
			task.File.Dir = r.shell.Dir
		}
	case r.verdict.Argv != nil:
		task.Argv = r.verdict.Argv
	default:
		task.Dir = policy.Workdir
		task.Line = &runner.Line{Text: action.Line, Mode: r.verdict.Mode, State: r.shell, Scope: r.verdict.Scope}
	}
	return task
}

func (p *Pipeline) execute(ctx context.Context, r *request, task runner.Task) (runner.Result, error) {
	printed := p.capture(r)
	defer printed.finish(r.verdict.Truncate)
	if r.Action().Async {
		r.leaveChat()
	}
	r.announce(events.Running, r.deadline())

	var judging sync.Mutex // the runner asks from its own goroutines
	ended := false
	defer func() {
		judging.Lock()
		defer judging.Unlock()
		ended = true
	}()
	return p.Runner.Run(ctx, task, runner.Streams{
		Stdout: printed.stdout, Stderr: printed.stderr, Copy: r.copy,
		Judge: func(step shell.Step) *events.Refusal {
			judging.Lock()
			defer judging.Unlock()
			if ended {
				return r.tooLate()
			}
			return p.judgeStep(r, step)
		},
	})
}

// judgeStep holds one command of a line to the verdict, now that its words are
// known. Words that the request did not spell out are recorded before they run.
func (p *Pipeline) judgeStep(r *request, step shell.Step) *events.Refusal {
	if refusal := r.version.Policy.JudgeStep(r.ask(), r.verdict, step); refusal != nil || !step.Expanded {
		return refusal
	}
	r.note(events.Event{Kind: events.Expanded, Argv: step.Argv})
	return p.commit(r)
}
