package runner

import (
	"io"
	"slices"

	"qalsh/events"
	"qalsh/runner/files"
	"qalsh/runner/sandbox"
	"qalsh/runner/shell"
)

// Confinement is what a worker, and so every task in it, is held to.
type Confinement struct {
	RunAs   string // "" is the daemon's user
	Sandbox sandbox.Mode
	Network sandbox.Network
	// Read, Write and the folders of Path are what a strict sandbox shows.
	Read, Write []string
	Path        string
	// Hidden lists qalsh's own folders and files. They need not exist yet.
	Hidden []string
	// Scratch is where a strict sandbox keeps its home, cache and temporary files.
	Scratch string
}

func (c *Confinement) equal(d *Confinement) bool {
	return c.RunAs == d.RunAs && c.Sandbox == d.Sandbox && c.Network == d.Network &&
		c.Path == d.Path && c.Scratch == d.Scratch &&
		slices.Equal(c.Read, d.Read) && slices.Equal(c.Write, d.Write) && slices.Equal(c.Hidden, d.Hidden)
}

// Task is one thing to run. Exactly one of Argv, Line and File is set.
type Task struct {
	Confinement Confinement `json:"-"`
	// Path is where programs are looked for.
	Path string
	// Dir is where an argv runs, and a line's shell.Request.Workdir.
	Dir   string
	Argv  []string
	Line  *Line
	File  *files.Request
	Stdin []byte
	// Async marks a job, which on another machine must outlive the link to it.
	Async bool `json:"-"`
}

// LostError says why the end of a task was not seen, in words for its caller.
type LostError string

func (e LostError) Error() string { return string(e) }

func (t *Task) isCopy() bool { return t.File != nil && (&events.Action{File: &t.File.Op}).IsCopy() }

// Line is a shell line and the state that it starts from.
type Line struct {
	Text  string
	Mode  shell.Mode
	State events.Shell
	Scope files.Scope
}

// Streams connects a running task to the daemon. Run calls all but Copy.Upload
// and Copy.Sum from its own goroutine, so one that blocks holds up only its task.
type Streams struct {
	// Stdout and Stderr get raw output. Nil discards it.
	Stdout, Stderr io.Writer
	// Judge decides on each external command of a line. The step comes from the
	// worker, so its Index is not to be trusted. Nil refuses them all.
	Judge func(shell.Step) *events.Refusal
	// Copy carries the bytes of an upload or a download. A Read of Upload may
	// still be waiting when Run returns; the caller ends it.
	Copy files.Copy
}

// Result is how a task ended.
type Result struct {
	Exit shell.Exit
	// Ran is false if nothing started and nothing was changed.
	Ran          bool
	NotInstalled bool
	// Interrupted means that the context ended first, and all was killed.
	Interrupted bool
	// State is the shell after a line.
	State *events.Shell
	// Refusal stopped a line or a file operation.
	Refusal *events.Refusal
	// File is the outcome of a file operation. Its Refusal and Notes are repeated here.
	File  *files.Result
	Notes []string
}
