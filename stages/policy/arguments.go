package policy

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"qalsh/events/text"
	"qalsh/stages/policy/programs"
)

// fault is why a rule does not admit a command. The later ones come nearer to a match.
type fault int

const (
	fits fault = iota
	otherCommand
	extraWord
	badOption
	needsValue
	dashValue
	lateValue
	badValue
	badOperand
	needsOperand
	badPath
	startsProgram
	hasMetachar
	wrongDir
	hasInput
	isAsync
)

// mismatch is a fault, and the word that it lies in.
type mismatch struct {
	fault fault
	word  int
}

// matchWords judges a command's words, and nothing else about it.
func (j *judging) matchWords(f *form, c *command) mismatch {
	if f.pattern != nil {
		if f.pattern.admits(c) {
			return mismatch{}
		}
		return mismatch{fault: otherCommand}
	}
	for i, fixed := range f.words {
		switch {
		case i < len(c.words) && c.isUnknown(i):
			return j.matchAfterUnknown(f, c, i)
		case i == len(c.words) || c.words[i] != fixed:
			return mismatch{fault: otherCommand}
		}
	}
	rest := len(f.words)
	switch {
	case f.grammar != nil:
		return j.matchArguments(f, c)
	case !f.exact || rest == len(c.words):
		return mismatch{}
	case c.isUnknown(rest):
		return j.matchAfterUnknown(f, c, rest)
	}
	return mismatch{extraWord, rest}
}

// matchArguments reads the words after a rule's own as getopt would, but takes
// nothing that another reading could turn into an option or operand that the rule lacks.
func (j *judging) matchArguments(f *form, c *command) mismatch {
	g := f.grammar
	options, operands := true, 0
	for i := len(f.words); i < len(c.words); i++ {
		word, why := c.words[i], fits
		switch {
		case c.isUnknown(i):
			return j.matchAfterUnknown(f, c, i)
		case options && word == "--":
			options = g.longDash || programs.IgnoresDoubleDash(f.words[0])
		case options && isOption(word):
			var takes *values
			if takes, why = j.matchOption(g, word, c.dir); takes == nil {
				break
			}
			if i+1 == len(c.words) {
				return mismatch{needsValue, i}
			}
			if i++; c.isUnknown(i) {
				return j.matchAfterUnknown(f, c, i)
			}
			why = j.matchNextValue(g, takes, c.words[i], c.dir, operands > 0)
		case operands == 0 && g.first != nil:
			why, operands = j.matchValue(g.first, word, c.dir, badOperand), 1
		default:
			why, operands = j.matchValue(&g.operands, word, c.dir, badOperand), operands+1
		}
		if why != fits {
			return mismatch{why, i}
		}
	}
	if operands == 0 && g.first != nil {
		return mismatch{needsOperand, len(c.words) - 1}
	}
	return mismatch{}
}

// matchOption judges one word that starts with a dash. It returns the values
// for the next word, if that is this option's.
func (j *judging) matchOption(g *grammar, word, dir string) (next *values, why fault) {
	if takes, listed := g.flags[word]; listed && word != numberFlag {
		return takes, fits
	}
	if _, listed := g.flags[numberFlag]; listed && isDigits(word[1:]) {
		return nil, fits
	}
	if name, value, joined := strings.Cut(word, "="); joined && len(name) > 2 && g.flags[name] != nil {
		return nil, j.matchValue(g.flags[name], value, dir, badValue)
	}
	if word[1] == '-' || g.longDash {
		return nil, badOption
	}
	for i := 1; i < len(word); i++ {
		takes, listed := g.flags["-"+word[i:i+1]]
		switch value := word[i+1:]; {
		case !listed:
			return nil, badOption
		case takes == nil:
		case value == "":
			return takes, fits
		case value[0] == '=' && len(value) > 1:
			// In -f=x, getopt's value is =x and most other parsers' is x.
			return nil, max(j.matchValue(takes, value, dir, badValue), j.matchValue(takes, value[1:], dir, badValue))
		default:
			return nil, j.matchValue(takes, value, dir, badValue)
		}
	}
	return nil, fits
}

// matchNextValue judges an option's value that is a word of its own.
func (j *judging) matchNextValue(g *grammar, takes *values, value, dir string, afterOperand bool) fault {
	switch why := j.matchValue(takes, value, dir, badValue); {
	case isOption(value) && !takes.namesDash(value):
		// Where the value is optional, as for journalctl's -n, the program reads this as an option.
		return dashValue
	case why != fits:
		return why
	case afterOperand && !g.longDash && !isDigits(value) && j.matchValue(&g.operands, value, dir, badOperand) != fits:
		// A program that stops reading options at its first operand takes this for another.
		return lateValue
	}
	return fits
}

// matchAfterUnknown asks whether any expansion could make the command fit. A
// word that is not known may become any number of words, so each later one
// need only fit in some role. JudgeStep has the last word.
func (j *judging) matchAfterUnknown(f *form, c *command, unknown int) mismatch {
	if !f.exact && f.grammar == nil {
		return mismatch{}
	}
	fixed := f.words[min(unknown, len(f.words)):]
	for i := unknown + 1; i < len(c.words); i++ {
		switch word := c.words[i]; {
		case c.isUnknown(i) || slices.Contains(fixed, word) || f.grammar != nil && j.fitsSomewhere(f.grammar, word, c.dir):
		case f.exact:
			return mismatch{extraWord, i}
		case isOption(word):
			return mismatch{badOption, i}
		default:
			return mismatch{badOperand, i}
		}
	}
	return mismatch{}
}

func (j *judging) fitsSomewhere(g *grammar, word, dir string) bool {
	takes := func(v *values) bool { return v != nil && j.matchValue(v, word, dir, badValue) == fits }
	if word == "--" || takes(g.first) || takes(&g.operands) {
		return true
	}
	if isOption(word) {
		if _, why := j.matchOption(g, word, dir); why == fits {
			return true
		}
	}
	for _, v := range g.flags {
		if takes(v) && (!isOption(word) || v.namesDash(word)) {
			return true
		}
	}
	return false
}

func (j *judging) matchValue(v *values, value, dir string, otherwise fault) fault {
	switch {
	case slices.ContainsFunc(v.patterns, func(p text.Pattern) bool { return p.Match(value) }),
		v.number && isDigits(strings.TrimPrefix(value, "+")),
		v.read && j.admitsPath(value, dir, false),
		v.write && j.admitsPath(value, dir, true):
		return fits
	case v.read || v.write:
		return badPath
	}
	return otherwise
}

// admitsPath judges a word that a program will open, by its name and by where its links lead.
func (j *judging) admitsPath(name, dir string, write bool) bool {
	if !path.IsAbs(name) {
		// Many programs give host:file, file:///x and @file a meaning of their own.
		if first, _, _ := strings.Cut(name, "/"); name == "" || strings.Contains(first, ":") || name[0] == '@' {
			return false
		}
		if dir == "" {
			return true
		}
		name = dir + "/" + name
	}
	reached := j.policy.realScope
	reached.ReadOnly = j.scope.ReadOnly
	// A line's directory comes with its links followed, so either spelling of a root will do.
	if _, refusal := j.scope.Resolve("", name); refusal != nil || j.scope.Admits(name, write) != nil && reached.Admits(name, write) != nil {
		return false
	}
	if j.RealPath == nil {
		return true
	}
	target, err := j.RealPath(name)
	var missing *fs.PathError
	if errors.As(err, &missing) && errors.Is(err, fs.ErrNotExist) && !slices.Contains(strings.Split(name, "/"), "..") {
		// The error names the first thing that is not there, with the links before it followed.
		if target, err = missing.Path, nil; covers([]string{target}, path.Clean(name)) {
			target = name
		}
	}
	return err == nil && reached.Admits(target, write) == nil
}
