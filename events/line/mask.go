package line

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

const (
	// masked stands in for a value.
	masked = "***"
	// maxScriptDepth bounds how many `sh -c` strings within each other are read.
	maxScriptDepth = 3
)

// Mask returns src with every value that it assigns to a variable hidden. It
// reads full bash syntax, and where src does not parse it hides what follows
// each NAME=. Both ends of a request hash the result, so it depends on src alone.
func Mask(src string) string {
	return hide(src, span{0, len(src)}, values(src, maxScriptDepth))
}

// hide returns one part of src with the given values, which are in order, masked.
func hide(src string, part span, hidden []span) string {
	first, _ := slices.BinarySearchFunc(hidden, part.start+1, func(s span, at int) int { return cmp.Compare(s.end, at) })
	if first == len(hidden) || hidden[first].start >= part.end {
		return part.in(src)
	}
	var out strings.Builder
	at := part.start
	for _, value := range hidden[first:] {
		if value.start >= part.end {
			break
		}
		out.WriteString(src[at:max(at, value.start)])
		out.WriteString(masked)
		at = min(value.end, part.end)
	}
	out.WriteString(src[at:part.end])
	return out.String()
}

// values locates the assigned values in src, in order.
func values(src string, depth int) []span {
	if !strings.Contains(src, "=") {
		return nil
	}
	file, err := ParseBash(src)
	if err != nil {
		return roughValues(src)
	}
	return treeValues(src, file, depth)
}

func treeValues(src string, file *syntax.File, depth int) []span {
	if !strings.Contains(src, "=") {
		return nil
	}
	m := masker{src: src, depth: depth}
	if !walk(file, m.visit) {
		return roughValues(src)
	}
	slices.SortFunc(m.found, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	var merged []span
	for _, value := range m.found {
		if last := len(merged) - 1; last >= 0 && value.start < merged[last].end {
			merged[last].end = max(merged[last].end, value.end)
		} else {
			merged = append(merged, value)
		}
	}
	return merged
}

type masker struct {
	src   string
	depth int
	found []span
}

func (m *masker) visit(node syntax.Node) bool {
	switch node := node.(type) {
	case *syntax.Assign:
		m.assignment(spanOf(m.src, node))
	case *syntax.CallExpr:
		m.arguments(node.Args)
	case *syntax.ParamExp:
		if exp := node.Exp; exp != nil && exp.Word != nil && (exp.Op == syntax.AssignUnset || exp.Op == syntax.AssignUnsetOrNull) {
			m.found = append(m.found, spanOf(m.src, exp.Word))
		}
	}
	return true
}

// assignment hides what follows a word's first "=", and reports whether it has one.
func (m *masker) assignment(word span) bool {
	name, value, ok := strings.Cut(word.in(m.src), "=")
	for _, quote := range []string{`"`, `'`} {
		if strings.Count(name, quote)%2 == 1 { // "NAME=value" keeps its closing quote
			value = strings.TrimSuffix(value, quote)
		}
	}
	if value != "" {
		start := word.start + len(name) + 1
		m.found = append(m.found, span{start, start + len(value)})
	}
	return ok
}

// arguments finds the assignments that the parser takes for plain words.
// Their command may stand anywhere, behind a wrapper such as nice or timeout.
func (m *masker) arguments(words []*syntax.Word) {
	var setter, shell, previous string
	for _, word := range words {
		text := roughText(m.src, word)
		isOption := strings.HasPrefix(text, "-")
		switch {
		case setter == "eval" && m.script(word):
		case shell != "" && isCommandOption(previous) && m.script(word):
		case setter != "" && (isOption || takesValue(previous)):
		case setter != "" && m.assignment(spanOf(m.src, word)):
		case setter == "" || setter == "env" || setter == "sudo":
			setter = ""
			switch name := path.Base(text); name {
			case "env", "sudo", "eval", "export", "declare", "typeset", "local", "readonly":
				setter = name
			case "sh", "bash", "dash", "zsh", "ksh", "su":
				shell = name
			}
		}
		previous = text
		if setter != "" && setter != "env" && setter != "sudo" {
			previous = "" // a builtin's options take no value
		}
	}
}

// isCommandOption recognises a shell's -c, alone or as in -lc.
func isCommandOption(word string) bool {
	return strings.HasPrefix(word, "-") && !strings.HasPrefix(word, "--") && strings.HasSuffix(word, "c")
}

// takesValue recognises the options of env and sudo whose value is the next word.
func takesValue(option string) bool {
	switch option {
	case "-u", "-g", "-C", "-D", "-p", "--unset", "--chdir", "--user", "--group":
		return true
	}
	return false
}

// script hides the values in a quoted word that a shell will run, and reports whether the word is one.
func (m *masker) script(word *syntax.Word) bool {
	at := spanOf(m.src, word)
	text := at.in(m.src)
	if len(text) < 2 || text[0] != '\'' && text[0] != '"' {
		return false
	}
	inner := span{at.start + 1, at.end}
	if text[len(text)-1] == text[0] {
		inner.end--
	}
	var found []span
	if _, single := word.Parts[0].(*syntax.SglQuoted); m.depth > 0 && len(word.Parts) == 1 && (single || !strings.ContainsAny(text, "\\(`")) {
		found = values(inner.in(m.src), m.depth-1)
	} else if first := firstValue(inner.in(m.src)); first >= 0 {
		// What is written is not what that shell will read, so where a value ends is unknown.
		found = []span{{first, inner.end - inner.start}}
	}
	for _, value := range found {
		m.found = append(m.found, span{inner.start + value.start, inner.start + value.end})
	}
	return true
}
