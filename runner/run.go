package runner

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"qalsh/events"
	"qalsh/events/text"
	"qalsh/runner/proctree"
	"qalsh/runner/shell"
)

const (
	exitCannotRun    = 126
	exitNotInstalled = 127
	// tidyEvery is how often a long run collects those of its orphans that have ended.
	tidyEvery = 250 * time.Millisecond
	// dyingWait is how long a cancelled run waits for a process that it may be unable to kill.
	dyingWait = 2 * time.Second
	// pipeBytes is what a pipe holds unless a command enlarges it, and maxPipeBytes if it does.
	pipeBytes    = 64 << 10
	maxPipeBytes = 1 << 20
)

var pipeBuffers = sync.Pool{New: func() any { return new([pipeBytes]byte) }}

// run is an argv or a line, with its processes and their standard streams.
type run struct {
	*attendant
	tree   *proctree.Tree
	disarm func() bool
	// stdio is what commands get. Its pipes stay open to the end, so that only output and the exit wake the worker.
	stdio [3]*os.File
	// watched is stdout, stderr, and whatever says that the run is over.
	watched [3]unix.PollFd
	sudo    sudoWatch
}

func (a *attendant) newRun(task *Task) (*run, error) {
	r := &run{attendant: a}
	err := r.openStreams(task.Stdin)
	if err == nil {
		r.tree, err = a.forest.Plant()
	}
	if err != nil {
		r.closeStreams()
		return nil, err
	}
	r.disarm = context.AfterFunc(a.ctx, r.tree.Kill)
	return r, nil
}

func (r *run) openStreams(stdin []byte) (err error) {
	if r.stdio[0] = r.null; len(stdin) > 0 {
		if r.stdio[0], err = memoryFile("stdin", stdin); err != nil {
			return err
		}
	}
	for i := range 2 {
		var ends [2]int
		if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
			return err
		}
		r.watched[i] = unix.PollFd{Fd: int32(ends[0]), Events: unix.POLLIN}
		r.stdio[i+1] = os.NewFile(uintptr(ends[1]), "pipe")
	}
	return nil
}

func (r *run) closeStreams() {
	if r.stdio[0] != r.null {
		r.stdio[0].Close()
	}
	for i, pipe := range r.stdio[1:] {
		if pipe != nil {
			pipe.Close()
			unix.Close(int(r.watched[i].Fd))
		}
	}
}

// environment is all that a command sees of one.
func (r *run) environment(path string) []string {
	return append(Environment(path, r.Box.Home), r.Box.Env...)
}

// Environment is the minimal one that every command starts with.
func Environment(path, home string) []string {
	return []string{"PATH=" + path, "HOME=" + home, "LANG=C.UTF-8", "TERM=dumb"}
}

func (r *run) argv(task *Task) Result {
	process, err := start(r.tree, shell.Process{Argv: task.Argv, Path: task.Path, Dir: task.Dir, Env: r.environment(task.Path), Files: r.stdio[:]})
	switch {
	case errors.Is(err, proctree.ErrKilled):
		return Result{Interrupted: true}
	case err != nil:
		fmt.Fprintf(r.stdio[2], "qalsh: %s: %v\n", text.Clip(text.QuoteArgv(task.Argv[:min(1, len(task.Argv))]), maxNoteBytes), err)
		if errors.Is(err, fs.ErrNotExist) {
			return Result{Exit: shell.Exit{Code: exitNotInstalled}, NotInstalled: true}
		}
		return Result{Exit: shell.Exit{Code: exitCannotRun}}
	}
	if !r.relayUntil(process.Exited) {
		go process.Wait()
		return Result{Ran: true, Interrupted: true, Notes: []string{unstoppableNote}}
	}
	exit := exitOf(process.Wait())
	return Result{Exit: exit, Ran: true, Interrupted: r.ctx.Err() != nil && exit.Signal != 0}
}

func (r *run) line(task *Task) Result {
	finished, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return r.notStarted(task, err)
	}
	request := shell.Request{
		Line: task.Line.Text, Mode: task.Line.Mode, State: task.Line.State, Scope: task.Line.Scope,
		Path: task.Path, Workdir: task.Dir, BaseEnv: r.environment(task.Path),
		LoginShell: r.User.Shell, User: r.User.Name, Home: r.Box.Home,
	}
	host := shell.Host{Judge: r.ask, Start: func(p shell.Process) (func() shell.Exit, error) {
		process, err := start(r.tree, p)
		if err != nil {
			return nil, err
		}
		return func() shell.Exit { return exitOf(process.Wait()) }, nil
	}}
	outcome := make(chan shell.Result, 1)
	bell := os.NewFile(uintptr(finished), "eventfd")
	go func() {
		outcome <- shell.Run(r.ctx, host, request, r.stdio[0], r.stdio[1], r.stdio[2])
		_, _ = bell.Write([]byte{7: 1}) // it is closed if the run gave up waiting
	}()
	defer bell.Close()
	if !r.relayUntil(finished) {
		return Result{Ran: true, Interrupted: true, State: &task.Line.State, Notes: []string{unstoppableNote}}
	}
	done := <-outcome
	result := Result{
		Exit: done.Exit, Ran: done.Ran, NotInstalled: done.NotInstalled, Interrupted: r.ctx.Err() != nil,
		State: &done.State, Refusal: done.Refusal, Notes: done.Notes,
	}
	if result.Refusal != nil && result.Refusal.Code == events.CodeInterrupted {
		result.Refusal = nil
	}
	return result
}

// relayUntil passes output on until a descriptor is readable. It gives up, and
// reports false, on a run that has been killed and does not die.
func (r *run) relayUntil(over int) bool {
	r.watched[2] = unix.PollFd{Fd: int32(over), Events: unix.POLLIN}
	var killed time.Time
	for tidied := time.Now(); ; {
		poll(r.watched[:], int(tidyEvery.Milliseconds()))
		if r.watched[2].Revents != 0 {
			return true
		}
		r.relay()
		if time.Since(tidied) < tidyEvery {
			continue
		}
		r.tree.Tidy()
		switch tidied = time.Now(); {
		case r.ctx.Err() == nil:
		case killed.IsZero():
			killed = tidied
		case tidied.Sub(killed) > dyingWait:
			return false
		}
	}
}

// relay sends on one read from each stream that the last poll found ready, and returns its length.
func (r *run) relay() (total int) {
	for i, kind := range []frameKind{frameStdout, frameStderr} {
		if r.watched[i].Revents == 0 {
			continue
		}
		buffer := pipeBuffers.Get().(*[pipeBytes]byte)
		if n, _ := unix.Read(int(r.watched[i].Fd), buffer[:]); n > 0 {
			if kind == frameStderr && r.Box.BarsSudo() {
				r.sudo.scan(buffer[:n])
			}
			_ = r.lane.send(kind, buffer[:n]) // with the daemon gone, the run is being killed
			total += n
		}
		pipeBuffers.Put(buffer)
	}
	return total
}

// finish stops what the run left running, and sends the last of its output.
func (r *run) finish(result Result) Result {
	left := r.tree.End()
	r.disarm()
	// The bound is for a pipe that was passed to a process outside the run.
	for drained := 0; drained < 2*maxPipeBytes && !poll(r.watched[:2], 0); {
		drained += max(r.relay(), 1)
	}
	r.closeStreams()

	result.Notes = append(result.Notes, LeftoverNotes(left)...)
	if r.sudo.complained {
		result.Notes = append(result.Notes, sudoNote)
	}
	return result
}

// poll waits for an event or a signal, and reports whether the time ran out.
func poll(fds []unix.PollFd, millis int) (timedOut bool) {
	for i := range fds {
		fds[i].Revents = 0
	}
	n, err := unix.Poll(fds, millis)
	return n == 0 && err == nil
}
