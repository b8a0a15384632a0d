package policy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"qalsh/events"
	"qalsh/events/line"
	"qalsh/events/text"
	"qalsh/stages/policy/programs"
)

const (
	// maxDrafts bounds the rules in a draft, and maxDraftBytes the command in one.
	maxDrafts     = 50
	maxDraftBytes = 1024
)

// draft is one refused command, and all that was asked of it.
type draft struct {
	words                   []string
	count                   int
	callers                 []string
	stdin, async, metachars bool
}

// Suggest drafts an exact rule for each command that was refused for want of
// one, the most frequent first, as YAML. It leaves out what the current policy
// admits or denies by now. That may be nil.
func Suggest(refused []events.Transcript, current *Policy) string {
	if current == nil {
		current = &Policy{Workdir: "/"}
	}
	drafts, unfit := map[string]*draft{}, 0
	for i := range refused {
		t := &refused[i]
		if t.Refusal == nil || t.Refusal.Stage != events.StageWhitelist || t.Action.File != nil {
			continue
		}
		for _, c := range current.unadmitted(t) {
			// A transcript has lost assigned values and bytes that are not UTF-8.
			if c.unknown != nil || len(c.head) > maxDraftBytes || c.words[0] == "" || strings.Contains(c.head, "=***") || strings.ContainsRune(c.head, utf8.RuneError) {
				unfit++
				continue
			}
			d := cmp.Or(drafts[c.head], &draft{words: c.words})
			drafts[c.head] = d
			d.count++
			if !slices.Contains(d.callers, t.CallerName) {
				d.callers = append(d.callers, t.CallerName)
			}
			d.stdin, d.async = d.stdin || c.input, d.async || t.Action.Async
			d.metachars = slices.ContainsFunc(c.words, func(word string) bool { return indexMetachar(word) >= 0 })
		}
	}
	return writeDrafts(slices.SortedFunc(maps.Values(drafts), func(a, b *draft) int {
		return cmp.Or(cmp.Compare(b.count, a.count), slices.Compare(a.words, b.words))
	}), unfit)
}

// unadmitted returns the commands of a request that lack a rule, unless it is denied.
func (p *Policy) unadmitted(t *events.Transcript) (lacking []*command) {
	a := &t.Action
	j := &judging{Ask: Ask{Caller: t.CallerName, Action: a}, policy: p, limits: p.limitsOf(t.CallerName), scope: p.Scope(t.CallerName)}
	var commands []*command
	if len(a.Argv) > 0 {
		commands = []*command{newCommand(a.Argv, nil, p.Workdir)}
		commands[0].input = hasStdin(a)
	} else if script, err := line.Parse(a.Line); err == nil {
		j.Script = script
		commands = j.commands()
		if _, refusal := j.judgeScript(&Verdict{}); refusal == nil || refusal.Code == events.CodeDenied {
			return nil
		}
		if j.denied(func() string { return "" }, suspect{subjects: reach{lines: []string{a.Line}}.subjects()}) != nil {
			return nil
		}
	}
	for _, c := range commands {
		if c.written != nil && c.written.Builtin {
			continue
		}
		if _, refusal := j.judgeAlone(c, nil); refusal != nil && refusal.Code != events.CodeDenied && refusal.Code != events.CodeMalformed {
			lacking = append(lacking, c)
		}
	}
	return lacking
}

func writeDrafts(drafts []*draft, unfit int) string {
	var out strings.Builder
	if len(drafts) == 0 {
		out.WriteString("# The log holds no refused command that a new rule would admit.\n")
	} else {
		out.WriteString("# Drafted from refusals, and not applied. Callers chose these commands, so read each before you copy it.\nallowed_commands:\n")
	}
	for _, d := range drafts[:min(len(drafts), maxDrafts)] {
		d.write(&out)
	}
	if len(drafts) > maxDrafts {
		fmt.Fprintf(&out, "# Left out: %d rarer commands.\n", len(drafts)-maxDrafts)
	}
	if unfit > 0 {
		fmt.Fprintf(&out, "# Left out: %d whose words are long, masked or expanded. `qalsh audit` shows them.\n", unfit)
	}
	return out.String()
}

func (d *draft) write(out *strings.Builder) {
	rule := "- {argv: " + quoteList(d.words) + ", exact: true, callers: " + quoteList(slices.Sorted(slices.Values(d.callers)))
	for _, key := range []struct {
		set  bool
		name string
	}{{d.stdin, "stdin"}, {d.async, "async"}, {d.metachars, "allow_metachars"}} {
		if key.set {
			rule += ", " + key.name + ": true"
		}
	}
	times := fmt.Sprintf("%d times", d.count)
	if d.count == 1 {
		times = "once"
	}
	exact := programs.Assess(programs.Shape{Words: d.words, Stdin: d.stdin})
	switch {
	case exact.AnyCommand != "":
		fmt.Fprintf(out, "  # Refused %s. Not drafted, since it amounts to any command: %s.\n  # ", times, text.Visible(exact.AnyCommand))
	case slices.ContainsFunc(exact.Programs, programs.Dangerous):
		fmt.Fprintf(out, "  # Refused %s. Check what it runs, and keep it exact: its program can amount to any command.\n  ", times)
	default:
		fmt.Fprintf(out, "  # Refused %s.\n  ", times)
	}
	out.WriteString(rule + "}\n")
}

func quoteList(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = quoteYAML(word)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

// quoteYAML writes valid UTF-8 as a YAML scalar, in ASCII, so that nothing in it is hidden from the eye.
func quoteYAML(word string) string {
	plain := func(r rune) bool {
		return r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' || strings.ContainsRune("_/.-", r)
	}
	// Other readers of YAML take words that start otherwise for numbers, and these for truth values.
	named := word != "" && (word[0] == '/' || word[0] >= 'a' && word[0] <= 'z')
	if named && !strings.ContainsFunc(word, func(r rune) bool { return !plain(r) }) &&
		!slices.Contains([]string{"null", "true", "false", "yes", "no", "on", "off", "y", "n"}, strings.ToLower(word)) {
		return word
	}
	return strconv.QuoteToASCII(word)
}
