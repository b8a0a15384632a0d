package ssh

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"syscall"

	"qalsh/events/text"
	"qalsh/runner"
	"qalsh/runner/files"
	"qalsh/runner/shell"
)

// maxShownBytes bounds text that is not ours in a message.
const maxShownBytes = 200

// errand is an argv or a line on its way. It is the shell.Remote that the line runs on.
type errand struct {
	*Runner
	ctx     context.Context
	giveUp  context.CancelFunc
	task    *runner.Task
	streams runner.Streams

	stdin       []byte
	realDirs    map[string]string // good until something runs
	consulted   *disk             // by a cd since then
	notes       []string
	interrupted bool
	// unsent is why the rest could not be started, and lost why an end was not seen.
	unsent, lost error
}

// Run runs a task, and returns once its processes are gone and its output is
// written. After an error the task may have run.
func (r *Runner) Run(ctx context.Context, task runner.Task, streams runner.Streams) (runner.Result, error) {
	if task.File != nil {
		return r.operate(ctx, *task.File, streams.Copy)
	}
	e := &errand{Runner: r, task: &task, streams: streams, stdin: task.Stdin, realDirs: map[string]string{}}
	e.ctx, e.giveUp = context.WithCancel(ctx)
	defer e.giveUp()
	var done shell.Result
	if task.Line == nil {
		done = e.argv()
	} else {
		done = e.line()
	}
	if e.lost != nil {
		return runner.Result{}, e.lost
	}
	result := runner.Result{
		Exit: done.Exit, Ran: done.Ran, NotInstalled: done.NotInstalled, Refusal: done.Refusal, Notes: append(done.Notes, e.notes...),
		Interrupted: e.interrupted || task.Line != nil && ctx.Err() != nil,
	}
	if task.Line != nil {
		result.State = &done.State
	}
	if e.unsent != nil {
		result.Refusal, result.Interrupted = unreachable(e.unsent), done.Ran && ctx.Err() != nil
		result.State = nil // it may have been taken for a directory that is gone
	}
	return result, nil
}

func (e *errand) environment() []string { return runner.Environment(e.task.Path, e.account().Home) }

func (e *errand) argv() shell.Result {
	argv := e.task.Argv
	missing := fmt.Sprintf("qalsh: %s: not installed, or not on the policy's path\n", text.Clip(text.Quote(argv[0]), maxShownBytes))
	return shell.RunArgv(e, shell.Process{Argv: argv, Path: e.task.Path, Dir: e.task.Dir, Env: e.environment()}, missing)
}

func (e *errand) line() shell.Result {
	account, line := e.account(), e.task.Line
	scope := e.guard(line.Scope)
	scope.Remote = func() (*files.Remote, error) {
		d, err := e.openDisk(e.ctx)
		for err != nil && e.awaitsHost(err) {
			d, err = e.openDisk(e.ctx)
		}
		if err != nil {
			e.fail(err)
			return nil, err
		}
		e.consulted = d
		return d.files, nil
	}
	return shell.Run(e.ctx, shell.Host{Judge: e.streams.Judge}, shell.Request{
		Line: line.Text, Mode: line.Mode, State: line.State, Scope: scope, Path: e.task.Path, Workdir: e.task.Dir,
		BaseEnv: e.environment(), LoginShell: account.shell, User: account.Name, Home: account.Home, Remote: e,
		Forgetful: e.task.Async,
	}, nil, nil, nil)
}

// guard adds what is qalsh's own on the host to what is hidden: its jobs, and a home that the account may have there.
func (r *Runner) guard(scope files.Scope) files.Scope {
	account := r.account()
	scope.Hidden = slices.Concat(scope.Hidden, []string{account.jobsRoot(), account.Home + "/.qalsh"})
	return scope
}

// Run implements shell.Remote.
func (e *errand) Run(script shell.Script) shell.Ending {
	if strings.Contains(script.Text, "\x00") { // a shell would drop it, and run something else
		e.fail(errors.New("a word holds a NUL byte"))
		return shell.Ending{}
	}
	if d := e.consulted; d != nil && d.isLost() { // a cd may have failed for that alone
		e.fail(errors.New("the connection was lost"))
		return shell.Ending{}
	}
	e.consulted = nil
	o, run := order{Script: script}, e.command
	if script.ReadsInput {
		o.stdin = e.stdin
	}
	if e.task.Async {
		run = e.runJob
	}
	clear(e.realDirs)
	end, started, err := run(e.ctx, o, e.streams.Stdout, e.streams.Stderr)
	for !started && e.awaitsHost(err) {
		end, started, err = run(e.ctx, o, e.streams.Stdout, e.streams.Stderr)
	}
	switch {
	case !started:
		e.fail(err)
	case err != nil:
		e.lost = err
		e.giveUp()
	case end.interrupted:
		e.interrupted, end.Exit = true, shell.Exit{Signal: int(syscall.SIGKILL)}
	case script.ReadsInput:
		e.stdin = end.unread
	}
	e.notes, end.Started = append(e.notes, runner.LeftoverNotes(end.left)...), started
	return end.Ending
}

// awaitsHost pauses, and reports whether to try again: a job's later commands wait for a host that is away.
func (e *errand) awaitsHost(err error) bool {
	_, away := errors.AsType[networkError](err)
	if !e.task.Async || !away && !errors.Is(err, lostMidway) {
		return false
	}
	e.pause(e.ctx, err)
	return e.ctx.Err() == nil
}

func (e *errand) fail(err error) {
	if e.unsent == nil {
		e.unsent = err
	}
	e.giveUp()
}

// RealDir implements shell.Remote. It asks the shell, so that lines work on a host with no SFTP.
func (e *errand) RealDir(dir string) (string, error) {
	for e.realDirs[dir] == "" {
		if strings.Contains(dir, "\x00") {
			return "", syscall.EINVAL
		}
		var printed clipped
		end, _, err := e.command(e.ctx, chore(`cd -P %[1]s && printf %%s "$PWD" && exit; [ -d %[1]s ] && exit 1; exit 2`, shell.Literal(dir)), &printed, nil)
		switch {
		case end.interrupted:
			return "", context.Canceled
		case err != nil && e.awaitsHost(err):
		case err != nil:
			e.fail(err)
			return "", err
		case end.Exit.Code == 1:
			return "", syscall.EACCES
		case !strings.HasPrefix(printed.String(), "/"):
			return "", &fs.PathError{Op: "chdir", Path: dir, Err: syscall.ENOENT}
		default:
			e.realDirs[dir] = printed.String()
		}
	}
	return e.realDirs[dir], nil
}

// StandInShell implements shell.Remote.
func (e *errand) StandInShell() string { return e.account().standIn }
