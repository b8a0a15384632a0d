package policy

import (
	"slices"
	"strings"

	"qalsh/events/line"
	"qalsh/events/text"
)

// wordEnd follows each word when a command is matched against an allow rule.
// No word can hold it, so a quoted space cannot pass for the gap between two words.
const wordEnd = "\x00"

func joinWords(words []string, end string) string {
	size := len(words) * len(end)
	for _, word := range words {
		size += len(word)
	}
	var joined strings.Builder
	joined.Grow(size)
	for _, word := range words {
		joined.WriteString(word)
		joined.WriteString(end)
	}
	return joined.String()
}

// joinPattern is joinWords for a pattern. A last word of * also stands for no
// words at all, so `ls *` matches a bare ls.
func joinPattern(words []string, end string) string {
	if last := len(words) - 1; words[last] == "*" {
		return joinWords(words[:last], end) + "*"
	}
	return joinWords(words, end)
}

// pattern is a loose rule for one command.
type pattern struct {
	text.Pattern
	// head and tail are the text before the first star and after the last.
	head, tail string
	program    string
}

func compileLoose(words []string) *pattern {
	source := joinPattern(words, wordEnd)
	head, _, _ := strings.Cut(source, "*")
	tail := source[strings.LastIndexByte(source, '*')+1:]
	return &pattern{Pattern: text.CompilePattern(source), head: head, tail: tail, program: words[0]}
}

// admits reports whether the command matches or, if it has words that are not known yet, could match.
func (p *pattern) admits(c *command) bool {
	if c.unknown == nil {
		return p.Match(c.head) && p.admitsProgram(c.words[0])
	}
	// With a gap on both sides, only the two ends can disagree.
	starry := len(p.head) < len(p.String())
	return (strings.HasPrefix(p.head, c.head) || starry && strings.HasPrefix(c.head, p.head)) &&
		(strings.HasSuffix(p.tail, c.tail) || starry && strings.HasSuffix(c.tail, p.tail)) &&
		p.admitsProgram(c.words[0])
}

// admitsProgram keeps a star from leading out of the place that the pattern
// names: ls* is a name on the path, and /opt/bin/* is beneath /opt/bin.
func (p *pattern) admitsProgram(program string) bool {
	start, _, starry := strings.Cut(p.program, "*")
	switch {
	case !starry || start == "":
		return true
	case !strings.Contains(start, "/"):
		return !strings.Contains(program, "/")
	}
	return !slices.Contains(strings.Split(program[min(strings.LastIndexByte(start, '/'), len(program)):], "/"), "..")
}

// piece is one command of a pattern.
type piece struct {
	words []string
	then  line.Op
}

// splitPattern reads a pattern as a shell would read a line, as far as quotes
// and the operators between commands go. All else is literal, a quote that is
// never closed included.
func splitPattern(source string) []piece {
	var pieces []piece
	var words []string
	var word strings.Builder
	inWord := false
	endWord := func() {
		if inWord {
			words = append(words, word.String())
		}
		word.Reset()
		inWord = false
	}
	for rest := source; rest != ""; {
		op, size := operator(rest)
		switch {
		case rest[0] == ' ' || rest[0] == '\t' || rest[0] == '\n' && !inWord && words == nil:
			endWord()
			size = 1
		case size > 0:
			endWord()
			pieces, words = append(pieces, piece{words, op}), nil
		default:
			var literal string
			literal, size = unquote(rest)
			word.WriteString(literal)
			inWord = true
		}
		rest = rest[size:]
	}
	endWord()
	if last := len(pieces) - 1; words == nil && last >= 0 && pieces[last].then == line.Sequence {
		pieces[last].then = line.End
		return pieces
	}
	return append(pieces, piece{words, line.End})
}

func operator(s string) (op line.Op, size int) {
	for _, op := range []line.Op{line.And, line.Or, line.Pipe, line.Sequence} {
		if strings.HasPrefix(s, string(op)) {
			return op, len(op)
		}
	}
	if s[0] == '\n' {
		return line.Sequence, 1
	}
	return line.End, 0
}

// unquote reads one quoted run, escape or plain byte from the start of s.
func unquote(s string) (literal string, size int) {
	switch s[0] {
	case '\\':
		if len(s) > 1 {
			return s[1:2], 2
		}
	case '\'':
		if quoted, _, closed := strings.Cut(s[1:], "'"); closed {
			return quoted, len(quoted) + 2
		}
	case '"':
		var quoted strings.Builder
		for i := 1; i < len(s); i++ {
			if s[i] == '"' {
				return quoted.String(), i + 1
			}
			if s[i] == '\\' && i+1 < len(s) && strings.IndexByte("\"\\$`", s[i+1]) >= 0 {
				i++
			}
			quoted.WriteByte(s[i])
		}
	}
	return s[:1], 1
}
