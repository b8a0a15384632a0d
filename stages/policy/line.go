package policy

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"qalsh/events"
	"qalsh/events/line"
	"qalsh/runner/shell"
)

// builtinLabel stands in for a rule where a line needs none.
const builtinLabel = "built in"

func (j *judging) judgeLine(v *Verdict) (need, *events.Refusal) {
	if j.hasDenials() {
		whole := suspect{subjects: reach{lines: []string{j.Action.Line}}.subjects()}
		if refusal := j.denied(func() string { return showWritten(line.Mask(j.Action.Line)) }, whole); refusal != nil {
			return need{}, refusal
		}
	}
	if v.Mode == shell.LoginRaw {
		return j.judgeRaw()
	}
	if j.Script == nil || !j.asLine() {
		var refusal *events.Refusal
		if j.Script, refusal = j.policy.scanLine(j.Action.Line); refusal != nil {
			return need{}, refusal
		}
	}
	if !j.asLine() {
		return j.judgeArgv(v, plainCommand(j.Script))
	}
	return j.judgeScript(v)
}

// judgeRaw judges a line that the login shell will get as written. It is
// admitted already; what can be seen of it may still be denied, or cost more.
func (j *judging) judgeRaw() (total need, refusal *events.Refusal) {
	p := j.policy
	var commands [][]string
	// Nothing in the line can matter to a policy that is one free rule.
	if star := p.rules.everything[0]; j.hasDenials() || len(p.rules.all) > 1 || star.terms.flat+star.terms.perSecond > 0 {
		commands = line.Split(j.Action.Line)
	}
	whole := &line.Command{Words: []line.Word{{Text: "its command"}}}
	judge := func(words []string) (need, *events.Refusal) {
		c := newCommand(words, nil, "")
		c.written = whole
		return j.judgeAlone(c, nil)
	}
	for _, words := range commands {
		if len(words) == 0 {
			continue
		}
		var n need
		if n, refusal = judge(words); refusal != nil {
			// Masking parses the line, so it waits until there is a refusal to show it in.
			whole.Text = line.Mask(j.Action.Line)
			return judge(words)
		}
		if !isBuiltin(words[0]) {
			total = total.plus(n)
		}
	}
	if total == (need{}) {
		c := newCommand([]string{":"}, nil, "")
		c.written, whole.Text = whole, "the line"
		return j.admit(c, reach{}, nil)
	}
	return total, nil
}

func (j *judging) judgeScript(v *Verdict) (need, *events.Refusal) {
	commands := j.commands()
	reaches := make([]reach, len(commands))
	suspects := make([]suspect, len(commands))
	for i, c := range commands {
		var refusal *events.Refusal
		if reaches[i], refusal = j.follow(c); refusal != nil {
			return need{}, refusal
		}
		suspects[i] = suspect{subjects: reaches[i].subjects(), then: c.written.Then}
	}
	for i, c := range commands {
		if refusal := j.denied(c.show, suspects[i:]...); refusal != nil {
			return need{}, refusal
		}
	}

	v.script, v.steps, v.lists = j.Script, make([]need, len(commands)), j.matchLists(commands)
	var total need
	for i, c := range commands {
		refusal := j.checkSurroundings(c)
		if refusal == nil && !c.written.Builtin {
			v.steps[i], refusal = j.admit(c, reaches[i], v.lists)
			total = total.plus(v.steps[i])
		}
		if refusal != nil {
			return need{}, refusal
		}
	}
	if total == (need{}) {
		total = j.needFor(terms{})
		j.cite(builtinLabel)
	}
	for _, r := range v.lists {
		total = total.tightened(r.terms)
	}
	return total, nil
}

// commands returns the line's commands, each with the directory that it runs
// in if every cd that is sure to be reached succeeds.
func (j *judging) commands() []*command {
	written := j.Script.Commands
	commands := make([]*command, len(written))
	dir := cmp.Or(j.Dir, j.policy.Workdir)
	// Within a list joined by && and ||: whether it has had a ||, a cd, and a cd that might be skipped.
	var either, moved, maybeMoved bool
	first := true
	for i := range written {
		w := &written[i]
		words, unknown := make([]string, len(w.Words)), make([]bool, len(w.Words))
		for k := range w.Words {
			value, known := j.valueOf(&w.Words[k])
			words[k], unknown[k] = value, !known
		}
		c := newCommand(words, unknown, dir)
		c.written, c.input, commands[i] = w, j.takesInput(w), c
		if either && moved {
			c.dir = ""
		}
		// A command in a pipeline has a shell of its own.
		if len(words) > 0 && words[0] == "cd" && !w.Piped && w.Then != line.Pipe {
			dir, moved, maybeMoved = j.cdTarget(c), true, maybeMoved || !first
		}
		either, first = either || w.Then == line.Or, false
		if w.Then == line.Sequence {
			if maybeMoved {
				dir = ""
			}
			either, moved, maybeMoved, first = false, false, false, true
		}
	}
	return commands
}

// valueOf returns the one argument that a word stands for, or else the word as written.
func (j *judging) valueOf(w *line.Word) (value string, known bool) {
	if w.Literal {
		return w.Value, true
	}
	var joined strings.Builder
	for _, part := range w.Parts {
		switch {
		case part.Kind == line.Plain && !w.Glob:
			joined.WriteString(part.Text)
		case part.Kind == line.Home && j.home() != "":
			joined.WriteString(j.home())
		default:
			return w.Text, false
		}
	}
	return joined.String(), true
}

// home is what ~ stands for, or "" where the line or the sandbox could have changed that.
func (j *judging) home() string {
	if j.policy.isStrict() || j.policy.admitsVariable(j.Caller, "HOME") {
		return ""
	}
	return j.policy.user.Home
}

// cdTarget returns where a cd leads, or "" if that is not known.
func (j *judging) cdTarget(c *command) string {
	switch {
	case len(c.words) == 1:
		return j.home()
	case len(c.words) > 2 || c.unknown != nil || strings.HasPrefix(c.words[1], "-"):
		return ""
	}
	return locate(c.dir, c.words[1])
}

// locate makes a name absolute, or returns "" if it is relative and dir is not known.
func locate(dir, name string) string {
	switch {
	case path.IsAbs(name):
		return path.Clean(name)
	case dir == "":
		return ""
	}
	return path.Join(dir, name)
}

func (j *judging) takesInput(w *line.Command) bool {
	return w.Piped || hasStdin(j.Action) ||
		slices.ContainsFunc(w.Redirects, func(r line.Redirect) bool { return r.Access == line.Read || r.Access == line.Here })
}

// matchLists returns the rules that are lists and match the whole line, and lets the line into their folders.
func (j *judging) matchLists(commands []*command) (lists []*rule) {
	if len(commands) == 1 {
		return nil
	}
	for i := range j.policy.rules.index.candidates(commands[0].head, commands[0].unknown != nil) {
		if r := j.policy.rules.all[i]; len(r.forms) == len(commands) && r.openTo(j.Caller) && j.matchesList(r, commands) {
			lists = append(lists, r)
			j.cite(r.label)
		}
	}
	touchesFiles := func(c *command) bool {
		return c.unknown != nil || slices.ContainsFunc(c.written.Redirects, func(r line.Redirect) bool { return r.Access != line.None })
	}
	// A wider scope would serve redirections and globs too, so only a line with none gets it.
	if len(lists) == 0 || slices.ContainsFunc(commands, touchesFiles) {
		return lists
	}
	for _, r := range lists {
		for i := range r.forms {
			if dir := r.forms[i].cdTarget(); dir != "" {
				j.scope.Read = append(slices.Clip(j.scope.Read), dir)
			}
		}
	}
	return lists
}

func (j *judging) matchesList(r *rule, commands []*command) bool {
	for i, c := range commands {
		f := &r.forms[i]
		if len(c.words) == 0 || i < len(commands)-1 && c.written.Then != f.then || c.written.Builtin && f.pinned && c.dir == "" {
			return false
		}
		// No builtin is judged again, and the commands of two lists must not mix,
		// so a word that is not known matches only where any word would.
		certain := *c
		if c.unknown != nil {
			words := slices.Clone(c.words)
			for k := range words {
				if c.unknown[k] {
					words[k] = "*"
				}
			}
			certain.unknown, certain.head = nil, joinWords(words, wordEnd)
		}
		if j.match(r, i, &certain).fault != fits {
			return false
		}
	}
	return true
}
