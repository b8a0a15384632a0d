package shell

import (
	"fmt"
	"io/fs"
	"path"
	"strings"
)

// findProgram is a script that puts the full path of the program named by $1
// in its place, or else "". It passes over the relative folders in PATH, and
// runs before the chat's variables are set, so a line cannot steer it.
const findProgram = `qalsh_found=
case $1 in
*/*) if \[ -e "$1" ]; then qalsh_found=$1; fi ;;
*)
	qalsh_path=$PATH:
	while \[ -n "$qalsh_path" ] && \[ -z "$qalsh_found" ]; do
		qalsh_try=${qalsh_path%%:*}/$1
		case $qalsh_path in /*) if \[ -f "$qalsh_try" ] && \[ -x "$qalsh_try" ]; then qalsh_found=$qalsh_try; fi ;; esac
		qalsh_path=${qalsh_path#*:}
	done ;;
esac
\shift
\set -- "$qalsh_found" "$@"
`

// spawnThroughLogin has a login shell replace itself with a judged command.
func (x *executor) spawnThroughLogin(c *command) (func() Exit, *report) {
	missing, err := memoryFile("")
	if err != nil {
		x.record(true)
		return nil, startFailure(c.argv[0], err)
	}
	dir := x.session.dir
	wait, note, err := login{
		request: x.request, dir: dir, script: judgedScript(x.request.Path, dir.real, c), streams: c.streams, profileOutput: x.streams[2],
		report: missing, reportAt: loginReport,
		then: fmt.Sprintf(`if \[ -n "$1" ]; then \exec "$@" %[1]d>&-; else \echo >&%[1]d; \printf %%s "$2" >&2; \exit %[2]d; fi`, loginReport, notFoundStatus),
	}.start(x.host)
	x.note(note)
	if err != nil {
		missing.Close()
		x.record(true)
		return nil, failure(cannotRunStatus, "the login shell", cause(err))
	}
	return func() Exit {
		defer missing.Close()
		exit := wait()
		info, err := missing.Stat()
		x.record(err != nil || info.Size() == 0)
		return exit
	}, nil
}

// judgedScript leaves the command in the shell's parameters or, if it is missing, "" and what to say.
func judgedScript(wanted, dir string, c *command) string {
	program := c.argv[0]
	if strings.Contains(program, "/") && !path.IsAbs(program) {
		program = dir + "/" + program
	}
	var script strings.Builder
	// A profile's cd may run files that it finds in the folder.
	script.WriteString(mergePath(wanted) + `\unset -f cd 2>/dev/null` + "\n" + `\set -- ` + quote(program))
	for _, argument := range c.argv[1:] {
		script.WriteString(" " + quote(argument))
	}
	script.WriteString("\n" + findProgram)
	script.WriteString(`\[ -n "$1" ] || \set -- '' ` + quote(startFailure(c.argv[0], fs.ErrNotExist).stderr) + "\n")
	script.WriteString(restore(dir, "", c.vars.changes(true)))
	return script.String()
}
