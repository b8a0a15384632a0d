package policy

import (
	"path"
	"slices"
	"strings"

	"qalsh/events"
	"qalsh/events/document"
	"qalsh/events/line"
	"qalsh/events/text"
)

// denyEnd follows each word when a command is matched against a deny pattern.
// Unlike wordEnd it can be inside a word too, so *DROP TABLE* finds that text in one argument.
const denyEnd = " "

// denyList is the patterns of one deny_commands key.
type denyList struct {
	sources []string
	// A pattern has an entry for each of its spellings.
	entries []denial
	index   index
}

// denial is one spelling of a deny pattern.
type denial struct {
	source string
	line   int
	// commands has one pattern, or for a list, one for each command, with ops between them.
	commands []text.Pattern
	ops      []line.Op
}

func (p *Policy) loadDeny(list *document.Node) (d denyList) {
	for _, item := range list.Items() {
		source := loadPattern(item)
		if source == "" {
			continue
		}
		d.sources = append(d.sources, text.Clip(text.Visible(source), maxUsageBytes))
		var spelled []string
		add := func(pieces []piece, respell func([]string) []string) {
			entry, whole := denial{source: source, line: item.Line()}, ""
			for _, piece := range pieces {
				joined := joinPattern(respell(piece.words), denyEnd)
				entry.commands, entry.ops = append(entry.commands, text.CompilePattern(joined)), append(entry.ops, piece.then)
				whole += joined + wordEnd
			}
			if !slices.Contains(spelled, whole) {
				spelled, d.entries = append(spelled, whole), append(d.entries, entry)
				d.index.addPattern(entry.commands[0].String())
			}
		}
		add([]piece{{words: strings.Split(source, denyEnd)}}, slices.Clone)
		if pieces := splitPattern(source); !slices.ContainsFunc(pieces, func(p piece) bool { return p.words == nil }) {
			add(pieces, slices.Clone)
			add(pieces, p.expandHomes)
			add(pieces, func(words []string) []string { return p.expandHomes(bareProgram(words)) })
		}
	}
	return d
}

// bareProgram lets a pattern that names a program by its path deny it by any other.
func bareProgram(words []string) []string {
	if strings.Contains(words[0], "*") || words[0] == "" {
		return words
	}
	return withProgram(path.Base(words[0]), words)
}

// subjects returns the texts that deny patterns are matched against.
func (r reach) subjects() []string {
	subjects := make([]string, 0, len(r.commands)+len(r.lines))
	for _, words := range r.commands {
		subjects = append(subjects, joinWords(words, denyEnd))
	}
	for _, src := range r.lines {
		subjects = append(subjects, strings.TrimSpace(src)+denyEnd)
	}
	return subjects
}

// suspect is one command of a line as deny patterns see it.
type suspect struct {
	subjects []string
	then     line.Op
}

// find returns a pattern that matches the first command, or a list that starts there.
func (d *denyList) find(commands []suspect) *denial {
	if len(d.entries) == 0 {
		return nil
	}
	for _, subject := range commands[0].subjects {
		for i := range d.index.candidates(subject, false) {
			if entry := &d.entries[i]; entry.commands[0].Match(subject) && entry.goesOn(commands) {
				return entry
			}
		}
	}
	return nil
}

// goesOn reports whether the rest of a list follows its first command.
func (e *denial) goesOn(commands []suspect) bool {
	for i := 1; i < len(e.commands); i++ {
		if i == len(commands) || commands[i-1].then != e.ops[i-1] || !slices.ContainsFunc(commands[i].subjects, e.commands[i].Match) {
			return false
		}
	}
	return true
}

func (j *judging) hasDenials() bool { return len(j.policy.deny.entries)+len(j.limits.deny.entries) > 0 }

// denied refuses the first of the commands if the policy's patterns, or this caller's, match it.
func (j *judging) denied(show func() string, commands ...suspect) *events.Refusal {
	for _, list := range []*denyList{&j.policy.deny, &j.limits.deny} {
		if entry := list.find(commands); entry != nil {
			return refuse(events.CodeDenied, "%s is denied by the pattern %s (policy line %d)", show(), showWritten(entry.source), entry.line)
		}
	}
	return nil
}
