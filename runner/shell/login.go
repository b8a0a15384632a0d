package shell

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// A login shell starts with no input and with its output on standard error, so
// that a profile can neither eat a command's input nor spoil its output. Once the
// profile has run, it reads a script from memory, which keeps values out of
// its argv, and moves the command's own streams into place.
const (
	loginStdin = len(descriptors{}) + iota
	loginStdout
	loginStderr
	loginReport
	loginScript
)

// login is a login shell to start.
type login struct {
	request Request
	dir     directory
	// script runs after the profile, and then is the shell's last word.
	script, then string
	streams      descriptors
	// profileOutput takes what the profile prints.
	profileOutput *os.File
	// report goes on descriptor reportAt, for the script to write to.
	report   *os.File
	reportAt int
}

// start starts the shell. The note says if it is not the user's own.
func (l login) start(host Host) (wait func() Exit, note string, err error) {
	script, err := memoryFile(l.script)
	if err != nil {
		return nil, "", err
	}
	defer script.Close()
	null, err := os.Open(os.DevNull)
	if err != nil {
		return nil, "", err
	}
	defer null.Close()

	files := make([]*os.File, max(loginScript, l.reportAt)+1)
	copy(files, l.streams[:])
	copy(files, []*os.File{null, l.profileOutput, l.profileOutput})
	copy(files[loginStdin:], l.streams[:3])
	files[l.reportAt], files[loginScript] = l.report, script

	argv, env, note := l.invocation()
	wait, err = host.Start(Process{Argv: argv, Path: l.request.Path, Dir: l.dir.real, Env: env, Files: files})
	return wait, note, err
}

// invocation is the shell's words and environment.
func (l login) invocation() (argv, env []string, note string) {
	shell, note := posixShell(l.request.LoginShell, l.request.Remote)
	env = append(slices.Clone(l.request.BaseEnv), "SHELL="+shell)
	if user := l.request.User; user != "" {
		env = append(env, "USER="+user, "LOGNAME="+user)
	}
	command := fmt.Sprintf(`\. /proc/self/fd/%[4]d && \exec <&%[1]d >&%[2]d 2>&%[3]d %[1]d<&- %[2]d>&- %[3]d>&- %[4]d<&- && %[5]s`,
		loginStdin, loginStdout, loginStderr, loginScript, l.then)
	return []string{shell, "-l", "-c", command}, loadVariables(nil, env).environ(), note
}

// posixShell returns the user's shell if it speaks the language of lines, and else a stand-in.
func posixShell(own string, remote Remote) (shell, note string) {
	switch path.Base(own) {
	case "sh", "bash", "dash", "ash", "ksh", "mksh", "zsh":
		return own, ""
	}
	shell = "/bin/bash"
	if remote != nil {
		shell = remote.StandInShell()
	} else if _, err := os.Stat(shell); err != nil {
		shell = "/bin/sh"
	}
	if own != "" {
		note = fmt.Sprintf("the user's shell, %s, does not run POSIX lines, so %s did", show(own), shell)
	}
	return shell, note
}

// quote makes any text one word of a POSIX shell.
func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// The scripts below put a backslash before each command, which keeps a profile's aliases out.

// mergePath returns a script that gives PATH the folders of wanted that the
// profile left out. Each goes just before the one that follows it in wanted, so
// a toolchain that came before /usr/bin still does, and the profile's own order stays.
func mergePath(wanted string) string {
	var folders []string
	for _, folder := range slices.Backward(strings.Split(wanted, ":")) {
		if path.IsAbs(folder) {
			folders = append(folders, quote(folder))
		}
	}
	return `\set +aeu
qalsh_path=${PATH:+:$PATH}: qalsh_next=
for qalsh_dir in ` + strings.Join(folders, " ") + `; do
	case $qalsh_next,$qalsh_path in
	*:"$qalsh_dir":*) ;;
	,*) qalsh_path=$qalsh_path$qalsh_dir: ;;
	*) qalsh_path=${qalsh_path%%:"$qalsh_next":*}:$qalsh_dir:$qalsh_next:${qalsh_path#*:"$qalsh_next":} ;;
	esac
	qalsh_next=$qalsh_dir
done
qalsh_path=${qalsh_path#:}
\export PATH="${qalsh_path%:}"
\unset qalsh_path qalsh_next qalsh_dir
`
}

// restore returns a script that enters a directory and makes a chat's changes to the variables.
func restore(dir, previous string, changes []string) string {
	var script strings.Builder
	fmt.Fprintf(&script, "\\cd -- %s || \\exit %d\n\\unset OLDPWD\n", quote(dir), cannotRunStatus)
	if previous != "" {
		fmt.Fprintf(&script, "OLDPWD=%s\n", quote(previous))
	}
	for _, change := range changes {
		switch name, _, set := strings.Cut(change, "="); {
		case !syntax.ValidName(name):
		case set:
			fmt.Fprintf(&script, "\\export %s\n", quote(change))
		default:
			fmt.Fprintf(&script, "\\unset -v %s\n", name)
		}
	}
	return script.String() + "\\:\n"
}
