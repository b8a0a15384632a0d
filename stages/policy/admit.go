package policy

import (
	"slices"
	"strings"

	"qalsh/events"
	"qalsh/stages/policy/programs"
)

// judgeAlone judges one command by the deny patterns and then the rules.
func (j *judging) judgeAlone(c *command, lists []*rule) (need, *events.Refusal) {
	reached, refusal := j.follow(c)
	if refusal == nil && j.hasDenials() {
		refusal = j.denied(c.show, suspect{subjects: reached.subjects()})
	}
	if refusal != nil {
		return need{}, refusal
	}
	return j.admit(c, reached, lists)
}

// follow looks behind a command's wrappers, if the policy has anything to look for there.
func (j *judging) follow(c *command) (reach, *events.Refusal) {
	if slices.ContainsFunc(c.words, func(word string) bool { return strings.Contains(word, wordEnd) }) {
		return reach{}, refuse(events.CodeMalformed, "%s holds a NUL byte, which no command can be given", c.show())
	}
	if !j.hasDenials() && len(j.policy.tighteners.all) == 0 {
		return reach{}, nil
	}
	reached := reachOf(c.words)
	if reached.tooDeep {
		return reach{}, refuse(events.CodeDenied, "%s wraps a command more than %d deep, which is too deep to judge", c.show(), maxWrappers)
	}
	return reached, nil
}

// admit finds the rules that admit a command, and what they need of it. The
// rules in lists have admitted its whole line, which pays their price once.
func (j *judging) admit(c *command, reached reach, lists []*rule) (need, *events.Refusal) {
	var found terms
	for _, r := range lists {
		found = found.overlap(r.terms)
	}
	found.flat, found.perSecond = 0, 0
	admitted := len(lists) > 0

	// Where it is not known yet which of the rules will match, the command must suit each.
	var each need
	var nearest *rule
	var miss mismatch
	for i := range j.policy.rules.index.candidates(c.head, c.unknown != nil) {
		r := j.policy.rules.all[i]
		if len(r.forms) > 1 || !r.openTo(j.Caller) {
			continue
		}
		switch m := j.match(r, 0, c); {
		case m.fault == fits:
			admitted, found = true, found.overlap(r.terms)
			j.cite(r.label)
			if c.unknown != nil {
				each = each.plus(j.needFor(r.terms))
			}
		case m.fault != otherCommand && (m.word > miss.word || m.word == miss.word && m.fault > miss.fault):
			nearest, miss = r, m
		}
	}
	if !admitted {
		return need{}, j.explain(c, nearest, miss)
	}
	each.flat, each.perSecond = 0, 0
	return j.needFor(found).plus(each).tightened(j.tighten(c, reached)), nil
}

// tighten gathers the terms of every rule whose words match the command or
// one that it wraps. Otherwise a broad rule would be a way round a narrow one's
// approval or price: `env systemctl restart x`, or the same at the end of a pipe.
func (j *judging) tighten(c *command, reached reach) (found terms) {
	set := &j.policy.tighteners
	if len(set.all) == 0 {
		return terms{}
	}
	for n, words := range reached.commands {
		inner := c
		if n > 0 {
			inner = newCommand(words, nil, c.dir)
		}
		for i := range set.index.candidates(inner.head, inner.unknown != nil) {
			if r := set.all[i]; r.openTo(j.Caller) && j.matchWords(&r.forms[0], inner).fault == fits {
				found = found.overlap(r.terms)
				j.cite(r.label)
			}
		}
	}
	return found
}

// match judges a command by one form of a rule.
func (j *judging) match(r *rule, position int, c *command) mismatch {
	f := &r.forms[position]
	if m := j.matchWords(f, c); m.fault != fits {
		return m
	}
	if r.anyCommand == "" && f.grammar == nil {
		program := c.words[0]
		if wrapped := f.risk.Programs; len(wrapped) > 1 {
			program = wrapped[len(wrapped)-1]
		}
		if i := programs.Escape(program, c.words); i > 0 && !slices.Contains(f.words, c.words[i]) {
			return mismatch{startsProgram, i}
		}
	}
	if !r.metachars && j.asLine() {
		for i, word := range c.words {
			if !c.isUnknown(i) && indexMetachar(word) >= 0 {
				return mismatch{hasMetachar, i}
			}
		}
	}
	switch end := len(c.words); {
	case f.pinned && c.dir != "" && !j.sameDir(c.dir, f.dir, f.realDir):
		return mismatch{wrongDir, end}
	case c.input && !r.stdin:
		return mismatch{hasInput, end}
	case j.Action.Async && !r.async:
		return mismatch{isAsync, end}
	}
	return mismatch{}
}

// sameDir reports whether dir is the folder that goes by the other two names.
func (j *judging) sameDir(dir, named, resolved string) bool {
	if dir == named || dir == resolved {
		return true
	}
	if j.RealPath == nil {
		return false
	}
	target, err := j.RealPath(dir)
	return err == nil && target == resolved
}
