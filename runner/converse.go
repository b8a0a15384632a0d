package runner

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"qalsh/events"
	"qalsh/events/codec"
	"qalsh/events/text"
	"qalsh/runner/files"
	"qalsh/runner/shell"
)

// Bounds on what a worker may put in a receipt.
const (
	maxNotes       = 16
	maxNoteBytes   = 1024
	maxReasonBytes = 16 << 10
	maxExitCode    = 255
	maxSignal      = 127
)

// hangUp cancels the lane's task. The worker kills it and still sends the rest of its output and a result.
func (l *lane) hangUp() {
	// Either fails only on a lane that is already closed.
	_ = l.conn.CloseWrite()
	_ = l.conn.SetReadDeadline(time.Now().Add(stopWait))
}

// converse is the daemon's side of one task. An error means that the worker is dead or misbehaves.
func (l *lane) converse(ctx context.Context, task *Task, message []byte, streams *Streams) (Result, error) {
	if l.send(frameTask, message) != nil {
		return Result{}, errUndelivered
	}
	if task.isCopy() && task.File.Op.Verb == events.FileUpload && streams.Copy.Upload != nil {
		go l.upload(streams.Copy)
	}
	var failedCopy error
	for cancelled := false; ; {
		if !cancelled && ctx.Err() != nil {
			cancelled = true
			l.hangUp() // again, since time that a stream or the judge took is not the worker's fault
		}
		kind, payload, err := l.receive()
		if err != nil {
			return Result{}, err
		}
		switch {
		case kind == frameStdout:
			offer(streams.Stdout, payload)
		case kind == frameStderr:
			offer(streams.Stderr, payload)
		case kind == frameStep && task.Line != nil:
			err = l.judge(payload, streams.Judge, cancelled)
		case kind == frameSize && task.isCopy():
			err = tellSize(payload, streams.Copy.Size)
		case kind == frameDownload && task.isCopy() && streams.Copy.Download != nil:
			if failedCopy != nil {
				continue
			}
			if _, failedCopy = streams.Copy.Download.Write(payload); failedCopy != nil {
				l.hangUp()
			}
		case kind == frameResult:
			result, err := readResult(payload, task)
			result.Interrupted = (result.Interrupted || failedCopy != nil) && ctx.Err() != nil
			if failedCopy != nil {
				result.File, result.Exit = &files.Result{Failure: "the copy was not delivered: " + failedCopy.Error()}, shell.Exit{Code: 1}
			}
			return result, err
		default:
			err = fmt.Errorf("it sent a frame of kind %d out of turn", kind)
		}
		if err != nil {
			return Result{}, err
		}
	}
}

// offer passes output on. A stream that wants no more ends the task's context.
func offer(stream io.Writer, output []byte) {
	if stream != nil {
		_, _ = stream.Write(output)
	}
}

func (l *lane) judge(payload []byte, judge func(shell.Step) *events.Refusal, cancelled bool) error {
	step, err := codec.Decode[shell.Step](payload)
	switch {
	case err != nil:
		return err
	case step.Index < 0 || len(step.Argv) == 0:
		return errors.New("it asked about a step that cannot exist")
	case cancelled:
		return nil
	}
	answer := verdict{events.Refuse(events.StageRun, events.CodeNotAllowed, "this line may start no program")}
	if judge != nil {
		answer.Refusal = judge(*step)
	}
	_ = sendValue(l, frameVerdict, &answer) // a lane that is hung up or broken shows at the next read
	return nil
}

func tellSize(payload []byte, tell func(int64)) error {
	size, err := codec.Decode[int64](payload)
	if err == nil && tell != nil {
		tell(max(*size, 0))
	}
	return err
}

// upload sends a copy's bytes, until they end or the lane closes.
func (l *lane) upload(source files.Copy) {
	var end uploadEnd
	if _, err := io.CopyBuffer(frameWriter{l, frameUpload}, source.Upload, make([]byte, chunkBytes)); err != nil {
		end.Failure = err.Error()
	} else if source.Sum != nil {
		end.Sum = source.Sum()
	}
	_ = sendValue(l, frameUploadEnd, &end) // the task may have ended without it
}

// readResult decodes a result, and holds it to what the task can have.
func readResult(payload []byte, task *Task) (Result, error) {
	result, err := codec.Decode[Result](payload)
	if err != nil {
		return Result{}, err
	}
	exit := result.Exit
	if exit.Code < 0 || exit.Code > maxExitCode || exit.Signal < 0 || exit.Signal > maxSignal ||
		(result.File != nil) != (task.File != nil) || (result.State != nil) != (task.Line != nil) {
		return Result{}, errors.New("it sent a result that does not fit the task")
	}
	if result.File != nil {
		result.Refusal, result.Notes = result.File.Refusal, result.File.Notes
	}
	result.Notes = result.Notes[:min(len(result.Notes), maxNotes)]
	for i, note := range result.Notes {
		result.Notes[i] = text.Clip(note, maxNoteBytes)
	}
	if result.File != nil {
		result.File.Notes = result.Notes
	}
	if result.Refusal != nil {
		result.Refusal.Message = text.Clip(result.Refusal.Message, maxReasonBytes)
	}
	return *result, nil
}
