// Package line reads shell lines: which forms the checked shell takes, the
// commands in a line, and the values that transcripts must not show.
//
// It is pure. The policy judges the Script that Parse returns and the worker
// runs that same Script, so the two cannot read a line differently.
package line

// Limits on a line in the checked grammar.
const (
	// MaxBytes is the longest line that is parsed.
	MaxBytes = 128 << 10
	// MaxCommands bounds the commands in a line.
	MaxCommands = 256
	// MaxPipeline bounds the commands in one pipeline, which all run at once.
	MaxPipeline = 32
	// MaxRedirects bounds the redirections of one command.
	MaxRedirects = 16
	// MaxDescriptor is the highest descriptor that a redirection may name.
	// POSIX shells reach no further than 9, and starting one takes the rest.
	MaxDescriptor = 4
)

// Script is a line's commands, in order.
type Script struct{ Commands []Command }

// Op joins a command to the next.
type Op string

// The operators. A newline is Sequence, and |& is Pipe after a 2>&1.
const (
	End      Op = ""
	Sequence Op = ";"
	And      Op = "&&"
	Or       Op = "||"
	Pipe     Op = "|"
)

// Command is one simple command.
type Command struct {
	// Text is the command as written, masked, without any here-document's body.
	Text string
	// Assigns names each variable in Prefix and Exports.
	Assigns []string
	// Unsets names the variables that `unset` removes.
	Unsets []string
	// Prefix holds the assignments before the first word, or in place of it.
	Prefix []Assignment
	// Exports holds the arguments of `export`.
	Exports []Assignment
	// Words starts with the program's name, which is always literal. For
	// `export` and `unset` it holds no more, and for a bare assignment nothing.
	Words     []Word
	Redirects []Redirect
	// Builtin is set where no program starts, as for a bare assignment.
	Builtin bool
	// Piped is set where the command's input is a pipe.
	Piped bool
	Then  Op
}

// Assignment is NAME=value or NAME+=value.
type Assignment struct {
	Name   string
	Value  []Part
	Append bool
	// NameOnly marks `export NAME`, which keeps the value.
	NameOnly bool
}

// Word is a word before expansion.
type Word struct {
	// Text is the word as written, masked.
	Text string
	// Literal is set if the word has no variable, tilde or glob. It then
	// stands for exactly one argument, Value.
	Literal bool
	Value   string
	// Glob is set if the word as written is a pattern. An unquoted variable
	// may turn out to hold one as well.
	Glob  bool
	Parts []Part
}

// PartKind says what a Part stands for.
type PartKind int

// The kinds of part.
const (
	Plain    PartKind = iota // its own text
	Variable                 // the variable that its text names; "?" is the last exit status
	Home                     // a tilde
)

// Part is a piece of a word, with quotes and escapes removed.
type Part struct {
	Kind PartKind
	Text string
	// Quoted parts are neither split nor read as patterns.
	Quoted bool
}

// Access is what a redirection needs of the policy.
type Access int

// The kinds of access.
const (
	None  Access = iota // a copy of a descriptor, or /dev/null
	Read                // reads the file Target
	Write               // creates or changes the file Target
	Here                // a here-document or here-string, whose text is Target
)

// Redirect points one descriptor somewhere else. `&>` makes two of them.
// Input goes to descriptor 0 alone, and output never does.
type Redirect struct {
	Access Access
	Target Word
	// Stdin is set where Descriptor is 0.
	Stdin      bool
	Descriptor int
	Append     bool
	// Copy is set where Target is the number of the descriptor to copy.
	Copy bool
}

// IsDevice reports whether a redirection to path needs no access to files.
func IsDevice(path string) bool {
	return path == "/dev/null" || path == "/dev/stdin" || path == "/dev/stdout" || path == "/dev/stderr"
}

// Error says why a line is outside the checked grammar. It holds no assigned value.
type Error struct {
	// Form names what was refused, such as "a loop".
	Form string
	// Message names the form, where it is, and what to write instead.
	Message string
}

func (e *Error) Error() string { return e.Message }
