package programs

import (
	"path"
	"slices"
	"strings"
)

// Shape is the set of commands that a rule admits: some fixed words, and
// whatever a caller may add to them.
type Shape struct {
	Words []string
	// Partial is how the next word must start, where a pattern says so.
	Partial string
	// AnyOption admits every option; otherwise only those in Options.
	AnyOption bool
	Options   []string
	// Operands admits further operands of the caller's choice.
	Operands bool
	Stdin    bool
}

func (s Shape) open() bool { return s.AnyOption || s.Operands }

// admitsOption reports whether the caller can pass one of the listed options.
func (s Shape) admitsOption(list string) bool {
	return s.AnyOption || slices.ContainsFunc(s.Options, func(option string) bool { return listed(list, option) })
}

// Risk is what the commands of a Shape can run.
type Risk struct {
	// AnyCommand says how they amount to any command, or is "".
	AnyCommand string
	// Programs are the words that name a program: the first, and those behind wrappers.
	Programs []string
	// Scripts are the files that an interpreter is told to run.
	Scripts []string
	// Project says that files in the working directory decide what runs.
	Project bool
	// Writes says that the caller chooses a file to be written.
	Writes bool
}

// Assess works out what a rule with at least one fixed word can run.
func Assess(shape Shape) Risk {
	var risk Risk
	for len(shape.Words) > 0 {
		word := shape.Words[0]
		name := path.Base(word)
		risk.Programs = append(risk.Programs, word)
		s, wraps := wrapper(name)
		rest, script := s.command(shape.Words[1:])
		p, isKnown := lookup(word)
		switch {
		case wraps && (script != "" || s.joins && len(rest) > 0):
			if shape.open() {
				risk.AnyCommand = name + " hands further arguments to a shell"
			}
		case wraps && len(rest) > 0 && !listed("su script", name) && (name != "runuser" || slices.Contains(shape.Words, "-u")):
			if name == "xargs" && shape.Stdin {
				shape.AnyOption, shape.Operands = true, true
			}
			shape.Words = rest
			continue
		case isKnown:
			risk.add(name, p, shape)
		case wraps && (shape.open() || shape.admitsOption(s.script) || shape.Stdin && startsShell(name, shape)):
			risk.AnyCommand = name + " runs the command that it is given"
		}
		break
	}
	return risk
}

// startsShell reports whether a wrapper that is given no command reads commands from its input.
func startsShell(name string, shape Shape) bool {
	asksForShell := func(word string) bool { return listed("-s -i --shell --login", word) }
	return listed("chroot unshare nsenter fakeroot pkexec", name) ||
		listed("sudo doas", name) && slices.ContainsFunc(slices.Concat(shape.Words, shape.Options), asksForShell)
}

func (r *Risk) add(name string, p program, shape Shape) {
	switch p.reach {
	case byScript:
		r.addInterpreter(name, p, shape)
	case byAnything:
		readsInput := !listed("tmux screen", name) && !slices.ContainsFunc(shape.Words, func(word string) bool {
			return listed("-c -e -l --command --execute --eval --version", word)
		})
		if shape.open() || shape.Stdin && readsInput {
			r.AnyCommand = name + " can start a shell"
		}
	case byOperand:
		fixed, _ := syntax{}.command(shape.Words[1:])
		if shape.AnyOption || shape.Operands && len(fixed) == 0 || shape.admitsOption("-e -f --expression --file") {
			r.AnyCommand = name + " runs commands that its arguments hold"
		}
	case byOption:
		// tar reads its first operand as options; a fixed -exec takes whatever follows.
		fixed := slices.ContainsFunc(shape.Words, func(word string) bool { return listed(p.through, word) })
		if shape.admitsOption(p.through) || shape.Operands && (fixed || name == "tar" && len(shape.Words) == 1) {
			r.AnyCommand = name + " starts any program with " + first(p.through)
		}
	case byRareOption:
		if slices.ContainsFunc(shape.Options, func(option string) bool { return listed(p.through, option) }) {
			r.AnyCommand = name + " starts any program with " + first(p.through)
		}
	case bySubcommand:
		r.addSubcommand(name, p, shape)
	case byProject:
		if len(shape.Words) == 2 && shape.Words[1] == "--version" && !shape.open() {
			return
		}
		r.Project = true
		if shape.open() || shape.admitsOption("-f -C -E --eval --file -exec -toolexec") {
			r.AnyCommand = name + " runs code that its arguments choose"
		}
	case byWriting:
		r.Writes = shape.AnyOption
	}
}

func first(list string) string {
	word, _, _ := strings.Cut(list, " ")
	return word
}

func (r *Risk) addInterpreter(name string, p program, shape Shape) {
	args := shape.Words[1:]
	if IsScriptName(shape.Partial) {
		args = append(slices.Clone(args), shape.Partial)
	}
	operands, _ := syntax{valued: p.valued}.command(args)
	options := args[:len(args)-len(operands)]
	has := func(letters string) bool {
		return slices.ContainsFunc(options, func(word string) bool {
			return word == "-" && letters == "s" || len(word) > 1 && word[0] == '-' && word[1] != '-' && strings.Contains(word, letters)
		})
	}
	inline := slices.ContainsFunc(options, func(word string) bool { return listed(p.through, word) })
	anything := name + " runs any code that it is given"
	switch {
	case len(operands) == 0 || slices.Contains(options, "-") || isShell(name) && has("s"):
		asksVersion := len(args) == 1 && listed("--version -version -V", args[0])
		if shape.open() && !asksVersion || shape.admitsOption(p.through+" -c") || shape.Stdin && !asksVersion {
			r.AnyCommand = anything
		}
	case isShell(name) && has("c"):
		r.addLine(operands[0], shape, anything)
	case slices.Contains(options, "-m"):
		// A module is looked for in the working directory first.
		r.Project = true
		if shape.open() && listed("pip pdb timeit code runpy cProfile profile trace pytest unittest doctest", operands[0]) {
			r.AnyCommand = anything
		}
	case inline:
		// Only Python (-c) imports from the working directory, and stops reading options at its inline code.
		r.Project = has("c")
		if shape.AnyOption && !has("c") || shape.admitsOption(p.through) && !shape.AnyOption {
			r.AnyCommand = anything
		}
	case strings.HasSuffix(name, "awk") && !has("f"):
	case strings.HasSuffix(name, "awk") && shape.AnyOption:
		r.AnyCommand = anything
	case listed("/dev/stdin /dev/fd/0", operands[0]):
		r.AnyCommand = anything
	default:
		r.Scripts = append(r.Scripts, operands[0])
	}
}

// addLine looks at the fixed line of sh -c: at the scripts that it names, and
// at whether it uses the arguments that a caller adds.
func (r *Risk) addLine(line string, shape Shape, anything string) {
	for word := range strings.FieldsFuncSeq(line, func(c rune) bool { return strings.ContainsRune(" \t\n;&|()'\"", c) }) {
		if IsScriptName(word) || strings.HasPrefix(word, "./") {
			r.Scripts = append(r.Scripts, word)
		}
		if shape.open() && listed("eval $0 $@ $*", word) {
			r.AnyCommand = anything
		}
	}
}

func (r *Risk) addSubcommand(name string, p program, shape Shape) {
	operands, _ := syntax{valued: p.valued}.command(shape.Words[1:])
	// `docker compose ps` is as harmless as `docker ps`.
	if len(operands) > 1 && listed("compose container service stack", operands[0]) {
		operands, p.through = operands[1:], p.through+" up"
	}
	for subcommand := range strings.SplitSeq(p.through, " ") {
		var reached bool
		if len(operands) == 0 {
			reached = shape.open() && (strings.HasPrefix(subcommand, shape.Partial) || strings.HasPrefix(shape.Partial, "-"))
		} else {
			// Most of git's subcommands need an option for it; a repository's address is not enough.
			byOperand := name != "git" || listed("config bisect submodule", subcommand)
			reached = operands[0] == subcommand && (shape.Operands && byOperand || shape.admitsOption("-c -x --exec --upload-pack --receive-pack"))
		}
		if reached {
			r.AnyCommand = "`" + name + " " + subcommand + "` can start any program"
			return
		}
	}
}

// Dangerous reports whether a program, given any arguments, amounts to any command.
func Dangerous(name string) bool {
	return Assess(Shape{Words: []string{name}, AnyOption: true, Operands: true, Stdin: true}).AnyCommand != ""
}
