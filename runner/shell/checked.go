package shell

import (
	"context"
	"slices"

	"qalsh/events"
	"qalsh/events/line"
)

// maxNotes bounds the notes on one line.
const maxNotes = 8

// executor runs one line in the checked grammar.
type executor struct {
	ctx     context.Context
	host    Host
	request Request
	streams descriptors
	start   directory
	session session

	bytes, fields, reads, steps budget

	ran     bool // some command has run
	touched bool // a program has run, or a file was opened for writing
	missing bool // some program was not installed
	exited  bool
	notes   []string
}

func runChecked(ctx context.Context, host Host, request Request, here directory, streams descriptors) Result {
	script, err := line.Parse(request.Line)
	if err != nil {
		return Result{State: request.State, Refusal: events.Refuse(events.StageScan, events.CodeSyntax, "%v", err)}
	}
	x := executor{
		ctx: ctx, host: host, request: request, streams: streams, start: here,
		session: session{dir: here, vars: loadVariables(request.BaseEnv, request.State.Env)},
		bytes:   newBudget(MaxExpandedBytes, "bytes"),
		fields:  newBudget(MaxFields, "words"),
		reads:   newBudget(MaxDirectoryReads, "folders read"),
		steps:   newBudget(MaxMatchSteps, "steps of matching"),
	}
	exit, refusal := x.list(script.Commands)
	return Result{
		Exit: exit, Refusal: refusal, Notes: x.notes, Ran: x.ran,
		NotInstalled: x.missing && !x.touched && refusal == nil && exit == Exit{Code: notFoundStatus},
		State: events.Shell{
			Dir: x.session.dir.logical, Previous: x.session.dir.previous, Env: x.session.vars.changes(request.Mode == LoginJudged),
			Fresh: request.State.Fresh && !x.ran && !x.missing,
		},
	}
}

// list runs the pipelines that && and || call for.
func (x *executor) list(commands []line.Command) (exit Exit, refusal *events.Refusal) {
	joint := line.Sequence
	for first := 0; first < len(commands) && refusal == nil && !x.exited && x.ctx.Err() == nil; {
		last := first
		for commands[last].Then == line.Pipe {
			last++
		}
		if joint == line.Sequence || (joint == line.And) == (x.session.status == 0) {
			exit, refusal = x.pipeline(commands[first:last+1], first)
			x.session.status = exit.status()
		}
		joint, first = commands[last].Then, last+1
	}
	return exit, refusal
}

func (x *executor) note(note string) {
	if note != "" && len(x.notes) < maxNotes && !slices.Contains(x.notes, note) {
		x.notes = append(x.notes, note)
	}
}
