package policy

import (
	"slices"
	"strings"
	"unicode"

	"qalsh/events"
	"qalsh/events/line"
	"qalsh/events/text"
	"qalsh/runner/files"
)

// metacharacters are what a program could hand on to a shell.
const metacharacters = ";|&`$()"

func indexMetachar(word string) int {
	return strings.IndexFunc(word, func(r rune) bool { return unicode.IsControl(r) || strings.ContainsRune(metacharacters, r) })
}

func refuseScan(code events.Code, format string, args ...any) *events.Refusal {
	return events.Refuse(events.StageScan, code, format, args...)
}

// Scan checks an action's shape, sizes and grammar, and returns its line,
// parsed. There is none for an argv or a file operation, nor where the line
// may go to the login shell as written, which depends on the caller.
func (p *Policy) Scan(a *events.Action) (*line.Script, *events.Refusal) {
	if refusal := scanShape(a); refusal != nil {
		return nil, refusal
	}
	switch {
	case a.File != nil:
		return nil, scanFile(a)
	case len(a.Argv) > 0:
		return nil, scanArgv(newCommand(a.Argv, nil, ""))
	case len(a.Line) > events.MaxCommandBytes:
		return nil, refuseScan(events.CodeTooLarge, "the line has %d bytes, and the limit is %d", len(a.Line), events.MaxCommandBytes)
	case strings.ContainsRune(a.Line, 0):
		return nil, refuseScan(events.CodeMalformed, "the line holds a NUL byte, which no command can be given")
	case p.shell == shellLogin && len(p.rules.everything) > 0 && !p.variables.given && !p.scope.ReadOnly:
		return nil, nil
	}
	return p.scanLine(a.Line)
}

func scanShape(a *events.Action) *events.Refusal {
	kinds := 0
	for _, set := range []bool{len(a.Argv) > 0, strings.TrimSpace(a.Line) != "", a.File != nil} {
		if set {
			kinds++
		}
	}
	switch {
	case kinds == 0:
		return refuseScan(events.CodeMalformed, "the request is empty: give a command, a line or a file operation")
	case kinds > 1 || a.Line != "" && strings.TrimSpace(a.Line) == "":
		return refuseScan(events.CodeMalformed, "a request holds only one of an argv, a line and a file operation")
	case a.Timeout < 0:
		return refuseScan(events.CodeMalformed, "the timeout is negative: give a number of seconds above 0, or none")
	case len(a.Stdin) > events.MaxStdinBytes:
		return refuseScan(events.CodeTooLarge, "standard input has %d bytes, and the limit is %d", len(a.Stdin), events.MaxStdinBytes)
	case a.Resume && a.Chat == "":
		return refuseScan(events.CodeMalformed, "the request resumes a chat, and names none")
	case a.Chat != "" && (len(a.Chat) > events.MaxChatBytes || events.CheckID(a.Chat) != nil):
		return refuseScan(events.CodeMalformed, "%s is not a valid chat name: use up to %d letters, digits and _ . : @ + = -, starting with a letter or digit",
			showWritten(a.Chat), events.MaxChatBytes)
	}
	return nil
}

// hasStdin also holds for the shown form of an action, so that a log can be judged again.
func hasStdin(a *events.Action) bool { return len(a.Stdin) > 0 || a.StdinBytes > 0 }

func scanFile(a *events.Action) *events.Refusal {
	op := a.File
	switch {
	case a.Async || hasStdin(a):
		return refuseScan(events.CodeMalformed, "a file operation takes no standard input, and cannot be async")
	case len(op.Path) > events.MaxPathBytes:
		return refuseScan(events.CodeTooLarge, "the path has %d bytes, and the limit is %d", len(op.Path), events.MaxPathBytes)
	}
	err := files.CheckOp(*op)
	switch {
	case err == nil:
		return nil
	case len(op.Content)+len(op.OldText)+len(op.NewText) > events.MaxContentBytes:
		return refuseScan(events.CodeTooLarge, "%v", err)
	}
	return refuseScan(events.CodeMalformed, "%v", err)
}

func scanArgv(c *command) *events.Refusal {
	if size := len(c.head) - len(c.words); len(c.words) > events.MaxArgs || size > events.MaxCommandBytes {
		return refuseScan(events.CodeTooLarge, "the command has %d words and %d bytes, and the limits are %d and %d",
			len(c.words), size, events.MaxArgs, events.MaxCommandBytes)
	}
	if c.words[0] == "" {
		return refuseScan(events.CodeMalformed, "the command's first word, the program, is empty")
	}
	for i, word := range c.words {
		at := indexMetachar(word)
		switch {
		case at < 0:
		case c.written != nil:
			return refuseScan(events.CodeMetacharacter, "%s holds a control character or one of %s, which this device takes in no argument",
				c.showWord(i), metacharacters)
		default:
			found := []rune(word[at:min(at+2, len(word))])[0]
			return refuseScan(events.CodeMetacharacter, "%s holds %s: an argv runs with no shell, and no word of it may hold a control character or any of %s",
				c.showWord(i), text.Quote(string(found)), metacharacters)
		}
	}
	return nil
}

func (p *Policy) scanLine(src string) (*line.Script, *events.Refusal) {
	script, err := line.Parse(src)
	switch {
	case err != nil:
		return nil, refuseScan(events.CodeSyntax, "%v", err)
	case p.shell == shellOff:
		c := plainCommand(script)
		if c == nil {
			return nil, refuseScan(events.CodeSyntax, "this device has no shell: send one plain command, with no operator, redirection, assignment, variable, ~ or glob")
		}
		return script, scanArgv(c)
	}
	for _, written := range script.Commands {
		if len(written.Words) > events.MaxArgs {
			return nil, refuseScan(events.CodeTooLarge, "%s has %d words, and the limit is %d", showWritten(written.Text), len(written.Words), events.MaxArgs)
		}
	}
	return script, nil
}

// plainCommand returns a line's only command if that is nothing but literal words, and otherwise nil.
func plainCommand(script *line.Script) *command {
	written := &script.Commands[0]
	if len(script.Commands) > 1 || len(written.Words) == 0 || len(written.Assigns)+len(written.Unsets)+len(written.Redirects) > 0 ||
		slices.ContainsFunc(written.Words, func(w line.Word) bool { return !w.Literal }) {
		return nil
	}
	words := make([]string, len(written.Words))
	for i, w := range written.Words {
		words[i] = w.Value
	}
	c := newCommand(words, nil, "")
	c.written = written
	return c
}
