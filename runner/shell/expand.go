package shell

import (
	"strconv"
	"strings"

	"qalsh/events"
	"qalsh/events/line"
)

// session is what a command can change, and what its words expand against.
type session struct {
	dir    directory
	vars   variables
	status int
}

// value is what one part of a word stands for.
func (x *executor) value(s session, part line.Part) string {
	switch {
	case part.Kind == line.Plain:
		return part.Text
	case part.Kind == line.Home:
		if home := s.vars.get("HOME"); home.set {
			return home.value
		}
		return x.request.Home
	case part.Text == "?":
		return strconv.Itoa(s.status)
	case part.Text == "PWD":
		return s.dir.logical
	case part.Text == "OLDPWD":
		return s.dir.previous
	}
	return s.vars.get(part.Text).value
}

// text expands parts into one string, with no splitting or globbing.
func (x *executor) text(s session, parts []line.Part, written string) (string, *events.Refusal) {
	var text strings.Builder
	for _, part := range parts {
		value := x.value(s, part)
		if refusal := x.bytes.spend(len(value), written); refusal != nil {
			return "", refusal
		}
		text.WriteString(value)
	}
	return text.String(), nil
}

// field is an argument in the making.
type field struct {
	text    []byte
	pattern []byte // the same, with what was quoted escaped
	exists  bool   // "" is an argument, and an empty unquoted variable is none
}

func (f *field) add(text string, quoted bool) {
	f.exists = f.exists || quoted || text != ""
	f.text = append(f.text, text...)
	for i := range len(text) {
		if quoted && strings.IndexByte(`\*?[]!^-`, text[i]) >= 0 {
			f.pattern = append(f.pattern, '\\')
		}
		f.pattern = append(f.pattern, text[i])
	}
}

// separators split an unquoted variable. No variable changes them.
const separators = " \t\n"

// arguments expands a word in full: variables, then splitting, then globs.
func (x *executor) arguments(s session, word line.Word) ([]string, *events.Refusal) {
	if word.Literal {
		return []string{word.Value}, nil
	}
	var arguments []string
	var current field
	finish := func() *events.Refusal {
		if !current.exists {
			return nil
		}
		matches, refusal := x.glob(s.dir, string(current.pattern), word.Text)
		if refusal != nil {
			return refusal
		}
		if len(matches) == 0 {
			matches, refusal = []string{string(current.text)}, x.fields.spend(1, word.Text)
		}
		arguments, current = append(arguments, matches...), field{}
		return refusal
	}
	for _, part := range word.Parts {
		value := x.value(s, part)
		if refusal := x.bytes.spend(len(value), word.Text); refusal != nil {
			return nil, refusal
		}
		for part.Kind == line.Variable && !part.Quoted {
			gap := strings.IndexAny(value, separators)
			if gap < 0 {
				break
			}
			current.add(value[:gap], false)
			if refusal := finish(); refusal != nil {
				return nil, refusal
			}
			value = value[gap+1:]
		}
		current.add(value, part.Quoted)
	}
	refusal := finish()
	return arguments, refusal
}

// assign makes assignments in target, expanding their values in source.
func (x *executor) assign(source session, target variables, assignments []line.Assignment, export bool) *events.Refusal {
	for _, assignment := range assignments {
		next := target.get(assignment.Name)
		next.exported = next.exported || export
		if !assignment.NameOnly {
			written := "the value of " + assignment.Name
			value, refusal := x.text(source, assignment.Value, written)
			if assignment.Append && refusal == nil {
				value, refusal = next.value+value, x.bytes.spend(len(next.value), written)
			}
			if refusal != nil {
				return refusal
			}
			next.value, next.set = value, true
		}
		target.own[assignment.Name] = next
	}
	return target.fit()
}
