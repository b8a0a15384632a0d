package policy

import (
	"path"
	"slices"
	"strings"

	"qalsh/events/line"
	"qalsh/events/text"
	"qalsh/stages/policy/programs"
)

const (
	// maxWrappers bounds how many wrappers deep a command is followed, which keeps judging linear.
	maxWrappers = 16
	// maxShownBytes bounds a caller's word or command within a refusal.
	maxShownBytes = 160
)

// command is one program and its arguments, as far as they are known.
type command struct {
	// words holds, for a word that is not known, its text as written.
	words []string
	// unknown marks the words that are still to be expanded, and is nil if there are none.
	unknown []bool
	// head is the known words at the start, joined, and tail those after the last unknown one.
	head, tail string
	// dir is where it runs, or "" if that is not known yet.
	dir   string
	input bool
	// written is the command in its line, or nil for an argv.
	written *line.Command
}

func newCommand(words []string, unknown []bool, dir string) *command {
	c := &command{words: words, dir: dir}
	first := slices.Index(unknown, true)
	if first < 0 {
		c.head = joinWords(words, wordEnd)
		return c
	}
	last := len(words)
	for !unknown[last-1] {
		last--
	}
	c.unknown, c.head, c.tail = unknown, joinWords(words[:first], wordEnd), joinWords(words[last:], wordEnd)
	return c
}

func (c *command) isUnknown(i int) bool { return c.unknown != nil && c.unknown[i] }

// show gives the command for a refusal. A line's is shown as written and
// masked, because its real words can hold the value of a variable.
func (c *command) show() string {
	if c.written != nil {
		return showWritten(c.written.Text)
	}
	shown := make([]string, min(len(c.words), maxShownBytes))
	for i := range shown {
		shown[i] = text.Clip(c.words[i], maxShownBytes)
	}
	return "`" + text.Clip(text.QuoteArgv(shown), maxShownBytes) + "`"
}

// showWord gives one word for a refusal, in the same way.
func (c *command) showWord(i int) string {
	if c.written == nil {
		return "`" + text.Quote(text.Clip(c.words[i], maxShownBytes)) + "`"
	}
	written := c.written.Words
	expands := func(w line.Word) bool { return !w.Literal }
	first := slices.IndexFunc(written, expands)
	if c.unknown != nil || first < 0 || i < first {
		return showWritten(written[min(i, len(written)-1)].Text)
	}
	// Expansion can change the number of words, so those after it are counted from the end.
	if fromEnd := len(written) - (len(c.words) - i); fromEnd > first && !slices.ContainsFunc(written[fromEnd:], expands) {
		return showWritten(written[fromEnd].Text)
	}
	if slices.ContainsFunc(written[first+1:], expands) {
		return "one of its words, once expanded,"
	}
	return showWritten(written[first].Text) + ", once expanded,"
}

func showWritten(written string) string {
	return "`" + text.Visible(text.Clip(written, maxShownBytes)) + "`"
}

// reach is everything that a command visibly runs.
type reach struct {
	// commands holds the command itself, those behind its wrappers, and each
	// of them again with its paths made plain.
	commands [][]string
	// lines holds the shell lines among its arguments.
	lines   []string
	tooDeep bool
}

func reachOf(words []string) reach {
	var r reach
	r.add(words, 0)
	return r
}

func (r *reach) add(words []string, depth int) {
	if len(words) == 0 {
		return
	}
	if depth > maxWrappers {
		r.tooDeep = true
		return
	}
	r.commands = append(r.commands, words)
	if strings.Contains(words[0], "/") {
		r.commands = append(r.commands, withProgram(path.Base(words[0]), words))
	}
	if plain := plainPaths(words); plain != nil {
		r.commands = append(r.commands, plain, withProgram(path.Base(words[0]), plain))
	}
	inner := programs.Unwrap(words)
	for _, src := range inner.Lines {
		r.lines = append(r.lines, src)
		inner.Commands = append(inner.Commands, line.Split(src)...)
	}
	for _, words := range inner.Commands {
		r.add(words, depth+1)
	}
}

func withProgram(program string, words []string) []string {
	return slices.Concat([]string{program}, words[1:])
}

// plainPaths returns the words with each absolute path in its shortest form, or nil if they are already.
func plainPaths(words []string) (plain []string) {
	for i, word := range words {
		if !path.IsAbs(word) {
			continue
		}
		if clean := path.Clean(word); clean != word {
			if plain == nil {
				plain = slices.Clone(words)
			}
			plain[i] = clean
		}
	}
	return plain
}
