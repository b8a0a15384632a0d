package text

import "strings"

// Pattern is text in which `*` stands for any run of characters, and all else
// for itself. The zero Pattern matches only the empty string.
type Pattern struct {
	source string
	starry bool
	// The literal pieces: before the first star, between stars, after the last.
	head   string
	middle []string
	tail   string
}

// CompilePattern prepares a pattern. Every string is a valid one.
func CompilePattern(p string) Pattern {
	pieces := strings.Split(p, "*")
	if len(pieces) == 1 {
		return Pattern{source: p, head: p}
	}
	last := len(pieces) - 1
	return Pattern{source: p, starry: true, head: pieces[0], middle: pieces[1:last], tail: pieces[last]}
}

// String returns the pattern as it was written.
func (p Pattern) String() string { return p.source }

// Match reports whether the pattern covers the whole of s.
func (p Pattern) Match(s string) bool {
	if !p.starry {
		return s == p.source
	}
	rest, ok := strings.CutPrefix(s, p.head)
	if ok {
		rest, ok = strings.CutSuffix(rest, p.tail)
	}
	if ok {
		_, ok = p.afterMiddle(rest)
	}
	return ok
}

// afterMiddle returns what follows the middle pieces in s. The earliest place
// for each leaves the most room for the rest, so nothing is tried twice.
func (p Pattern) afterMiddle(s string) (rest string, ok bool) {
	for _, piece := range p.middle {
		if _, s, ok = strings.Cut(s, piece); !ok {
			return "", false
		}
	}
	return s, true
}

// widest finds the match of a pattern with stars that covers every other in s.
func (p Pattern) widest(s string) (span, bool) {
	start := strings.Index(s, p.head)
	if start < 0 {
		return span{}, false
	}
	rest, ok := p.afterMiddle(s[start+len(p.head):])
	end := strings.LastIndex(rest, p.tail)
	return span{start, len(s) - len(rest) + end + len(p.tail)}, ok && end >= 0
}
