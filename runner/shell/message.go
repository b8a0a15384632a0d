package shell

import (
	"errors"
	"io/fs"
	"strings"
	"syscall"

	"qalsh/events"
	"qalsh/events/text"
	"qalsh/runner/files"
)

// Messages name words as they were written and never as they expanded, since
// they end up in transcripts and a variable may hold a secret.

// maxShownBytes bounds a word within a message.
const maxShownBytes = 200

func show(written string) string { return text.Visible(text.Clip(written, maxShownBytes)) }

// cause says why an operation failed, without the path.
func cause(err error) string {
	var errno syscall.Errno
	var pathError *fs.PathError
	switch {
	case errors.As(err, &errno):
		return strings.ToUpper(errno.Error()[:1]) + errno.Error()[1:]
	case errors.As(err, &pathError):
		return pathError.Err.Error()
	}
	return err.Error()
}

// refusalIn returns the refusal that err is, if it is one, in terms of the word as written.
func refusalIn(err error, subject string) *events.Refusal {
	if refused, ok := errors.AsType[*files.RefusedError](err); ok {
		return refused.Naming(subject)
	}
	return nil
}

// report is the whole outcome of a command that starts no process.
type report struct {
	status         int
	stdout, stderr string
}

func failure(status int, subject, reason string) *report {
	return &report{status: status, stderr: "qalsh: " + show(subject) + ": " + reason + "\n"}
}

// startFailure reports a program that did not start.
func startFailure(program string, err error) *report {
	switch {
	case !errors.Is(err, fs.ErrNotExist):
		return failure(cannotRunStatus, program, cause(err))
	case strings.Contains(program, "/"):
		return failure(notFoundStatus, program, cause(syscall.ENOENT))
	}
	return failure(notFoundStatus, program, "command not found")
}

// deliver writes the report where the command's output goes.
func (r *report) deliver(streams descriptors) Exit {
	if r.stderr != "" {
		_, _ = streams[2].WriteString(r.stderr) // there is nowhere left to complain
	}
	if r.stdout != "" {
		if _, err := streams[1].WriteString(r.stdout); err != nil {
			return Exit{Code: failedStatus}
		}
	}
	return Exit{Code: r.status}
}
