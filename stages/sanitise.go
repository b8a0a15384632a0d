package stages

import (
	"slices"

	"qalsh/events"
	"qalsh/events/text"
	"qalsh/runner/files"
	"qalsh/stages/joblog"
)

// maxRemarkBytes bounds each message, note and path in a transcript.
const maxRemarkBytes = 8 << 10

// sanitise records the output. It was disarmed, redacted and capped as it
// streamed, so that no more than the cap was ever held.
func (p *Pipeline) sanitise(r *request) {
	if r.printed != nil {
		r.note(events.Event{Kind: events.Sanitised, Output: &r.printed.output})
	}
}

// printed is what a run has written so far.
type printed struct {
	stdout, stderr *text.Capture
	redactor       *text.Redactor
	log            *joblog.Log // async jobs only

	output events.Output // once finished
	capped bool          // the cap ended the run
}

// capture makes the writers for a run's two streams.
func (p *Pipeline) capture(r *request) *printed {
	out := &printed{redactor: r.version.Policy.Redactor}
	config := text.CaptureConfig{
		MaxBytes: r.verdict.MaxOutput, Truncate: r.verdict.Truncate, Redactor: out.redactor,
		OnCap: func() { r.stop(errOutputCap) },
	}
	if r.Action().Async {
		var err error
		if out.log, err = p.Logs.Create(r.Ref); err != nil {
			p.Log.Warn("a job has no log file; only its receipt will hold its output", "req_id", r.Ref.ID, "error", err)
		} else {
			config.Lines = out.log.Append
		}
	}
	out.stdout, out.stderr = text.NewCapture(config), text.NewCapture(config)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.printed = out
	return out
}

func (out *printed) finish(truncate bool) {
	stdout, droppedOut, cappedOut := out.stdout.Finish()
	stderr, droppedErr, cappedErr := out.stderr.Finish()
	out.output = events.Output{Stdout: stdout, Stderr: stderr}
	if truncate {
		out.output.Dropped = droppedOut + droppedErr
	} else {
		out.capped = cappedOut || cappedErr
	}
	if out.log != nil {
		out.log.Close()
	}
}

// file sets the output of a file operation, whose lines must keep their numbers.
func (out *printed) file(result *files.Result, verb events.FileVerb) {
	redact := out.redactor.Redact
	if verb == events.FileEdit && result.Failure == "" {
		redact = out.redactor.RedactDiff
	}
	disarm := func(raw string) string {
		return text.Clip(redact(text.SanitiseFile(raw)), events.MaxOutputBytes)
	}
	out.output = events.Output{Stdout: disarm(result.Text)}
	if result.Failure != "" {
		out.output.Stderr = disarm(result.Failure + "\n")
	}
}

// presentable disarms the text of an outcome, which can quote a caller or a file name.
func (r *request) presentable(outcome *events.Outcome) *events.Outcome {
	var redactor *text.Redactor // only a run learns what the caller did not send
	if r.printed != nil {
		redactor = r.printed.redactor
	}
	disarm := func(raw string) string { return remark(redactor.Redact(raw)) }
	if refusal := outcome.Refusal; refusal != nil {
		outcome.Refusal = &events.Refusal{Stage: refusal.Stage, Code: refusal.Code, Message: disarm(refusal.Message)}
	}
	outcome.Notes = slices.Clone(outcome.Notes)
	for i, note := range outcome.Notes {
		outcome.Notes[i] = disarm(note)
	}
	outcome.Cwd = disarm(outcome.Cwd)
	if file := outcome.File; file != nil {
		file.Path, file.Hash, file.Before = disarm(file.Path), remark(file.Hash), remark(file.Before)
	}
	return outcome
}

func sanitiseRefusal(refusal *events.Refusal) *events.Refusal {
	if refusal == nil {
		return nil
	}
	return &events.Refusal{Stage: refusal.Stage, Code: refusal.Code, Message: remark(refusal.Message)}
}

func remark(raw string) string { return text.Clip(text.SanitiseFile(raw), maxRemarkBytes) }
