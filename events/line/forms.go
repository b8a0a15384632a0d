package line

import (
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// This file names what the grammar lacks, and what to write instead.

const (
	useResult  = "run that command first, then write its result into the next line"
	useNumber  = "write the number itself"
	useAndOr   = "join the commands with && and ||"
	useJob     = "run the command as an async job"
	useAssign  = "write NAME=value or export NAME=value"
	useCommand = "write the commands out, joined by ; or &&"
)

// expansion reads $NAME, ${NAME} or $?, and refuses any other.
func (r *reader) expansion(node syntax.WordPart, quoted bool) Part {
	switch node := node.(type) {
	case *syntax.ParamExp:
		return Part{Kind: Variable, Text: r.parameter(node), Quoted: quoted}
	case *syntax.CmdSubst:
		r.refuse(node, "command substitution, $(…) or `…`", useResult)
	case *syntax.ProcSubst:
		r.refuse(node, "process substitution, <(…) or >(…)", "use a pipe or a file")
	case *syntax.ArithmExp:
		r.refuse(node, "arithmetic, $((…))", useNumber)
	default:
		r.refuse(node, "an extended glob", "use *, ? and […], or quote the word")
	}
	return Part{Quoted: true}
}

func (r *reader) parameter(node *syntax.ParamExp) string {
	switch {
	case node.Index != nil:
		r.refuse(node, "an array", "use a variable for each value")
	case node.Param == nil || node.Excl || node.Length || node.Slice != nil || node.Repl != nil || node.Exp != nil || node.Names != 0:
		r.refuse(node, "a parameter expansion with an operator, such as ${NAME:-word}", "write $NAME, or the value itself")
	case node.Param.Value == "?":
		return "?"
	case !syntax.ValidName(node.Param.Value):
		r.refuse(node, "a special parameter other than $?", "write the value itself, or put the $ in single quotes")
	case isShellVariable(node.Param.Value):
		r.refuse(node, "a variable that only a real shell keeps", "write the value itself")
	default:
		return node.Param.Value
	}
	return ""
}

// isShellVariable reports whether bash computes a variable or is steered by
// it. Treated as an ordinary one, it would quietly mean something else.
func isShellVariable(name string) bool {
	switch name {
	case "_", "IFS", "CDPATH", "GLOBIGNORE", "SHELLOPTS", "BASH", "BASHOPTS", "BASHPID", "OPTIND", "HISTCMD",
		"RANDOM", "SRANDOM", "SECONDS", "EPOCHSECONDS", "EPOCHREALTIME", "LINENO", "PIPESTATUS",
		"PPID", "UID", "EUID", "GROUPS", "SHLVL", "HOSTNAME", "HOSTTYPE", "OSTYPE", "MACHTYPE":
		return true
	}
	return strings.HasPrefix(name, "BASH_")
}

// settable refuses to change a variable that is the shell's own.
func (r *reader) settable(node syntax.Node, name string) {
	switch {
	case name == "PWD" || name == "OLDPWD":
		r.refuse(node, "a change to "+name, "use cd")
	case name == "IFS":
		r.refuse(node, "a change to IFS", "words split at spaces, tabs and newlines; write them apart")
	case isShellVariable(name):
		r.refuse(node, "a change to the shell's own variable "+name, "use another name")
	}
}

// refuseCompound refuses a command that is not a simple one.
func (r *reader) refuseCompound(node syntax.Command) {
	switch node := node.(type) {
	case *syntax.ForClause, *syntax.WhileClause:
		r.refuse(node, "a loop", "write each command out, or give one command a glob")
	case *syntax.IfClause:
		r.refuse(node, "an if statement", useAndOr)
	case *syntax.CaseClause:
		r.refuse(node, "a case statement", useAndOr)
	case *syntax.Subshell:
		r.refuse(node, "a subshell, (…)", useCommand)
	case *syntax.Block:
		r.refuse(node, "a group, { …; }", useCommand)
	case *syntax.FuncDecl:
		r.refuse(node, "a function", useCommand)
	case *syntax.ArithmCmd, *syntax.LetClause:
		r.refuse(node, "arithmetic, ((…)) or let", useNumber)
	case *syntax.TestClause:
		r.refuse(node, "a [[ … ]] test", "write test … or [ … ]")
	case *syntax.TimeClause:
		r.refuse(node, "the time keyword", "leave it out; every result has its duration")
	case *syntax.DeclClause:
		r.refuse(node, "the builtin "+node.Variant.Value, useAssign)
	default:
		r.refuse(node, "a coprocess", useJob)
	}
}

func isBuiltin(name string) bool {
	switch name {
	case "cd", "pwd", "export", "unset", "true", "false", ":", "exit":
		return true
	}
	return false
}

// insteadOfBuiltin gives advice for a builtin of bash that no program can stand in for, and "" for any other name.
func insteadOfBuiltin(name string) string {
	switch name {
	case "source", ".":
		return "write the file's commands and exports out"
	case "eval", "exec", "builtin", "alias", "unalias", "fc":
		return "write the command itself"
	case "command", "type", "hash":
		return "write the command itself, or `which NAME` to find one"
	case "set", "shopt":
		return "there are no shell options; to stop at a failure, join the commands with &&"
	case "trap":
		return "put the clean-up after a ;"
	case "read", "mapfile", "readarray", "getopts", "shift", "declare", "typeset", "local", "readonly", "let":
		return useAssign
	case "pushd", "popd", "dirs":
		return "use cd, cd - and pwd"
	case "wait", "jobs", "fg", "bg", "disown", "suspend":
		return useJob
	case "return", "break", "continue", "logout":
		return "use exit"
	case "umask", "ulimit", "times", "history", "enable", "caller", "bind", "compgen", "complete", "compopt", "help":
		return "leave it out; the built-in commands are cd, pwd, export, unset, true, false, : and exit"
	}
	return ""
}
