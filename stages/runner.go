package stages

import (
	"context"

	"qalsh/events"
	"qalsh/runner"
)

// Runner is what touches the machine: a worker process on this one, or SSH connections to another.
type Runner interface {
	// Reach makes sure that the machine is there. A refusal says why it is not.
	Reach(context.Context) *events.Refusal
	// Prepare names the controls in force under a confinement, or says why it cannot be enforced.
	Prepare(runner.Confinement) (enforced []string, err error)
	// Run returns once a task's processes are gone. After an error the task may have run.
	Run(context.Context, runner.Task, runner.Streams) (runner.Result, error)
	Close()
}

// reach comes before any judging, since a policy follows links on the machine that it is for.
func (p *Pipeline) reach(r *request) *events.Refusal {
	if p.Runner == nil || !r.version.Policy.IsDirect() {
		return nil
	}
	ctx := r.ctx
	if ctx == nil { // a quote
		ctx = context.Background()
	}
	if limit := r.Action().Timeout; limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, min(limit, events.MillisOf(events.MaxTimeLimit)).Duration())
		defer cancel()
	}
	if refusal := p.Runner.Reach(ctx); refusal != nil {
		if r.ctx != nil && r.ctx.Err() != nil {
			return r.tooLate()
		}
		return refusal
	}
	if version := p.currentPolicy(); version != r.version {
		r.version = version
		return p.standingOf(r)
	}
	return nil
}
