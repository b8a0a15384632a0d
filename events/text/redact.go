package text

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
)

const (
	mask = "[REDACTED]"

	// maxMatches is how often one expression is sought in a line before the rest
	// of the line is masked. Each search may read to the line's end, so without
	// a bound the time could be quadratic.
	maxMatches = 1024
)

// Redactor masks secrets in text, a line at a time. A nil one masks nothing.
// It is safe for concurrent use.
type Redactor struct{ finders []finder }

// finder locates one kind of secret, by its expression or else by its pattern.
type finder struct {
	needle     string // every match holds it, so most text is ruled out at once
	expression *regexp.Regexp
	pattern    Pattern
}

type span struct{ start, end int }

// NewRedactor compiles patterns, and returns nil if there are none. One with any
// of \ [ ( { + ? | ^ $ or the pair .* is an RE2 expression. Any other is a
// Pattern, found anywhere in a line; a star at either end reaches the line's.
func NewRedactor(patterns []string) (*Redactor, error) {
	if len(patterns) == 0 {
		return nil, nil
	}
	r := new(Redactor)
	for _, pattern := range patterns {
		if err := r.add(pattern); err != nil {
			return nil, fmt.Errorf("redact pattern %s %w", Quote(Clip(pattern, 80)), err)
		}
	}
	return r, nil
}

var (
	errMatchesNothing    = errors.New("can match the empty string: make it require some of the secret, such as its prefix")
	errMatchesEverything = errors.New("would mask all output: make it require some of the secret, such as its prefix")
	errCannotMatch       = errors.New("holds a newline or a control character, but is sought in single lines of sanitised text: write a pattern for each line")
)

func (r *Redactor) add(source string) error {
	switch {
	case source == "":
		return errMatchesNothing
	case strings.Trim(source, "*") == "":
		return errMatchesEverything
	case strings.Contains(source, "\n") || !IsSanitised(source):
		return errCannotMatch
	case !strings.ContainsAny(source, `\[({+?|^$`) && !strings.Contains(source, ".*"):
		longest := slices.MaxFunc(strings.Split(source, "*"), func(a, b string) int { return len(a) - len(b) })
		r.finders = append(r.finders, finder{needle: longest, pattern: CompilePattern(source)})
		return nil
	}
	expression, err := compileExpression(source)
	if err != nil {
		return err
	}
	prefix, _ := expression.LiteralPrefix()
	// A pasted password with a + or a $ in it reads as an expression that does
	// not match the password, so the text itself is sought too.
	r.finders = append(r.finders,
		finder{needle: prefix, expression: expression},
		finder{needle: source, pattern: Pattern{source: source}})
	return nil
}

func compileExpression(source string) (*regexp.Regexp, error) {
	tree, err := syntax.Parse(source, syntax.Perl)
	if err != nil {
		return nil, fmt.Errorf(`is not a valid RE2 expression (%s): put \ before punctuation that stands for itself`, Clip(err.Error(), 160))
	}
	if matchesEmpty(tree) {
		return nil, errMatchesNothing
	}
	expression, err := regexp.Compile(source)
	if err != nil {
		return nil, err
	}
	// What takes in the whole of each of these tells no text from any other.
	for _, line := range []string{"ok", "Total:42", "-/._", "é語"} {
		if expression.ReplaceAllString(line, "") != "" {
			return expression, nil
		}
	}
	return nil, errMatchesEverything
}

// matchesEmpty reports whether some match, in some context, has no characters.
func matchesEmpty(e *syntax.Regexp) bool {
	switch e.Op {
	case syntax.OpLiteral, syntax.OpCharClass, syntax.OpAnyChar, syntax.OpAnyCharNotNL, syntax.OpNoMatch:
		return false
	case syntax.OpCapture, syntax.OpPlus, syntax.OpAlternate:
		return slices.ContainsFunc(e.Sub, matchesEmpty)
	case syntax.OpRepeat:
		return e.Min == 0 || matchesEmpty(e.Sub[0])
	case syntax.OpConcat:
		return !slices.ContainsFunc(e.Sub, func(sub *syntax.Regexp) bool { return !matchesEmpty(sub) })
	default: // *, ? and the anchors
		return true
	}
}

// Redact replaces each match with "[REDACTED]". Every pattern sees the line as
// it was, so that one mask cannot keep another pattern from matching.
func (r *Redactor) Redact(s string) string {
	if r == nil {
		return s
	}
	var spans []span
	for i := range r.finders {
		spans = r.finders[i].inText(spans, s)
	}
	if len(spans) == 0 {
		return s
	}
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	var out strings.Builder
	done := 0
	for i, secret := range spans {
		if i == 0 || secret.start > done {
			out.WriteString(s[done:secret.start])
			out.WriteString(mask)
		}
		done = max(done, secret.end)
	}
	out.WriteString(s[done:])
	return out.String()
}

// RedactDiff is Redact for a unified diff. Patterns see each line without its
// sign, so one that is anchored matches as it does in the file.
func (r *Redactor) RedactDiff(diff string) string {
	if r == nil {
		return diff
	}
	var out strings.Builder
	for line := range strings.Lines(diff) {
		if strings.ContainsAny(line[:1], " +-") {
			out.WriteString(line[:1])
			line = line[1:]
		}
		out.WriteString(r.Redact(line))
	}
	return out.String()
}

// inText appends the matches in each line of s that holds the needle.
func (f *finder) inText(spans []span, s string) []span {
	for next := 0; next < len(s); {
		hit := strings.Index(s[next:], f.needle)
		if hit < 0 {
			break
		}
		start := next + strings.LastIndexByte(s[next:next+hit], '\n') + 1
		line, _, _ := strings.Cut(s[start:], "\n")
		f.inLine(line, func(found span) {
			found = span{start + found.start, start + found.end}
			if n := len(spans) - 1; n >= 0 && spans[n].start <= found.start && found.start <= spans[n].end {
				spans[n].end = max(spans[n].end, found.end)
			} else {
				spans = append(spans, found)
			}
		})
		next = start + len(line) + 1
	}
	return spans
}

func (f *finder) inLine(line string, found func(span)) {
	switch {
	case f.expression != nil:
		for i, match := range f.expression.FindAllStringIndex(line, maxMatches) {
			if i == maxMatches-1 {
				match[1] = len(line)
			}
			found(span{match[0], match[1]})
		}
	case f.pattern.starry:
		if match, ok := f.pattern.widest(line); ok {
			found(match)
		}
	default:
		for at := 0; ; at++ { // by single bytes, as occurrences may overlap
			skip := strings.Index(line[at:], f.needle)
			if skip < 0 {
				return
			}
			at += skip
			found(span{at, at + len(f.needle)})
		}
	}
}
