package files

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"qalsh/events"
)

// splice is an edit as bytes: text[from:to] gives way to added.
type splice struct {
	from, to int
	added    string
}

// plan works out what an edit does to a file's text.
func plan(text string, op events.FileOp) (s splice, err error) {
	switch {
	case op.OldText != "":
		s, err = replaceText(text, op.OldText, op.NewText)
	case op.InsertAfter != nil:
		s, err = replaceLines(text, *op.InsertAfter, *op.InsertAfter, op.NewText)
	default:
		s, err = replaceLines(text, op.StartLine-1, op.EndLine, op.NewText)
	}
	if err == nil && strings.Contains(s.added, "\uFFFD") && !utf8.ValidString(text[s.from:s.to]) {
		err = errors.New("new_text holds U+FFFD, which is only how a read shows bytes that are not UTF-8, and would destroy them: edit the text around them")
	}
	return s, err
}

// replaceText finds the one place that holds old. A read shows CRLF as a
// newline, so a newline matches either; a CR in old asks for exact bytes.
func replaceText(text, old, added string) (splice, error) {
	if strings.Contains(old, "\r") {
		from, err := findOnce(text, old)
		return splice{from, from + len(old), added}, err
	}
	shown, err := findOnce(strings.ReplaceAll(text, "\r\n", "\n"), old)
	if err != nil {
		return splice{}, err
	}
	from := skipShown(text, 0, shown)
	to := skipShown(text, from, len(old))
	return splice{from, to, withLineEnds(added, text[from:to], lineEndAt(text, to))}, nil
}

// skipShown returns the offset n bytes after from, counting each CRLF as one.
func skipShown(text string, from, n int) int {
	for {
		next := strings.Index(text[from:min(from+n+1, len(text))], "\r\n")
		if next < 0 {
			return from + n
		}
		from, n = from+next+2, n-next-1
	}
}

// replaceLines replaces the lines that follow line after, up to and including line last.
func replaceLines(text string, after, last int64, added string) (splice, error) {
	if total := countLines(text); last > total {
		return splice{}, fmt.Errorf("there is no line %d: the file has %d", last, total)
	}
	from := skipLines(text, 0, after)
	to := skipLines(text, from, last-after)
	if added == "" {
		return splice{from, to, ""}, nil
	}
	if !strings.HasSuffix(added, "\n") {
		added += "\n"
	}
	usual := lineEndAt(text, max(to-1, 0))
	added = withLineEnds(added, text[from:to], usual)
	if to == len(text) && text != "" && !strings.HasSuffix(text, "\n") {
		// The file goes on lacking a final newline, unless that would lose a blank line.
		if body, _ := cutLineEnd(added); body != "" && !strings.HasSuffix(body, "\n") {
			added = body
		}
		if from == to {
			added = usual + added
		}
	}
	return splice{from, to, added}, nil
}

func countLines(text string) int64 {
	lines := int64(strings.Count(text, "\n"))
	if text != "" && !strings.HasSuffix(text, "\n") {
		lines++
	}
	return lines
}

// lineNumber is the number of the line that holds text[offset].
func lineNumber(text string, offset int) int { return strings.Count(text[:offset], "\n") + 1 }

// skipLines returns the offset n line ends after from, or the end of text.
func skipLines(text string, from int, n int64) int {
	for ; n > 0; n-- {
		next := strings.IndexByte(text[from:], '\n')
		if next < 0 {
			return len(text)
		}
		from += next + 1
	}
	return from
}

func cutLineEnd(line string) (body, end string) {
	body, ended := strings.CutSuffix(line, "\n")
	if ended {
		body = strings.TrimSuffix(body, "\r")
	}
	return body, line[len(body):]
}

// lineEndAt is the end of the line that holds text[offset], or of the one before if it has none.
func lineEndAt(text string, offset int) string {
	through := text[:skipLines(text, offset, 1)]
	if strings.HasSuffix(through[:strings.LastIndexByte(through, '\n')+1], "\r\n") {
		return "\r\n"
	}
	return "\n"
}

// withLineEnds gives each bare newline in added the file's own line end: that
// of a removed line with the same text, else of the removed line in the same
// position, else usual. So a file with mixed ends keeps each one.
func withLineEnds(added, removed, usual string) string {
	if usual == "\n" && !strings.Contains(removed, "\r\n") {
		return added
	}
	wasCRLF := map[string][]bool{}
	for line := range strings.Lines(added) {
		body, _ := cutLineEnd(line)
		wasCRLF[body] = nil
	}
	for line := range strings.Lines(removed) {
		body, end := cutLineEnd(line)
		if earlier, kept := wasCRLF[body]; kept && end != "" {
			wasCRLF[body] = append(earlier, end == "\r\n")
		}
	}
	var out strings.Builder
	for line := range strings.Lines(added) {
		body, end := cutLineEnd(line)
		next := skipLines(removed, 0, 1)
		_, inPosition := cutLineEnd(removed[:next])
		removed = removed[next:]
		switch same := wasCRLF[body]; {
		case end != "\n":
		case len(same) > 0:
			if wasCRLF[body] = same[1:]; same[0] {
				end = "\r\n"
			}
		case inPosition != "":
			end = inPosition
		default:
			end = usual
		}
		out.WriteString(body + end)
	}
	return out.String()
}
