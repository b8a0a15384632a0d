package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"qalsh/events"
	"qalsh/events/line"
	"qalsh/events/text"
)

// refusePatterns refuses a request that a pattern matches, whole or in any of its commands.
func refusePatterns(sources []string, message string) func(context.Context, *Sending) error {
	patterns := compilePatterns(sources)
	return func(_ context.Context, s *Sending) error {
		if pattern, ok := firstMatch(patterns, formsOfAction(&s.Action)); ok {
			return errors.New(cmp.Or(message, "it matches "+text.Quote(pattern.String())))
		}
		return nil
	}
}

func compilePatterns(sources []string) []text.Pattern {
	patterns := make([]text.Pattern, len(sources))
	for i, source := range sources {
		patterns[i] = text.CompilePattern(source)
	}
	return patterns
}

func firstMatch(patterns []text.Pattern, forms []string) (text.Pattern, bool) {
	for _, pattern := range patterns {
		if slices.ContainsFunc(forms, pattern.Match) {
			return pattern, true
		}
	}
	return text.Pattern{}, false
}

// formsOfAction lists the texts that patterns are matched against. A file operation's is "VERB PATH".
func formsOfAction(a *events.Action) []string {
	forms := formsOfCommand(a.Argv)
	if a.Line != "" {
		forms = append(forms, a.Line)
		for _, words := range line.Split(a.Line) {
			forms = append(forms, formsOfCommand(words)...)
		}
	}
	if a.File == nil {
		return forms
	}
	verbs := []events.FileVerb{a.File.Verb}
	switch a.File.Verb {
	case events.FileDownload:
		verbs = append(verbs, events.FileRead)
	case events.FileUpload:
		verbs = append(verbs, events.FileWrite)
	default:
	}
	for _, verb := range verbs {
		for _, name := range []string{a.File.Path, path.Clean(a.File.Path), path.Join(a.File.Path, a.File.Name)} {
			forms = append(forms, string(verb)+" "+name)
		}
	}
	return forms
}

// formsOfCommand has the program as written and without its folder. The forms
// with a trailing space let `reboot *` match a bare `reboot`.
func formsOfCommand(words []string) []string {
	if len(words) == 0 {
		return nil
	}
	written := strings.Join(words, " ")
	bare := path.Base(words[0]) + written[len(words[0]):]
	return []string{written, bare, written + " ", bare + " "}
}

// forceFlag adds a flag to an argv, or to each command of a line, that one of the patterns matches.
func forceFlag(flag string, sources []string) func(context.Context, *Sending) error {
	f := &forcedFlag{flag: flag, commands: compilePatterns(sources)}
	return func(_ context.Context, s *Sending) (err error) {
		if at, ok := f.place(s.Action.Argv); ok {
			s.Action.Argv = slices.Insert(s.Action.Argv, at, flag)
		}
		if s.Action.Line != "" {
			s.Action.Line, err = f.rewrite(s.Action.Line)
		}
		return err
	}
}

type forcedFlag struct {
	flag     string
	commands []text.Pattern
}

// place returns the index at which the flag belongs: after all other options, where it overrides them.
func (f *forcedFlag) place(words []string) (at int, needed bool) {
	if _, ok := firstMatch(f.commands, formsOfCommand(words)); !ok {
		return 0, false
	}
	if at = slices.Index(words[1:], "--") + 1; at == 0 {
		at = len(words)
	}
	name, _, _ := strings.Cut(strings.TrimLeft(f.flag, "-"), "=")
	for _, word := range slices.Backward(words[1:at]) {
		if word == f.flag || strings.HasPrefix(word, "-") && strings.Contains(word, name) { // the last word on the subject
			return at, word != f.flag
		}
	}
	return at, true
}

func (f *forcedFlag) rewrite(src string) (string, error) {
	offsets, parsed := f.gaps(src)
	if parsed && len(offsets) == 0 {
		return src, nil
	}
	var out strings.Builder
	copied := 0
	for _, offset := range offsets {
		out.WriteString(src[copied:offset] + " " + text.Quote(f.flag))
		copied = offset
	}
	out.WriteString(src[copied:])
	// Read again, since odd quoting such as a trailing backslash can swallow the flag.
	if left, parsed := f.gaps(out.String()); !parsed || len(left) > 0 {
		return "", fmt.Errorf("%s cannot be added to this line: check its syntax and quoting", f.flag)
	}
	return out.String(), nil
}

// gaps returns, in order, the offsets in a line at which the flag is missing.
func (f *forcedFlag) gaps(src string) (offsets []int, parsed bool) {
	file, err := line.ParseBash(src)
	if err != nil {
		return nil, false
	}
	syntax.Walk(file, func(node syntax.Node) bool {
		if call, ok := node.(*syntax.CallExpr); ok {
			words := make([]string, len(call.Args))
			for i, arg := range call.Args {
				words[i] = unquote(arg.Parts)
			}
			if at, ok := f.place(words); ok {
				offsets = append(offsets, min(int(call.Args[at-1].End().Offset()), len(src)))
			}
		}
		return true
	})
	slices.Sort(offsets)
	return offsets, true
}

// unquote is a word without its quoting. An expansion, whose value is not known here, is shown as `$`.
func unquote(parts []syntax.WordPart) string {
	var word strings.Builder
	for _, part := range parts {
		switch part := part.(type) {
		case *syntax.Lit:
			word.WriteString(strings.ReplaceAll(part.Value, `\`, ""))
		case *syntax.SglQuoted:
			word.WriteString(part.Value)
		case *syntax.DblQuoted:
			word.WriteString(unquote(part.Parts))
		default:
			word.WriteByte('$')
		}
	}
	return word.String()
}

// redactPattern masks what the redactor finds in all of a result's text.
func redactPattern(redactor *text.Redactor) func(context.Context, *Completed) error {
	return func(_ context.Context, c *Completed) error {
		result := &c.Result
		texts := []*string{&result.Stderr, &result.Cwd}
		if file := c.Action.File; file != nil && file.Verb == events.FileEdit {
			result.Stdout = redactor.RedactDiff(result.Stdout)
		} else {
			texts = append(texts, &result.Stdout)
		}
		for i := range result.Notes {
			texts = append(texts, &result.Notes[i])
		}
		if result.Refusal != nil {
			texts = append(texts, &result.Refusal.Message)
		}
		for _, t := range texts {
			*t = redactor.Redact(*t)
		}
		return nil
	}
}
