package line

import (
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/pattern"
	"mvdan.cc/sh/v3/syntax"
)

// quoting is a context for text, given as the characters that a backslash escapes in it.
type quoting string

const (
	bare         quoting = "" // any character
	doubleQuotes quoting = "$`\\\n\""
	hereDocument quoting = "$`\\\n"
)

// unquoted turns syntax into parts, and asks expansion for all that is not text.
func unquoted(nodes []syntax.WordPart, in quoting, expansion func(node syntax.WordPart, quoted bool) Part) []Part {
	var parts []Part
	for i := 0; i < len(nodes); i++ {
		switch node := nodes[i].(type) {
		case *syntax.Lit:
			// The parser cuts text at places such as "[", which mean nothing here.
			run := i
			for i+1 < len(nodes) && isLit(nodes[i+1]) {
				i++
			}
			parts = appendUnescaped(parts, (&syntax.Word{Parts: nodes[run : i+1]}).Lit(), in)
		case *syntax.SglQuoted:
			text := node.Value
			if node.Dollar {
				// Format fails only over arguments. Its configuration is scratch space, so none is shared.
				text, _, _ = expand.Format(&expand.Config{}, text, nil)
				text, _, _ = strings.Cut(text, "\x00")
			}
			parts = append(parts, Part{Text: text, Quoted: true})
		case *syntax.DblQuoted:
			if len(node.Parts) == 0 {
				parts = append(parts, Part{Quoted: true})
			}
			parts = append(parts, unquoted(node.Parts, doubleQuotes, expansion)...)
		default:
			parts = append(parts, expansion(node, in != bare))
		}
	}
	return parts
}

func isLit(node syntax.WordPart) bool {
	_, ok := node.(*syntax.Lit)
	return ok
}

func appendUnescaped(parts []Part, text string, in quoting) []Part {
	from := 0
	for i := 0; i+1 < len(text); i++ {
		if text[i] != '\\' || in != bare && strings.IndexByte(string(in), text[i+1]) < 0 {
			continue
		}
		if i > from {
			parts = append(parts, Part{Text: text[from:i], Quoted: in != bare})
		}
		if text[i+1] != '\n' { // the parser leaves a line's continuation in if it follows a backslash
			parts = append(parts, Part{Text: text[i+1 : i+2], Quoted: true})
		}
		i++
		from = i + 1
	}
	if from < len(text) || in != bare {
		parts = append(parts, Part{Text: text[from:], Quoted: in != bare})
	}
	return parts
}

func joined(parts []Part) string {
	if len(parts) == 1 {
		return parts[0].Text
	}
	var text strings.Builder
	for _, part := range parts {
		text.WriteString(part.Text)
	}
	return text.String()
}

// skeleton is a word's unquoted text, with a NUL for everything else.
func skeleton(parts []Part) string {
	if len(parts) == 1 && parts[0].isBare() {
		return parts[0].Text
	}
	var text strings.Builder
	for _, part := range parts {
		if part.isBare() {
			text.WriteString(part.Text)
		} else {
			text.WriteByte(0)
		}
	}
	return text.String()
}

func (p Part) isBare() bool { return p.Kind == Plain && !p.Quoted }

// isAssignment reports whether text starts with NAME= or NAME+=.
func isAssignment(text string) bool {
	name, _, ok := strings.Cut(text, "=")
	return ok && syntax.ValidName(strings.TrimSuffix(name, "+"))
}

// parts reads a word, and refuses the expansions that the grammar lacks.
func (r *reader) parts(word *syntax.Word, in quoting) []Part {
	if word == nil {
		return nil
	}
	if strings.Contains(spanOf(r.src, word).in(r.src), "$\\\n") { // the parser takes it for a plain $
		r.refuse(word, "a line continued just after a $", "break it elsewhere")
	}
	for _, node := range word.Parts {
		if quoted, ok := node.(*syntax.SglQuoted); ok && quoted.Dollar && strings.Contains(strings.ReplaceAll(quoted.Value, `\\`, ""), `\c`) {
			r.refuse(node, `a \c escape`, `write the character in hex, as in $'\x01'`)
		}
	}
	return unquoted(word.Parts, in, r.expansion)
}

// argument reads a word that is subject to every expansion.
func (r *reader) argument(word *syntax.Word) Word {
	parts := r.parts(word, bare)
	outline := skeleton(parts)
	r.refuseBraces(word, outline)
	if isAssignment(outline) { // bash expands `make PREFIX=~/opt` as it would an assignment
		name, rest, _ := strings.Cut(parts[0].Text, "=")
		parts[0].Text = rest
		parts = append([]Part{{Text: name + "="}}, r.tildes(word, parts, true)...)
	} else {
		parts = r.tildes(word, parts, false)
	}
	return newWord(r.shown(spanOf(r.src, word)), parts, pattern.HasMeta(outline, 0))
}

func newWord(text string, parts []Part, glob bool) Word {
	word := Word{Text: text, Parts: parts, Glob: glob, Literal: !glob}
	for _, part := range parts {
		word.Literal = word.Literal && part.Kind == Plain
	}
	if word.Literal {
		word.Value = joined(parts)
	}
	return word
}

// tildes marks a tilde that starts a word or, in an assigned value, follows a colon.
func (r *reader) tildes(word *syntax.Word, parts []Part, assigned bool) []Part {
	var marked []Part
	for i, part := range parts {
		if !part.isBare() || !strings.Contains(part.Text, "~") {
			marked = append(marked, part)
			continue
		}
		text, from := part.Text, 0
		for at := range len(text) {
			starts := i == 0 && at == 0 || assigned && at > 0 && text[at-1] == ':'
			if text[at] != '~' || !starts {
				continue
			}
			user := strings.IndexAny(text[at+1:], "/:")
			if user < 0 && i+1 < len(parts) {
				break // quoting or a variable in the name leaves the tilde as it is
			}
			if at+1 < len(text) && (user != 0 || !assigned && text[at+1] == ':') {
				r.refuse(word, "~name", "write the folder's full path, or quote the tilde")
			}
			marked = append(marked, Part{Text: text[from:at]}, Part{Kind: Home, Quoted: true})
			from = at + 1
		}
		marked = append(marked, Part{Text: text[from:]})
	}
	return marked
}

// refuseBraces refuses {a,b} and {1..3}, and lets {} and HEAD@{1} be.
func (r *reader) refuseBraces(word *syntax.Word, outline string) {
	var isList []bool // for each open brace
	for i := range len(outline) {
		top := len(isList) - 1
		switch c := outline[i]; {
		case c == '{':
			isList = append(isList, false)
		case top < 0:
		case c == ',' || c == '.' && outline[i-1] == '.':
			isList[top] = true
		case c == '}' && isList[top]:
			r.refuse(word, "brace expansion", "write the words out, or quote the braces")
			return
		case c == '}' && top > 0: // bash keeps the outermost open, as in {a},b}
			isList = isList[:top]
		}
	}
}
