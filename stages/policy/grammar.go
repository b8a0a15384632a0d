package policy

import (
	"slices"
	"strings"

	"qalsh/events/document"
	"qalsh/events/text"
)

// numberFlag, as a key of flags, admits the likes of head's -20.
const numberFlag = "-NUM"

var valueKeys = []string{"path", "type"}

// grammar is the flags and operands of a strict rule. What it does not list is refused.
type grammar struct {
	// flags maps each option to its values, or to nil if it takes none.
	flags map[string]*values
	// first, if set, is an operand that must come before the others.
	first    *values
	operands values
	// longDash is set where an option such as -name shows that the program does not follow getopt.
	longDash bool
	usage    string
}

// values are the alternatives for an operand, or for an option's value.
type values struct {
	patterns            []text.Pattern
	number, read, write bool
}

func loadGrammar(own fields) *grammar {
	if own["flags"] == nil && own["operands"] == nil && own["first_operand"] == nil {
		return nil
	}
	g := &grammar{flags: map[string]*values{}}
	var usage strings.Builder
	add := func(key *document.Node, takes *values) {
		name := key.Word()
		switch {
		case len(name) < 2 || name[0] != '-' || name == "--" || strings.ContainsAny(name, "* "):
			key.Fail("%s is not an option: write each one out, such as -n or --lines", document.Show(name))
		case takes != nil && (strings.Contains(name, "=") || name == numberFlag):
			key.Fail("%s takes no further value: write null after it", document.Show(name))
		case len(name) > 2 && name[1] != '-' && name != numberFlag:
			g.longDash = true
		}
		g.flags[name] = takes
		if usage.WriteString(" [" + text.Quote(name)); takes != nil {
			usage.WriteString(" " + takes.String())
		}
		usage.WriteString("]")
	}
	if own["flags"].Kind() == document.List {
		for _, item := range own["flags"].Items() {
			if item.Kind() != document.Mapping {
				add(item, nil)
				continue
			}
			for _, pair := range item.Pairs() {
				add(pair.Key, loadFlagValues(pair.Value))
			}
		}
	} else {
		for _, pair := range own["flags"].Pairs() {
			add(pair.Key, loadFlagValues(pair.Value))
		}
	}
	if node := own["first_operand"]; node != nil {
		g.first = loadValues(node)
		usage.WriteString(" " + g.first.String())
	}
	if node := own["operands"]; !node.IsNull() && (node.Kind() != document.List || len(node.Items()) > 0) {
		g.operands = *loadValues(node)
		usage.WriteString(" [" + g.operands.String() + " ...]")
	}
	g.usage = usage.String()
	return g
}

func loadFlagValues(node *document.Node) *values {
	if node.IsBare("true", "false") {
		node.Fail("write null for an option that takes no value, and leave out one that is not allowed")
	}
	if node.IsNull() {
		return nil
	}
	return loadValues(node)
}

func loadValues(node *document.Node) *values {
	alternatives := []*document.Node{node}
	if node.Kind() == document.List {
		alternatives = node.Items()
	}
	v := &values{}
	for _, item := range alternatives {
		if item.Kind() != document.Mapping {
			v.patterns = append(v.patterns, text.CompilePattern(item.Word()))
			continue
		}
		own := item.Fields(valueKeys)
		access := own["path"].Choice("", "read", "write")
		v.read, v.write = v.read || access == "read", v.write || access == "write"
		v.number = own["type"].Choice("", "number") != "" || v.number
	}
	if v.isEmpty() {
		node.Want("a pattern, {path: read}, {path: write} or {type: number}")
	}
	return v
}

func (v *values) isEmpty() bool { return len(v.patterns) == 0 && !v.number && !v.read && !v.write }

// String shows the alternatives as a usage line would.
func (v *values) String() string {
	var shown []string
	for _, p := range v.patterns {
		shown = append(shown, text.Visible(p.String()))
	}
	for _, kind := range []struct {
		is   bool
		name string
	}{{v.number, "NUMBER"}, {v.read, "READABLE_PATH"}, {v.write, "WRITABLE_PATH"}} {
		if kind.is {
			shown = append(shown, kind.name)
		}
	}
	return strings.Join(shown, "|")
}

// namesDash reports whether the rule's author meant the value to start with a dash.
func (v *values) namesDash(value string) bool {
	return slices.ContainsFunc(v.patterns, func(p text.Pattern) bool { return strings.HasPrefix(p.String(), "-") && p.Match(value) })
}

func isDigits(s string) bool { return s != "" && strings.Trim(s, "0123456789") == "" }

func isOption(word string) bool { return len(word) > 1 && word[0] == '-' }
