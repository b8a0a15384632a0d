// Package shell runs a line inside the worker: in a small executor for the
// checked grammar, or in the user's login shell. It knows no policy and starts
// no process itself. Its Host does both.
package shell

import (
	"cmp"
	"context"
	"os"

	"qalsh/events"
	"qalsh/runner/files"
)

// Mode says what runs a line.
type Mode int

// The modes.
const (
	// Checked involves no system shell.
	Checked Mode = iota
	// LoginJudged is Checked, but starts each program through the login shell.
	LoginJudged
	// LoginRaw gives the line to the login shell as written, and judges nothing.
	LoginRaw
)

// Step is an external command that is about to start.
type Step struct {
	Index int      // into Script.Commands
	Argv  []string // expanded
	// Dir is where it will run: Request.Workdir if it is that folder, and otherwise free of links.
	Dir string
	// Expanded is set if some word was not literal.
	Expanded bool
}

// Process is a program to start.
type Process struct {
	Argv []string
	Path string // where to look for Argv[0]
	Dir  string
	Env  []string
	// Files become descriptors 0, 1, 2 and so on. From 3 on, a nil one stays closed.
	Files []*os.File
}

// Exit is how a process ended: by Signal if that is not 0, and else with Code.
type Exit struct {
	Code   int
	Signal int
}

// Host is what the worker does for a line.
type Host struct {
	// Start starts a process, and leaves its Files open. An error that is
	// fs.ErrNotExist means that the program is not installed.
	Start func(Process) (wait func() Exit, err error)
	// Judge is asked before every external command, and concurrently for those of a pipeline.
	Judge func(Step) *events.Refusal
}

// Request is a line and its surroundings.
type Request struct {
	Line string
	Mode Mode
	// Path is where programs are found, whatever the chat's PATH is.
	Path       string
	LoginShell string
	// User, if set, is a login shell's USER and LOGNAME.
	User string
	Home string
	// Workdir is a folder that cd may enter whatever Scope says, and where a chat that lost its own goes on.
	Workdir string
	BaseEnv []string
	State   events.Shell
	Scope   files.Scope
	// Remote, if set, is the machine that the line runs on. Host.Start and the streams are then not used.
	Remote Remote
	// Forgetful spares a raw line on a Remote the report of its variables, which for a job would reach the host's disk.
	Forgetful bool
}

// Result is how a line ended.
type Result struct {
	Exit Exit
	// State is what the chat goes on with, after a refusal too.
	State events.Shell
	// Ran is set once any command has run, a builtin included.
	Ran bool
	// NotInstalled is set if the line ended on a missing program, having started none and written no file.
	NotInstalled bool
	// Refusal is set if the line was stopped.
	Refusal *events.Refusal
	Notes   []string
}

// Run runs a line, and returns once the processes that it started have exited,
// whoever still holds their pipes. When ctx ends it starts nothing more, and
// the caller must kill those processes.
func Run(ctx context.Context, host Host, request Request, stdin, stdout, stderr *os.File) Result {
	here, refusal := resume(request)
	if refusal != nil {
		return Result{Refusal: refusal, State: events.Shell{Dir: cmp.Or(request.Workdir, request.State.Dir), Env: request.State.Env}}
	}
	if request.Remote != nil && request.Mode == LoginRaw {
		return runRawRemotely(ctx, request, here)
	}
	streams := descriptors{stdin, stdout, stderr}
	if request.Mode == LoginRaw {
		return runRaw(ctx, host, request, here, streams)
	}
	return runChecked(ctx, host, request, here, streams)
}

// status is the exit as $? shows it.
func (e Exit) status() int {
	if e.Signal != 0 {
		return signalStatus + e.Signal
	}
	return e.Code
}

// The statuses that shells give their own failures.
const (
	failedStatus    = 1
	misuseStatus    = 2
	cannotRunStatus = 126
	notFoundStatus  = 127
	signalStatus    = 128
)
