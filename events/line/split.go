package line

import (
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// Split returns the words of every simple command anywhere in a line of full
// bash syntax, without quotes or leading assignments, and with expansions left
// as written. Where the line does not parse, it guesses.
func Split(src string) [][]string {
	file, err := ParseBash(src)
	if err != nil {
		return roughCommands(src)
	}
	var commands [][]string
	whole := walk(file, func(node syntax.Node) bool {
		var words []string
		switch node := node.(type) {
		case *syntax.CallExpr:
			for _, word := range node.Args {
				words = append(words, roughText(src, word))
			}
		case *syntax.DeclClause:
			words = append(words, node.Variant.Value)
			for _, arg := range node.Args {
				words = append(words, spanOf(src, arg).in(src))
			}
		}
		if len(words) > 0 {
			commands = append(commands, words)
		}
		return true
	})
	if !whole {
		return roughCommands(src)
	}
	return commands
}

// roughText removes a word's quotes and leaves its expansions as written.
func roughText(src string, word *syntax.Word) string {
	if lit, ok := word.Parts[0].(*syntax.Lit); ok && len(word.Parts) == 1 && !strings.Contains(lit.Value, `\`) {
		return lit.Value
	}
	return joined(unquoted(word.Parts, bare, func(node syntax.WordPart, _ bool) Part {
		return Part{Text: spanOf(src, node).in(src), Quoted: true}
	}))
}
