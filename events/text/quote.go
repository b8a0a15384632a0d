package text

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Quote shows one word as bash would read it: bare if it is plain, in single
// quotes if all of it can be seen, and otherwise as $'…' with escapes.
func Quote(word string) string {
	switch {
	case word != "" && !strings.ContainsFunc(word, needsQuotes):
		return word
	case allVisible(word):
		return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	out := []byte("$'")
	for word != "" {
		char, hidden := firstChar(word)
		switch {
		case hidden:
			out = appendEscape(out, char)
		case char == `\` || char == "'":
			out = append(out, '\\', char[0])
		default:
			out = append(out, char...)
		}
		word = word[len(char):]
	}
	return string(append(out, '\''))
}

// QuoteArgv shows a command with each word quoted.
func QuoteArgv(argv []string) string {
	words := make([]string, len(argv))
	for i, word := range argv {
		words[i] = Quote(word)
		if i == 0 && words[i] == word && strings.Contains(word, "=") {
			words[i] = "'" + word + "'" // bare, the program would pass for an assignment
		}
	}
	return strings.Join(words, " ")
}

// Visible shows any text on one line, with the escapes that Quote uses.
// Backslashes are doubled only where they could be taken for part of an escape,
// so two texts never look alike and a shell line's own quoting reads as written.
func Visible(s string) string {
	if allVisible(s) && !strings.Contains(s, `\`) {
		return s
	}
	var out []byte
	for s != "" {
		rest := strings.TrimLeft(s, `\`)
		slashes := s[:len(s)-len(rest)]
		out = append(out, slashes...)
		if rest == "" {
			break
		}
		char, hidden := firstChar(rest)
		if hidden || strings.Contains("nrtxuU", char) {
			out = append(out, slashes...)
		}
		if hidden {
			out = appendEscape(out, char)
		} else {
			out = append(out, char...)
		}
		s = rest[len(char):]
	}
	return string(out)
}

// Clip shortens s to at most maxBytes, the "…" that marks the cut included.
func Clip(s string, maxBytes int) string {
	const ellipsis = "…"
	switch {
	case len(s) <= maxBytes:
		return s
	case maxBytes < len(ellipsis):
		return ""
	}
	return s[:runeStart(s, maxBytes-len(ellipsis))] + ellipsis
}

// runeStart moves i back to the start of the rune that it is in.
func runeStart[T string | []byte](s T, i int) int {
	for back := 1; back < utf8.UTFMax && i > 0 && i < len(s) && !utf8.RuneStart(s[i]); back++ {
		i--
	}
	return i
}

func needsQuotes(r rune) bool {
	alphanumeric := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
	return !alphanumeric && !strings.ContainsRune("_-./:,=+@%", r)
}

func allVisible(s string) bool { return utf8.ValidString(s) && !strings.ContainsFunc(s, deceives) }

// deceives reports whether a reader could miss r, or take it for a space or
// for the quote that ends a word.
func deceives(r rune) bool {
	if r < utf8.RuneSelf {
		return r < ' ' || r > '~'
	}
	const (
		blanks      = "\u2800\U0001d159"
		apostrophes = "\u00b4\u02b9\u02bb\u02bc\u02bd\u02c8\u0374\u055a\u1fbd\u1fbf\u2018\u2019\u201b\u2032\ua78b\ua78c\uff07"
	)
	return !unicode.IsPrint(r) || strings.ContainsRune(blanks+apostrophes, r) ||
		unicode.In(r, unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector)
}

// firstChar returns the first rune or stray byte of s, and whether it needs an escape.
func firstChar(s string) (char string, hidden bool) {
	r, size := utf8.DecodeRuneInString(s)
	return s[:size], r == utf8.RuneError && size == 1 || deceives(r)
}

func appendEscape(out []byte, char string) []byte {
	r, _ := utf8.DecodeRuneInString(char)
	switch {
	case r == '\n':
		return append(out, `\n`...)
	case r == '\r':
		return append(out, `\r`...)
	case r == '\t':
		return append(out, `\t`...)
	case len(char) == 1:
		return fmt.Appendf(out, `\x%02x`, char[0])
	case r <= 0xffff:
		return fmt.Appendf(out, `\u%04x`, r)
	}
	return fmt.Appendf(out, `\U%08x`, r)
}
