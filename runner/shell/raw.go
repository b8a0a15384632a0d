package shell

import (
	"context"
	"fmt"
	"io"
	"path"
	"strings"

	"qalsh/events"
)

const (
	// rawReport is the descriptor on which a raw line's shell reports its state.
	// Lines use low ones, as in `exec 9>lock`, and the state must not go to their files.
	rawReport = 47
	// maxReportBytes bounds a report, which holds the environment twice.
	maxReportBytes = 4 << 20

	evalLine      = `\eval "$qalsh_line"`
	noteUnchanged = "the chat keeps the directory and variables that it had, because "
)

// runRaw gives a line to the login shell.
func runRaw(ctx context.Context, host Host, request Request, here directory, streams descriptors) Result {
	result := Result{State: request.State}
	if ctx.Err() != nil {
		return result
	}
	if result.Refusal = refuseNUL(request.Line); result.Refusal != nil {
		return result
	}
	result.Ran = true
	stateFile, err := memoryFile("")
	var wait func() Exit
	var note string
	if err == nil {
		defer stateFile.Close()
		wait, note, err = login{
			request: request, dir: here, script: rawScript(request, here, fmt.Sprintf("/proc/self/fd/%d", rawReport)), then: evalLine,
			streams: streams, profileOutput: streams[2], report: stateFile, reportAt: rawReport,
		}.start(host)
	}
	if err != nil {
		result.Exit = failure(cannotRunStatus, "the login shell "+request.LoginShell, cause(err)).deliver(streams)
		return result
	}
	exit := wait()
	report, _ := io.ReadAll(io.NewSectionReader(stateFile, 0, maxReportBytes)) // readState finds out what is cut short
	return rawResult(ctx, request, exit, string(report), note)
}

func refuseNUL(line string) *events.Refusal {
	if !strings.Contains(line, "\x00") {
		return nil
	}
	return events.Refuse(events.StageScan, events.CodeSyntax, "the line holds a NUL byte, which no shell can take: leave it out")
}

// rawResult is how a line ended, given what its shell reported.
func rawResult(ctx context.Context, request Request, exit Exit, report, note string) Result {
	result := Result{Exit: exit, State: request.State, Ran: true}
	result.State.Fresh = false
	if note != "" {
		result.Notes = append(result.Notes, note)
	}
	if request.Forgetful {
		return result
	}
	if result.Exit.Signal != 0 || ctx.Err() != nil {
		result.Notes = append(result.Notes, noteUnchanged+"the shell was killed")
	} else if state, why := readState(report); why != "" {
		result.Notes = append(result.Notes, noteUnchanged+why)
	} else {
		result.State = state
	}
	return result
}

// rawScript restores the chat and has the shell report: the environment that
// the profile made and, on exit, the directory and the environment again. Each
// entry ends in a NUL, and each environment in another.
func rawScript(request Request, here directory, report string) string {
	const environment = `/usr/bin/env -0 && \printf '\000'`
	to := " 2>/dev/null >>" + report
	atExit := `{ \set +euvx; \unset -f pwd printf; \pwd; \printf '\000'; \export OLDPWD; ` + environment + "; }" + to
	return mergePath(request.Path) +
		"{ " + environment + "; }" + to + "\n" +
		"qalsh_line=" + quote(request.Line) + "\n" +
		restore(here.logical, here.previous, request.State.Env) +
		`\trap ` + quote(atExit) + " EXIT\n"
}

// readState reads a shell's report, which the line could have written itself. Failing that, it says why.
func readState(report string) (state events.Shell, why string) {
	profile, rest, started := strings.Cut(report, "\x00\x00")
	dir, rest, _ := strings.Cut(rest, "\n\x00")
	final, _, ended := strings.Cut(rest, "\x00\x00")
	switch {
	case !started:
		return state, "the login shell did not get as far as the line: check the user's profile"
	case !ended || !path.IsAbs(dir) || len(dir) > events.MaxPathBytes || strings.Contains(dir, "\x00"):
		return state, "the shell did not report them, as happens after exec or with an EXIT trap of the line's own"
	}
	before, after := parseEnv(strings.Split(profile, "\x00")), parseEnv(strings.Split(final, "\x00"))
	state.Dir = path.Clean(dir)
	if previous := after["OLDPWD"]; path.IsAbs(previous) && len(previous) <= events.MaxPathBytes {
		state.Previous = previous
	}
	for _, shellsOwn := range []string{"PWD", "OLDPWD", "SHLVL", "_"} {
		delete(before, shellsOwn)
		delete(after, shellsOwn)
	}
	vars := variables{base: before, own: map[string]variable{}}
	for name := range before {
		if _, kept := after[name]; !kept {
			vars.own[name] = variable{}
		}
	}
	for name, value := range after {
		if was, had := before[name]; !had || was != value {
			vars.own[name] = variable{value: value, set: true, exported: true}
		}
	}
	if refusal := vars.fit(); refusal != nil {
		return state, refusal.Message
	}
	state.Env = vars.changes(false)
	return state, ""
}
