package policy

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"qalsh/events"
	"qalsh/events/text"
)

// A refusal lists at most so many of one program's rules, and so many names.
const (
	maxUsagesListed = 4
	maxNamesListed  = 24
)

// explain says why no rule admits a command, and what the caller may do instead.
// nearest is the rule that came closest, or nil.
func (j *judging) explain(c *command, nearest *rule, miss mismatch) *events.Refusal {
	program := c.words[0]
	code, why := events.CodeNotAllowed, "no rule admits these arguments"
	usages := j.usages(nearest, program)
	switch {
	case nearest != nil:
		code, why = j.describe(c, nearest, miss)
	case usages == nil && strings.Contains(program, "/") && j.usages(nil, path.Base(program)) != nil:
		why, usages = "a rule admits its program only as the rule spells it", j.usages(nil, path.Base(program))
	case usages == nil:
		return refuse(code, "%s is not allowed: no rule admits %s. %s", c.show(), c.showWord(0), j.listPrograms())
	}
	return refuse(code, "%s is not allowed: %s. Allowed: %s", c.show(), why, strings.Join(usages, "; "))
}

// usages lists the caller's rules for one program, the nearest first.
func (j *judging) usages(nearest *rule, program string) (usages []string) {
	if nearest != nil {
		usages = append(usages, "`"+nearest.usage+"`")
	}
	for _, r := range j.policy.rules.byProgram[program] {
		if r == nearest || !r.openTo(j.Caller) {
			continue
		}
		if len(usages) == maxUsagesListed {
			return append(usages, "and more")
		}
		usages = append(usages, "`"+r.usage+"`")
	}
	return usages
}

func (j *judging) listPrograms() string {
	set := &j.policy.rules
	var names []string
	for _, program := range set.programs {
		if slices.ContainsFunc(set.byProgram[program], func(r *rule) bool { return r.openTo(j.Caller) }) {
			if names = append(names, program); len(names) > maxNamesListed {
				break
			}
		}
	}
	if names == nil {
		return "This device lets " + j.Caller + " run no program"
	}
	return "There are rules for " + listSome(names)
}

func listSome(names []string) string {
	shown := make([]string, min(len(names), maxNamesListed))
	for i := range shown {
		shown[i] = text.Visible(text.Clip(names[i], maxLabelBytes))
	}
	if len(names) > len(shown) {
		shown = append(shown, "and more")
	}
	return strings.Join(shown, ", ")
}

func (j *judging) describe(c *command, r *rule, miss mismatch) (events.Code, string) {
	word := c.showWord(min(miss.word, len(c.words)-1))
	why := ""
	switch miss.fault {
	case extraWord:
		why = "the rule takes no further arguments, and " + word + " is one"
	case badOption:
		why = word + " is not among the rule's options, which must be spelled as it has them"
	case needsValue:
		why = word + " needs a value"
	case dashValue:
		why = word + " could be read as an option: if it is a value, join it to its option, as in --name=-1 or -n-1"
	case lateValue:
		why = word + " could be read as an operand: put options before operands"
	case badValue:
		why = word + " is not a value that the rule allows for that option"
	case badOperand:
		why = word + " is not an operand that the rule allows"
	case needsOperand:
		why = "the rule needs an operand"
	case badPath:
		return events.CodePath, word + " is not a path that the rule allows (" + j.listRoots() + ")"
	case startsProgram:
		why = word + " would start another program or write a file"
	case hasMetachar:
		return events.CodeMetacharacter, word + " holds a control character or one of " + metacharacters + ", which the rule does not allow"
	case wrongDir:
		why = "the rule holds only in " + text.Quote(r.forms[0].dir)
	case hasInput:
		why = "the rule allows no standard input, whether sent, piped or redirected"
	case isAsync:
		why = "the rule does not allow async runs"
	}
	return events.CodeNotAllowed, why
}

func (j *judging) listRoots() string {
	read, write := slices.Concat(j.scope.Read, j.scope.Write), j.scope.Write
	switch {
	case len(read) == 0:
		return "the policy allows no files"
	case len(write) == 0 || j.scope.ReadOnly:
		return "readable: " + listSome(read)
	}
	return fmt.Sprintf("readable: %s; writable: %s", listSome(read), listSome(write))
}
