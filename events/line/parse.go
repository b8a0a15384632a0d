package line

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// maxExcerptRunes bounds how much of a line an error repeats.
const maxExcerptRunes = 60

// Parse reads a line in the checked grammar. Its error is an *Error.
func Parse(src string) (*Script, error) {
	// The parser drops both of these, even within quotes.
	if strings.Contains(src, "\x00") {
		return nil, newError("a NUL byte", "", "leave it out")
	}
	if strings.Contains(src, "\r") {
		return nil, newError("a carriage return", "", `end lines with a newline alone, or write $'\r'`)
	}
	file, err := ParseBash(src)
	if err != nil {
		return nil, syntaxError(src, err)
	}
	r := reader{src: src, hidden: treeValues(src, file, maxScriptDepth)}
	for _, stmt := range file.Stmts {
		r.list(stmt, Sequence)
	}
	if strings.Contains(src, "\\\n") {
		walk(file, r.comments)
	}
	if r.err != nil {
		return nil, r.err
	}
	if len(r.commands) == 0 {
		return nil, newError("an empty line", "", "write a command")
	}
	r.commands[len(r.commands)-1].Then = End
	return &Script{Commands: r.commands}, nil
}

func newError(form, where, instead string) *Error {
	return &Error{Form: form, Message: fmt.Sprintf("the checked shell does not take %s%s: %s", form, where, instead)}
}

func syntaxError(src string, err error) *Error {
	const form = "a syntax error"
	var invalid syntax.ParseError
	switch {
	case errors.Is(err, errTooLong):
		return newError("a line this long", "", fmt.Sprintf("keep it within %d bytes", MaxBytes))
	case errors.Is(err, errTooDeep):
		return newError("nesting", "", useCommand)
	case !errors.As(err, &invalid):
		return &Error{Form: form, Message: "the line uses another shell's syntax: write it as for bash"}
	}
	// The parser's text may repeat the word at fault.
	at, detail := int(invalid.Pos.Offset()), invalid.Text
	if !invalid.Incomplete && slices.ContainsFunc(roughValues(src), func(s span) bool { return s.start <= at && at <= s.end }) {
		detail = "an assigned value is malformed"
	}
	detail = strings.Trim(fmt.Sprintf("%.200q", strings.ReplaceAll(detail, `"`, "”")), `"`)
	return &Error{Form: form, Message: fmt.Sprintf("the line has a syntax error at %s (%s): correct it, and quote what is meant as text",
		invalid.Pos, strings.ReplaceAll(detail, "”", `"`))}
}

// reader turns a syntax tree into commands. It keeps the first error and
// carries on, so that each form costs its reader one line.
type reader struct {
	src      string
	hidden   []span
	commands []Command
	piped    int // how many commands the current pipeline has
	err      *Error
}

func (r *reader) shown(part span) string { return hide(r.src, part, r.hidden) }

func (r *reader) refuse(node syntax.Node, form, instead string) {
	if r.err != nil {
		return
	}
	where := " in an assigned value"
	if excerpt := r.shown(spanOf(r.src, node)); excerpt != masked {
		where = fmt.Sprintf(", as in %.*q", maxExcerptRunes, excerpt)
	}
	r.err = newError(form, where, instead)
}

// list flattens a statement. Chains lean left, so the last command is at the top.
func (r *reader) list(stmt *syntax.Stmt, then Op) {
	var links []*syntax.BinaryCmd
	for r.err == nil {
		r.plain(stmt)
		link, ok := stmt.Cmd.(*syntax.BinaryCmd)
		if !ok {
			break
		}
		links, stmt = append(links, link), link.X
	}
	if r.err != nil {
		return
	}
	r.command(stmt)
	for _, link := range slices.Backward(links) {
		if r.err != nil {
			return
		}
		last := &r.commands[len(r.commands)-1]
		last.Then = Op(link.Op.String())
		if link.Op == syntax.PipeAll {
			last.Then, last.Redirects = Pipe, append(last.Redirects, stderrToStdout())
		}
		r.list(link.Y, End)
	}
	if r.err == nil {
		r.commands[len(r.commands)-1].Then = then
	}
}

func (r *reader) plain(stmt *syntax.Stmt) {
	if stmt.Background || stmt.Coprocess || stmt.Disown {
		r.refuse(stmt, "a background command, &", useJob)
	}
	if stmt.Negated {
		r.refuse(stmt, "negation, !", "swap && and ||")
	}
}

// comments refuses a comment that the parser, unlike bash, would join the next line to.
func (r *reader) comments(node syntax.Node) bool {
	if comment, ok := node.(*syntax.Comment); ok && strings.HasSuffix(comment.Text, "\\\n") {
		r.refuse(comment, "a backslash at the end of a comment", "leave it out")
	}
	return r.err == nil
}

func (r *reader) command(stmt *syntax.Stmt) {
	cmd := Command{Builtin: true, Piped: len(r.commands) > 0 && r.commands[len(r.commands)-1].Then == Pipe}
	if r.piped++; !cmd.Piped {
		r.piped = 1
	}
	switch {
	case len(r.commands) == MaxCommands:
		r.refuse(stmt, fmt.Sprintf("more than %d commands in a line", MaxCommands), "send several lines")
	case r.piped > MaxPipeline:
		r.refuse(stmt, fmt.Sprintf("more than %d commands in a pipeline", MaxPipeline), "shorten it")
	case len(stmt.Redirs) > MaxRedirects:
		r.refuse(stmt, fmt.Sprintf("more than %d redirections of a command", MaxRedirects), "use fewer")
	}
	switch node := stmt.Cmd.(type) {
	case nil:
	case *syntax.CallExpr:
		r.call(&cmd, node)
	case *syntax.DeclClause:
		r.export(&cmd, node)
	default:
		r.refuseCompound(node)
	}
	if r.err != nil {
		return
	}
	written := span{start: int(stmt.Pos().Offset())}
	if stmt.Cmd != nil {
		written.end = spanOf(r.src, stmt.Cmd).end
	}
	for _, redirect := range stmt.Redirs {
		cmd.Redirects = append(cmd.Redirects, r.redirect(redirect)...)
		written.end = max(written.end, spanOf(r.src, redirect.Word).end)
	}
	cmd.Text = r.shown(span{min(written.start, written.end), written.end})
	r.commands = append(r.commands, cmd)
}

func (r *reader) call(cmd *Command, call *syntax.CallExpr) {
	for _, node := range call.Assigns {
		assignment := r.assignment(node)
		cmd.Prefix, cmd.Assigns = append(cmd.Prefix, assignment), append(cmd.Assigns, assignment.Name)
	}
	if len(call.Args) == 0 {
		return
	}
	for _, word := range call.Args {
		cmd.Words = append(cmd.Words, r.argument(word))
	}
	name := cmd.Words[0].Value
	cmd.Builtin = isBuiltin(name)
	switch instead := insteadOfBuiltin(name); {
	case !cmd.Words[0].Literal:
		r.refuse(call.Args[0], "a program name that needs expanding", "write the program's name or full path")
	case instead != "":
		r.refuse(call, "the builtin "+name, instead)
	case name == "export" || name == "unset" && len(cmd.Prefix) > 0:
		r.refuse(call, name+" in quotes or after an assignment", "start the command with a plain "+name)
	case name == "unset":
		r.unset(cmd, call)
	}
}

func (r *reader) unset(cmd *Command, call *syntax.CallExpr) {
	for i, word := range cmd.Words[1:] {
		if i == 0 && word.Value == "-v" {
			continue
		}
		if !syntax.ValidName(word.Value) {
			r.refuse(call.Args[i+1], "unset with anything but names", "write unset NAME")
		}
		r.settable(call, word.Value)
		cmd.Unsets = append(cmd.Unsets, word.Value)
	}
	cmd.Words = cmd.Words[:1]
}

func (r *reader) export(cmd *Command, decl *syntax.DeclClause) {
	if decl.Variant.Value != "export" {
		r.refuseCompound(decl)
	} else if len(decl.Args) == 0 {
		r.refuse(decl, "export without a name", "list the variables with env")
	}
	cmd.Words = []Word{literal("export")}
	for _, node := range decl.Args {
		if node.Name == nil {
			r.refuse(node, "export with an option, or a name that is quoted or needs expanding", `write export NAME="value"`)
			return
		}
		assignment := r.assignment(node)
		r.refuseBraces(node.Value, skeleton(assignment.Value))
		cmd.Exports, cmd.Assigns = append(cmd.Exports, assignment), append(cmd.Assigns, assignment.Name)
	}
}

func (r *reader) assignment(node *syntax.Assign) Assignment {
	if node.Index != nil || node.Array != nil {
		r.refuse(node, "an array", "use a variable for each value")
	}
	r.settable(node, node.Name.Value)
	value := r.tildes(node.Value, r.parts(node.Value, bare), true)
	return Assignment{Name: node.Name.Value, Value: value, Append: node.Append, NameOnly: node.Naked}
}

func literal(text string) Word { return newWord(text, []Part{{Text: text, Quoted: true}}, false) }
