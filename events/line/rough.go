package line

import "strings"

// This file reads text that the parser has rejected. A real shell may still
// run some of it, and a refusal's transcript shows it all.

// roughValues locates whatever follows a NAME=, in order.
func roughValues(src string) []span {
	var found []span
	for at := 0; ; {
		first := firstValue(src[at:])
		if first < 0 {
			return found
		}
		start := at + first
		at = start + roughWordLength(src[start:])
		if before := strings.TrimRight(src[:start-1], nameBytes+"+"); strings.HasSuffix(before, `"`) || strings.HasSuffix(before, `'`) {
			// In "NAME=a b" the value runs on to the closing quote.
			opening := len(before) - 1
			at = max(at, opening+roughWordLength(src[opening:]))
		}
		if at > start {
			found = append(found, span{start, at})
		}
	}
}

const nameBytes = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

// firstValue returns the offset after the first NAME=, NAME+= or NAME[i]= that
// has something after it and is no --option=, or else -1.
func firstValue(src string) int {
	for at := 0; ; {
		before, after, _ := strings.Cut(src[at:], "=")
		if after == "" {
			return -1
		}
		at += len(before) + 1
		before = strings.TrimSuffix(before, "+")
		rest := strings.TrimRight(before, nameBytes)
		if strings.HasSuffix(before, "]") || len(rest) < len(before) && !strings.HasSuffix(rest, "-") {
			return at
		}
	}
}

// roughWordLength measures the word that starts src. Whatever it leaves open runs to the end.
func roughWordLength(src string) int {
	var closers []byte
	for i := 0; i < len(src); i++ {
		var closer byte
		if len(closers) > 0 {
			closer = closers[len(closers)-1]
		}
		switch c := src[i]; {
		case closer != 0 && c == closer:
			closers = closers[:len(closers)-1]
		case closer == '\'':
		case c == '\\':
			i++
		case c == '(' && (closer != '"' || src[i-1] == '$'):
			closers = append(closers, ')')
		case c == '{' && i > 0 && src[i-1] == '$':
			closers = append(closers, '}')
		case c == '"' || c == '`' || c == '\'' && closer != '"':
			closers = append(closers, c)
		case closer == 0 && strings.IndexByte(" \t\n;&|<>)", c) >= 0:
			return i
		}
	}
	return len(src)
}

// roughCommands cuts src at every operator and space, whatever the quoting.
func roughCommands(src string) [][]string {
	unquote := strings.NewReplacer("\\\n", "", `\`, "", `'`, "", `"`, "")
	var commands [][]string
	for text := range strings.FieldsFuncSeq(unquote.Replace(src), func(r rune) bool { return strings.ContainsRune(";&|()`\n", r) }) {
		words := strings.Fields(text)
		for len(words) > 0 && precedesCommand(words[0]) {
			words = words[1:]
		}
		if len(words) > 0 {
			commands = append(commands, words)
		}
	}
	return commands
}

func precedesCommand(word string) bool {
	switch word {
	case "!", "{", "if", "then", "elif", "else", "while", "until", "do", "time":
		return true
	}
	return isAssignment(word)
}
