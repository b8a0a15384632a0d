// Package programs holds what is known about common programs: which of them
// run another command that their arguments name, and which can be made to run
// anything. No such list is complete, so nothing is admitted because of it.
package programs

import (
	"path"
	"slices"
	"strings"
)

// syntax is as much of a program's command line as it takes to find its
// operands. Lists of options are separated by spaces.
type syntax struct {
	valued string // options whose value is the next word, unless it is attached
	joined string // options whose value can only be attached
	bare   string // options without a value that could pass for a valued one cut short
	script string // options whose value is a shell line
	// skip counts the operands that come before the command.
	skip int
	// assigns says that NAME=value words may come before the command.
	assigns bool
	// joins says that the command's words are joined into a shell line.
	joins bool
}

func wrapper(name string) (syntax, bool) {
	switch name {
	case "env":
		return syntax{valued: "-u -C -a --unset --chdir --argv0", script: "-S --split-string", assigns: true}, true
	case "nice":
		return syntax{valued: "-n --adjustment"}, true
	case "timeout":
		return syntax{valued: "-s -k --signal --kill-after", skip: 1}, true
	case "sudo":
		return syntax{
			valued: "-a -C -c -D -g -h -p -R -r -T -t -U -u --auth-type --close-from --login-class --chdir --group " +
				"--host --prompt --chroot --role --command-timeout --type --other-user --user",
			bare: "--login", assigns: true,
		}, true
	case "doas":
		return syntax{valued: "-a -C -u"}, true
	case "pkexec":
		return syntax{valued: "-u --user"}, true
	case "xargs":
		return syntax{
			valued: "-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs --max-chars --process-slot-var",
			joined: "-e -i -l",
		}, true
	case "time":
		return syntax{valued: "-f -o --format --output"}, true
	case "stdbuf":
		return syntax{valued: "-i -o -e --input --output --error"}, true
	case "ionice":
		return syntax{valued: "-c -n -p -P -u --class --classdata --pid --pgid --uid"}, true
	case "chroot":
		return syntax{valued: "--groups --userspec", skip: 1}, true
	case "chrt":
		return syntax{valued: "-T -P -D --sched-runtime --sched-period --sched-deadline", skip: 1}, true
	case "taskset":
		return syntax{skip: 1}, true
	case "exec":
		return syntax{valued: "-a"}, true
	case "flock":
		return syntax{valued: "-w -E --wait --timeout --conflict-exit-code", script: "-c --command", skip: 1}, true
	case "watch":
		return syntax{valued: "-n -q --interval --equexit", joined: "-d", joins: true}, true
	case "eval":
		return syntax{joins: true}, true
	case "ssh":
		return syntax{valued: "-B -b -c -D -E -e -F -I -i -J -L -l -m -O -o -P -p -Q -R -S -W -w", skip: 1, joins: true}, true
	case "su", "runuser":
		return syntax{
			valued: "-g -G -s -u -w --group --supp-group --shell --user --whitelist-environment",
			script: "-c --command --session-command",
		}, true
	case "script":
		return syntax{valued: "-B -E -I -m -O -o -T", script: "-c --command"}, true
	case "strace", "ltrace":
		return syntax{valued: "-a -b -E -e -I -O -o -P -p -S -s -U -u -X --output --env --user --attach --trace"}, true
	case "unshare":
		return syntax{valued: "-R -w -S -G --root --wd --setuid --setgid --map-user --map-group --propagation --setgroups"}, true
	case "nsenter":
		return syntax{valued: "-t -S -G --target --setuid --setgid", joined: "-m -u -i -n -p -C -U -T -r -w"}, true
	case "setpriv":
		return syntax{valued: "--ruid --euid --reuid --rgid --egid --regid --groups --inh-caps --ambient-caps --bounding-set --securebits --pdeathsig"}, true
	case "systemd-run":
		return syntax{valued: "-E -H -M -p -u --setenv --host --machine --property --unit --uid --gid --slice --description --working-directory"}, true
	case "prlimit":
		return syntax{valued: "-o -p --output --pid"}, true
	case "nohup", "setsid", "command", "builtin", "busybox", "toybox", "fakeroot", "unbuffer", "eatmydata", "chronic", "valgrind":
		return syntax{}, true
	}
	return syntax{}, false
}

func listed(list, word string) bool {
	for item := range strings.SplitSeq(list, " ") {
		if item == word {
			return word != ""
		}
	}
	return false
}

// abbreviates reports whether a long option is in the list, in full or cut short.
func abbreviates(list, option string) bool {
	for item := range strings.SplitSeq(list, " ") {
		if len(option) > 2 && strings.HasPrefix(item, option) {
			return true
		}
	}
	return false
}

// option reads the option at args[0]. It returns how many words that takes,
// which can be one more than there are, and the option's value if that is a shell line.
func (s syntax) option(args []string) (taken int, script string) {
	word := args[0]
	value := func(attached string, isAttached, isScript bool) (int, string) {
		taken = 1
		if !isAttached {
			if taken = 2; len(args) > 1 {
				attached = args[1]
			}
		}
		if !isScript {
			attached = ""
		}
		return taken, attached
	}
	if strings.HasPrefix(word, "--") {
		name, attached, isAttached := strings.Cut(word, "=")
		isScript := abbreviates(s.script, name)
		if listed(s.bare, name) || !isScript && !abbreviates(s.valued, name) {
			return 1, ""
		}
		return value(attached, isAttached, isScript)
	}
	for i := 1; i < len(word); i++ {
		name := "-" + word[i:i+1]
		if listed(s.joined, name) {
			break
		}
		if isScript := listed(s.script, name); isScript || listed(s.valued, name) {
			return value(word[i+1:], i+1 < len(word), isScript)
		}
	}
	return 1, ""
}

// command skips options and leading operands. It returns the words after them,
// or a shell line if an option gave one first.
func (s syntax) command(args []string) (rest []string, script string) {
	skip, options := s.skip, true
	for len(args) > 0 && script == "" {
		taken := 1
		switch word := args[0]; {
		case options && word == "--":
			options = false
		case options && strings.HasPrefix(word, "-") || word == "-":
			taken, script = s.option(args)
		case s.assigns && strings.Contains(word, "="):
		case skip > 0:
			skip--
		default:
			return args, ""
		}
		args = args[min(taken, len(args)):]
	}
	return args, script
}

// Inner is what a command runs by way of its arguments.
type Inner struct {
	Commands [][]string
	Lines    []string
}

// Unwrap looks through one wrapper, such as env, sudo, sh -c or find -exec.
// What it returns is made of separate parts of argv, so it is never larger.
func Unwrap(argv []string) Inner {
	name, args := path.Base(argv[0]), argv[1:]
	if isShell(name) {
		if operands, inline := shellOperands(args); inline && len(operands) > 0 {
			// The words after the line are its parameters, which it may well run.
			return Inner{Lines: operands[:1], Commands: parameters(operands)}
		}
		return Inner{}
	}
	if name == "find" {
		return Inner{Commands: findActions(args)}
	}
	s, isWrapper := wrapper(name)
	if !isWrapper || name == "command" && len(args) > 0 && listed("-v -V", args[0]) {
		return Inner{}
	}
	rest, script := s.command(args)
	if script == "" && len(rest) > 1 && listed("su runuser script", name) {
		// These take options after their one operand too.
		if _, late := s.command(rest[1:]); late != "" {
			script = late
		}
	}
	switch {
	case script != "" && name == "env":
		return Inner{Lines: []string{"env " + script + " " + strings.Join(rest, " ")}}
	case script != "":
		return Inner{Lines: []string{script}}
	case len(rest) == 0:
		return Inner{}
	case s.joins:
		return Inner{Lines: []string{strings.Join(rest, " ")}}
	}
	return Inner{Commands: [][]string{rest}}
}

func parameters(operands []string) [][]string {
	switch line := operands[0]; {
	case len(operands) > 1 && strings.Contains(line, "$0"):
		return [][]string{operands[1:]}
	case len(operands) > 2 && (strings.HasPrefix(line, `"$@"`) || strings.Contains(line, `exec "$@"`)):
		return [][]string{operands[2:]}
	}
	return nil
}

func isShell(name string) bool {
	return slices.Contains([]string{"sh", "bash", "rbash", "dash", "ash", "zsh", "ksh", "mksh", "csh", "tcsh", "fish"}, name)
}

// shellOperands returns the words after a shell's options, and whether the first is a line (-c).
func shellOperands(args []string) (operands []string, inline bool) {
	for len(args) > 0 {
		word, taken := args[0], 1
		switch {
		case word == "--" || word == "-":
			return args[1:], inline
		case strings.HasPrefix(word, "--"):
			inline = inline || word == "--command"
			if listed("--rcfile --init-file", word) {
				taken++
			}
		case strings.HasPrefix(word, "-") || strings.HasPrefix(word, "+"):
			inline = inline || strings.Contains(word, "c")
			taken += strings.Count(word, "o") + strings.Count(word, "O")
		default:
			return args, inline
		}
		args = args[min(taken, len(args)):]
	}
	return nil, inline
}

const findRuns = "-exec -execdir -ok -okdir"

// findActions returns what follows each -exec. One inside another starts a
// command too, since the first may have been a test's value: -name -exec.
func findActions(args []string) (commands [][]string) {
	start := -1
	for i := 0; i <= len(args); i++ {
		begins := i < len(args) && listed(findRuns, args[i])
		if start >= 0 && (begins || i == len(args) || args[i] == ";" || args[i] == "+" && args[i-1] == "{}") {
			if i > start {
				commands = append(commands, args[start:i])
			}
			start = -1
		}
		if begins {
			start = i + 1
		}
	}
	return commands
}
