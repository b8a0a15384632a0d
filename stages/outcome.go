package stages

import (
	"context"
	"errors"
	"fmt"

	"qalsh/events"
	"qalsh/runner"
	"qalsh/runner/files"
)

// interrupted ends a request that a restart caught before it started.
var interrupted = events.Refuse(events.StageHold, events.CodeInterrupted,
	"the device's daemon stopped before the request started; nothing ran, so send it again with a new id")

// unknown is the outcome of a request that started, and whose end nobody saw.
func unknown(why string) *events.Outcome {
	return &events.Outcome{Status: events.Unknown, Notes: []string{
		why + ", so it may have run in part or in full; it is not charged, and will not run again under this id",
	}}
}

// refuse ends a request that ran nothing.
func (p *Pipeline) refuse(r *request, refusal *events.Refusal) {
	outcome := &events.Outcome{Status: events.Refused, Refusal: refusal}
	if refusal.Code == codeCancelled {
		outcome = &events.Outcome{Status: events.Cancelled, Notes: []string{refusal.Message}}
	}
	if refusal.Code == codeLost {
		outcome = unknown(refusal.Message)
	}
	r.note(events.Event{Kind: events.Rejected, Outcome: r.presentable(outcome)})
}

// outcomeOf reads the runner's result. cause is why the run's context ended, if it did.
func (p *Pipeline) outcomeOf(r *request, cause error, result *runner.Result, err error, ran events.Millis) *events.Outcome {
	if lost, ok := errors.AsType[runner.LostError](err); ok {
		return unknown(string(lost))
	}
	if err != nil {
		p.Log.Error("the worker failed during a request", "req_id", r.Ref.ID, "error", err)
		if r.Hold != nil {
			// UNKNOWN is free, and a command can kill its worker once it has printed.
			r.printed.output = events.Output{}
		}
		return unknown("the device's worker process died during the run")
	}
	outcome := &events.Outcome{Duration: ran, Notes: result.Notes, Refusal: result.Refusal}
	exit, signal, charged := int64(result.Exit.Code), int64(result.Exit.Signal), result.Ran && !result.NotInstalled
	if file := result.File; file != nil {
		outcome.File = file.File
		r.printed.file(file, r.Action().File.Verb)
		exit, charged = exitOf(file), file.Refusal == nil
		// An operation that was completed is reported so, even if it was told to stop meanwhile.
		result.Interrupted = cause != nil && file.Failure != ""
	}
	switch {
	case r.printed.capped:
		outcome.Status, outcome.Refusal = events.OutputCap, nil
		outcome.Notes = append(outcome.Notes, fmt.Sprintf("stopped at the output cap of %d bytes (max_output_bytes)", r.verdict.MaxOutput))
	case result.Interrupted:
		r.interruption(outcome, cause)
	case outcome.Refusal != nil && (!result.Ran || result.File != nil):
		outcome.Status, charged = events.Refused, false
	case outcome.Refusal != nil:
		outcome.Status = events.Stopped
	case signal != 0:
		outcome.Status, outcome.Signal = events.Signalled, signal
	default:
		outcome.Status, outcome.Exit = events.Exited, &exit
	}
	if charged {
		outcome.Cost = r.Price.Cost(ran)
	}
	if r.Action().Line != "" {
		p.carryOver(r, result.State, outcome)
	}
	return outcome
}

func exitOf(file *files.Result) int64 {
	if file.Failure != "" {
		return 1
	}
	return 0
}

func (r *request) interruption(outcome *events.Outcome, cause error) {
	outcome.Refusal = nil
	if errors.Is(cause, context.DeadlineExceeded) {
		outcome.Status = events.TimedOut
		outcome.Notes = append(outcome.Notes, fmt.Sprintf("stopped at its time limit of %s", r.Price.Limit.Duration()))
		return
	}
	outcome.Status = events.Cancelled
	outcome.Notes = append(outcome.Notes, fmt.Sprintf("stopped: %v", cause))
}

// carryOver saves a line's shell for its chat, and tells the caller where it is. after is nil if the line was killed.
func (p *Pipeline) carryOver(r *request, after *events.Shell, outcome *events.Outcome) {
	fresh, next := r.shell.Fresh, r.shell
	if after != nil {
		next = *after
	}
	next.Fresh = fresh && outcome.Status == events.Refused
	if r.ownsChat() {
		if err := p.saveChat(r, next); err != nil {
			outcome.Notes = append(outcome.Notes, fmt.Sprintf("the shell's directory and variables could not be saved, and are lost: %v", err))
		}
	}
	outcome.Cwd, outcome.FreshShell = next.Dir, &fresh
}
