package shell

import (
	"cmp"
	"os"
	"slices"
	"sync"

	"qalsh/events"
	"qalsh/events/line"
)

// command is a command of a pipeline, expanded and ready to start.
type command struct {
	*line.Command
	index        int
	argv         []string
	vars         variables // with its own assignments
	redirections []redirection

	// report is set where no process will start.
	report *report
	// after is the shell as a builtin leaves it, and exits whether it ends there.
	after          session
	exits          bool
	redirectFailed bool

	streams descriptors
	opened  []*os.File
}

// own makes a file the command's to close.
func (c *command) own(file *os.File, err error) (*os.File, error) {
	if err == nil {
		c.opened = append(c.opened, file)
	}
	return file, err
}

func (c *command) release() {
	for _, file := range c.opened {
		file.Close()
	}
	c.opened = nil
}

// pipeline runs commands side by side, the first of which is the line's
// number first. All are judged before anything is opened for writing or started.
func (x *executor) pipeline(written []line.Command, first int) (Exit, *events.Refusal) {
	commands := make([]*command, len(written))
	for i := range written {
		commands[i] = &command{Command: &written[i], index: first + i, streams: x.streams}
		defer commands[i].release()
		if refusal := x.prepare(commands[i]); refusal != nil {
			return Exit{}, refusal
		}
	}
	if refusal := x.judge(commands); refusal != nil || x.ctx.Err() != nil {
		return Exit{}, refusal
	}
	if x.request.Remote != nil {
		return x.conclude(commands, x.runRemotely(commands)), nil
	}
	if err := connect(commands); err != nil {
		x.ran = true
		return failure(failedStatus, "pipe", cause(err)).deliver(x.streams), nil
	}
	for _, c := range commands {
		if refusal := x.redirect(c); refusal != nil {
			return Exit{}, refusal
		}
	}
	var waits []func() Exit
	for _, c := range commands {
		if x.ctx.Err() != nil {
			c.release()
			continue
		}
		waits = append(waits, x.launch(c))
	}
	var exit Exit
	for _, wait := range waits {
		exit = wait()
	}
	return x.conclude(commands, exit), nil
}

// conclude keeps what a pipeline did to the shell.
func (x *executor) conclude(commands []*command, exit Exit) Exit {
	// As in bash, a builtin in a pipeline changes nothing, and a bare assignment holds even if its redirection fails.
	if c := commands[0]; len(commands) == 1 && c.Builtin && (!c.redirectFailed || len(c.Words) == 0) {
		x.session, x.exited = c.after, c.exits
	}
	return exit
}

// prepare expands a command's words, assignments and redirections, in bash's order.
func (x *executor) prepare(c *command) (refusal *events.Refusal) {
	c.after, c.vars = x.session, x.session.vars
	for _, word := range c.Words {
		arguments, refusal := x.arguments(x.session, word)
		if refusal != nil {
			return refusal
		}
		c.argv = append(c.argv, arguments...)
	}
	if len(c.Prefix) > 0 {
		assigned := x.session
		assigned.vars = x.session.vars.clone()
		if refusal := x.assign(assigned, assigned.vars, c.Prefix, len(c.Words) > 0); refusal != nil {
			return refusal
		}
		if c.vars = assigned.vars; len(c.Words) == 0 {
			c.after = assigned
		}
	}
	for _, redirect := range c.Redirects {
		r, refusal := x.redirection(c.after, redirect)
		if refusal != nil {
			return refusal
		}
		c.redirections = append(c.redirections, r)
	}
	if c.Builtin {
		c.report, refusal = x.builtin(c)
	}
	return refusal
}

// judge asks about a pipeline's programs all at once, so that their records can share a commit.
func (x *executor) judge(commands []*command) *events.Refusal {
	programs := slices.DeleteFunc(slices.Clone(commands), func(c *command) bool { return c.Builtin })
	if len(programs) == 0 {
		return nil
	}
	dir := x.session.dir.judged(x.request.Workdir)
	refusals := make([]*events.Refusal, len(programs))
	ask := func(i int) {
		expanded := slices.ContainsFunc(programs[i].Words, func(word line.Word) bool { return !word.Literal })
		refusals[i] = x.host.Judge(Step{Index: programs[i].index, Argv: programs[i].argv, Dir: dir, Expanded: expanded})
	}
	var asking sync.WaitGroup
	for i := 1; i < len(programs); i++ {
		asking.Go(func() { ask(i) })
	}
	ask(0)
	asking.Wait()
	return cmp.Or(cmp.Or(refusals...), x.session.dir.intact())
}

// connect joins each command's output to the next one's input.
func connect(commands []*command) error {
	for i, next := range commands[1:] {
		read, write, err := pipe()
		if err != nil {
			return err
		}
		commands[i].streams[1], commands[i].opened = write, append(commands[i].opened, write)
		next.streams[0], next.opened = read, append(next.opened, read)
	}
	return nil
}

// launch starts a command, and closes this process's copies of its files so that its neighbours see it end.
func (x *executor) launch(c *command) (wait func() Exit) {
	if c.report != nil {
		x.ran = true
	} else if wait, c.report = x.spawn(c); wait != nil {
		c.release()
		return wait
	}
	// The pipe that a report goes to may have no reader yet.
	done := make(chan Exit, 1)
	go func() {
		exit := c.report.deliver(c.streams)
		c.release()
		done <- exit
	}()
	return func() Exit { return <-done }
}

// spawn starts a command's program, or reports why it cannot.
func (x *executor) spawn(c *command) (func() Exit, *report) {
	if x.request.Mode == LoginJudged {
		return x.spawnThroughLogin(c)
	}
	wait, err := x.host.Start(Process{Argv: c.argv, Path: x.request.Path, Dir: x.session.dir.real, Env: c.vars.environ(), Files: c.streams.list()})
	if err != nil {
		failed := startFailure(c.argv[0], err)
		x.record(failed.status != notFoundStatus)
		return nil, failed
	}
	x.record(true)
	return wait, nil
}

// record notes an attempt to start a program.
func (x *executor) record(installed bool) {
	if installed {
		x.ran, x.touched = true, true
	} else {
		x.missing = true
	}
}
