package shell

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"qalsh/events"
	"qalsh/events/line"
)

// Remote is another machine, with a POSIX shell. A line is parsed, expanded and
// judged here as any other, and each pipeline is then rebuilt from its words, quoted.
// A Remote that loses its machine ends the line's context.
type Remote interface {
	Run(Script) Ending
	// RealDir returns, without links, the path of a folder that can be entered.
	RealDir(dir string) (string, error)
	// StandInShell is the login shell for a user whose own is not POSIX.
	StandInShell() string
}

// Script is one pipeline for a Remote's shell. Its output belongs on descriptors
// 3 and 4. It may append a report, of records that end in a NUL or in
// ReportMissing, to the file that $qalsh_report names.
type Script struct {
	Text string
	// ReportsState is set if the report holds NUL bytes and the chat's variables.
	ReportsState bool
	// ReadsInput is set if it takes the request's standard input, and SharesInput if a later one may take the rest.
	ReadsInput, SharesInput bool
}

// Ending is how a Script ended.
type Ending struct {
	Exit   Exit
	Report string
	// Started is false if none of the script can have run.
	Started bool
}

// ReportMissing is what a script reports for each program that is not installed.
const ReportMissing = "\x01"

const (
	sayMissing = `\printf '\001' >>"$qalsh_report"`
	// dropShellsOwn leaves a remote shell's children with no variable that it set or was given.
	dropShellsOwn = "unset PATH PWD OLDPWD SHLVL _\n"
)

// Literal makes any text without a NUL one word of a POSIX shell.
func Literal(text string) string { return quote(text) }

// RefuseRemoteGlob refuses a glob, given as written, on a host that is reached over SSH.
func RefuseRemoteGlob(stage events.Stage, written string) *events.Refusal {
	return events.Refuse(stage, events.CodeSyntax,
		"%s is a glob, which this policy cannot check on a host reached over SSH: name the files, or quote the word if it is only text", show(written))
}

// RefuseRemoteRedirection refuses a redirection's file, given as written, on a host that is reached over SSH.
func RefuseRemoteRedirection(stage events.Stage, written string) *events.Refusal {
	return events.Refuse(stage, events.CodeSyntax,
		"the redirection to or from the file %s cannot be checked on a host reached over SSH: use the file tools", show(written))
}

// RunArgv runs one program on a remote machine. missing is what to say if it is not installed.
func RunArgv(remote Remote, p Process, missing string) Result {
	ending := remote.Run(Script{ReadsInput: true, Text: "(" + takeStreams(true) + enterFolder(p.Dir, false) + execute(p, missing) + ")"})
	absent := ending.Report == ReportMissing
	return Result{Exit: ending.Exit, Ran: ending.Started && !absent, NotInstalled: absent}
}

// takeStreams starts a command's subshell. The last of a pipeline writes to the request's output.
func takeStreams(last bool) string {
	if last {
		return "exec >&3 2>&4 3>&- 4>&-\n"
	}
	return "exec 2>&4 3>&- 4>&-\n"
}

// enterFolder enters dir. With exact set, its path was judged, and must have gained no link since.
func enterFolder(dir string, exact bool) string {
	enter := "cd -P " + quote(dir) + " 2>/dev/null"
	if exact {
		enter += ` && [ "$PWD" = ` + quote(dir) + " ]"
	}
	return enter + " || { " + failure(cannotRunStatus, dir, "cannot enter the working directory").script() + "; }\n"
}

// script is a report as commands.
func (r *report) script() string {
	var script string
	if r.stderr != "" {
		script += "printf %s " + quote(r.stderr) + " >&2; "
	}
	if r.stdout != "" {
		script += "printf %s " + quote(r.stdout) + "; "
	}
	return fmt.Sprintf("%sexit %d", script, r.status)
}

// execute replaces a subshell with a program. Its variables are exported, so that no argv shows their values.
func execute(p Process, missing string) string {
	name := p.Argv[0]
	places := []string{quote(name)}
	if !strings.Contains(name, "/") {
		places = nil
		for dir := range strings.SplitSeq(p.Path, ":") {
			if path.IsAbs(dir) {
				places = append(places, quote(dir+"/"+name))
			}
		}
	} else if !path.IsAbs(name) {
		places[0] = quote("./" + name)
	}
	var script strings.Builder
	fmt.Fprintf(&script, `set --
for qalsh_try in %s; do
	if [ -f "$qalsh_try" ] && [ -x "$qalsh_try" ]; then set -- "$qalsh_try"; break; fi
done
`, strings.Join(places, " "))
	if strings.Contains(name, "/") {
		fmt.Fprintf(&script, "[ $# = 1 ] || [ ! -e %s ] || { %s; }\n", places[0], startFailure(name, syscall.EACCES).script())
	}
	fmt.Fprintf(&script, "[ $# = 1 ] || { %s; %s; }\n", sayMissing, (&report{status: notFoundStatus, stderr: missing}).script())
	// A program knows itself by the name that it was started by, and the shell finds the same file.
	if slices.Contains(p.Env, "PATH="+p.Path) && !strings.HasPrefix(name, "-") {
		script.WriteString("set -- " + quote(name) + "\n")
	}
	// Where /bin/sh is bash, exec adds two variables. env would take a name with = for a third.
	if !strings.Contains(name+p.Path, "=") {
		script.WriteString(`[ -z "$BASH_VERSION" ] || set -- /usr/bin/env -u _ -u SHLVL "$@"` + "\n")
	}
	script.WriteString(dropShellsOwn + exports(p.Env) + `exec "$@"` + words(p.Argv[1:]) + "\n")
	return script.String()
}

func exports(env []string) string {
	if len(env) == 0 {
		return ""
	}
	return "export" + words(env) + "\n"
}

func words(texts []string) string {
	var joined strings.Builder
	for _, text := range texts {
		joined.WriteString(" " + quote(text))
	}
	return joined.String()
}

// remotely is start, as commands for a subshell whose streams are the command's. The script arrives
// through a pipe. What the subshell says of a signal goes to the report, where the Remote looks for it.
func (l login) remotely(profileOutput int) (script, note string) {
	argv, env, note := l.invocation()
	return fmt.Sprintf(`exec %[1]d<&0 %[2]d>&1 %[3]d>&2 2>>"$qalsh_report"
printf 'qalsh_report=%%s\n%%s' "$qalsh_report" %[6]s 2>/dev/null | {
exec %[4]d<&0 </dev/null >&%[5]d 2>&%[5]d %[9]d>&-
%[7]sexec%[8]s
}
`, loginStdin, loginStdout, loginStderr, loginScript, profileOutput, quote(l.script), dropShellsOwn+exports(env), words(argv), loginReport), note
}

// runRemotely runs a pipeline that has been judged.
func (x *executor) runRemotely(commands []*command) Exit {
	script := Script{SharesInput: true, ReadsInput: !commands[0].Builtin}
	programs := 0
	var stages []string
	for i, c := range commands {
		feed, redirections := c.remoteRedirections()
		body := ""
		switch {
		case c.report != nil:
			x.ran, body = true, redirections+c.report.script()
		case x.request.Mode == LoginJudged:
			programs++
			through, note := login{
				request: x.request, dir: x.session.dir, script: judgedScript(x.request.Path, x.session.dir.real, c),
				then: fmt.Sprintf(`if \[ -n "$1" ]; then \exec "$@"; else %s; \printf %%s "$2" >&2; \exit %d; fi`, sayMissing, notFoundStatus),
			}.remotely(loginReport)
			x.note(note)
			body = fmt.Sprintf("exec %d>&2\n", loginReport) + enterFolder(x.session.dir.real, true) + redirections + through
		default:
			programs++
			process := Process{Argv: c.argv, Path: x.request.Path, Env: c.vars.environ()}
			body = enterFolder(x.session.dir.real, true) + redirections + execute(process, startFailure(c.argv[0], fs.ErrNotExist).stderr)
		}
		stages = append(stages, feed+"("+takeStreams(i == len(commands)-1)+body+")")
	}
	if c := commands[0]; len(commands) == 1 && programs == 0 && c.report.stdout+c.report.stderr == "" {
		return Exit{Code: c.report.status}
	}
	script.Text = strings.Join(stages, " | ")
	ending := x.request.Remote.Run(script)
	missing := strings.Count(ending.Report, ReportMissing)
	if missing > 0 {
		x.record(false)
	}
	if ending.Started && missing < programs {
		x.record(true)
	}
	return ending.Exit
}

// remoteRedirections returns a command's redirections as commands, and what pipes a here-document to it.
// At one that fails, the command becomes a report of it.
func (c *command) remoteRedirections() (feed, script string) {
	open := [len(descriptors{})]bool{true, true, true}
	for _, r := range c.redirections {
		switch source := r.source(); {
		case r.err != nil:
		case r.Access == line.Here:
			feed, script = "printf %s "+quote(r.text)+" 2>/dev/null | ", strings.ReplaceAll(script, "exec </dev/null\n", "")
		case r.text == os.DevNull && r.Stdin:
			script += "exec </dev/null\n"
		case r.text == os.DevNull:
			script += fmt.Sprintf("exec %d>/dev/null\n", r.Descriptor)
		case !open[source] || r.Stdin != (source == 0):
			r.err = syscall.EBADF
		case !r.Stdin:
			script += fmt.Sprintf("exec %d>&%d\n", r.Descriptor, source)
		}
		if r.err != nil {
			c.report, c.redirectFailed = failure(failedStatus, r.Target.Text, cause(r.err)), true
			break
		}
		open[r.Descriptor] = true
	}
	return feed, script
}

// runRawRemotely gives a line to a remote machine's login shell.
func runRawRemotely(ctx context.Context, request Request, here directory) Result {
	if refusal := refuseNUL(request.Line); refusal != nil {
		return Result{State: request.State, Refusal: refusal}
	}
	report := `"$qalsh_report"`
	if request.Forgetful {
		report = os.DevNull
	}
	through, note := login{request: request, dir: here, script: rawScript(request, here, report), then: evalLine}.remotely(loginStderr)
	ending := request.Remote.Run(Script{ReportsState: true, ReadsInput: true, Text: "(" + takeStreams(true) + through + ")"})
	if !ending.Started {
		return Result{State: request.State}
	}
	return rawResult(ctx, request, ending.Exit, ending.Report, note)
}
