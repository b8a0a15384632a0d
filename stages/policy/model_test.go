package policy

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"qalsh/events"
	"qalsh/events/text"
	"qalsh/runner/shell"
)

func pick(random *rand.Rand, choices []string, least, most int) []string {
	words := make([]string, least+random.IntN(most-least+1))
	for i := range words {
		words[i] = choices[random.IntN(len(choices))]
	}
	return words
}

// modelRule is a rule as a regular expression over words joined by newlines.
type modelRule struct {
	yaml  string
	match *regexp.Regexp
}

func modelPattern(words []string, gap string) *regexp.Regexp {
	last := ""
	if len(words) > 1 && words[len(words)-1] == "*" {
		words, last = words[:len(words)-1], "("+gap+".*)?"
	}
	return regexp.MustCompile("(?s)^" + strings.ReplaceAll(strings.Join(words, gap), "*", ".*") + last + "$")
}

func modelStrict(random *rand.Rand) modelRule {
	words := pick(random, []string{"a", "b", "ab"}, 1, 2)
	keys, rest := "", `(\n.*)?`
	switch random.IntN(3) {
	case 0:
		keys, rest = ", exact: true", ""
	case 1:
		// A value after an operand would have to be one as well, which a* and b* never both are.
		const joined = `-x+|-x*vb[^\n]*|--long=b[^\n]*`
		const operand = `a[^\n]*`
		keys = ", flags: {-x: null, -v: 'b*', --long: 'b*'}, operands: ['a*']"
		rest = `(\n(` + joined + `|(-x*v|--long)\nb[^\n]*))*(\n(` + joined + `|` + operand + `))*(\n--(\n` + operand + `)*)?`
	}
	return modelRule{"{argv: [" + strings.Join(words, ", ") + "]" + keys + "}", regexp.MustCompile("(?s)^" + strings.Join(words, `\n`) + rest + "$")}
}

// The matcher agrees with a model that tries every rule, and hiding words
// behind a variable never changes what is admitted in the end.
func TestAgainstANaiveModel(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	patternWords := []string{"a", "b", "ab", "*", "a*", "*b", "-x", "a*b"}
	arguments := []string{"a", "b", "ab", "ba", "a b", "", "-x", "-xx", "-v", "-xvb", "-va", "--long", "--long=b", "--lon=b", "--", "-y"}
	counts := map[bool]int{}
	for range 300 {
		var allow, deny []*regexp.Regexp
		source := "sandbox: off\npath: /nowhere\nallowed_commands:\n"
		for range 1 + random.IntN(4) {
			r := modelStrict(random)
			source, allow = source+"- "+r.yaml+"\n", append(allow, r.match)
		}
		source += "allow_commands:\n"
		for range random.IntN(4) {
			words := pick(random, patternWords, 1, 3)
			source, allow = source+"- '"+strings.Join(words, " ")+"'\n", append(allow, modelPattern(words, `\n`))
		}
		source += "deny_commands:\n"
		for range random.IntN(3) {
			words := pick(random, patternWords, 2, 3)
			source, deny = source+"- '"+strings.Join(words, " ")+"'\n", append(deny, modelPattern(words, " "))
		}
		p := load(t, source)
		for range 100 {
			words := append(pick(random, arguments[:3], 1, 1), pick(random, arguments, 0, 4)...)
			matches := func(gap string) func(*regexp.Regexp) bool {
				return func(r *regexp.Regexp) bool { return r.MatchString(strings.Join(words, gap)) }
			}
			want := slices.ContainsFunc(allow, matches("\n")) && !slices.ContainsFunc(deny, matches(" "))
			counts[want]++
			if _, _, r := judge(p, "worker", argv(words...)); (r == nil) != want {
				t.Fatalf("%q: %v, under\n%s", words, r, source)
			}
			from := 1 + random.IntN(len(words))
			to := from + random.IntN(len(words)-from+1)
			line := text.QuoteArgv(words[:from]) + " $X " + text.QuoteArgv(words[to:])
			ask, verdict, r := judge(p, "worker", sh(line))
			if r == nil {
				r = p.JudgeStep(ask, verdict, shell.Step{Argv: words, Dir: "/", Expanded: true})
			} else if r.Code == events.CodeDenied {
				continue // by the line as written
			}
			if (r == nil) != want {
				t.Fatalf("%s as %q: %v, under\n%s", line, words, r, source)
			}
		}
	}
	if counts[true] < 3000 || counts[false] < 3000 {
		t.Errorf("the sample is lopsided: %v", counts)
	}
}

func thousandRules(key, format string) string {
	var source strings.Builder
	source.WriteString(key + ":\n")
	for i := range 1000 {
		fmt.Fprintf(&source, "  - "+format+"\n", i)
	}
	return source.String()
}

// Each of these takes milliseconds. Anything quadratic would take minutes.
func TestHostileCommands(t *testing.T) {
	p := load(t, "sandbox: off\n"+thousandRules("deny_commands", "'*aaaa*aaaa*b%d*'")+`
allow_commands: ["env *", "find *", "sh *", "x *a*a*a*a*a*a*a*b"]
allowed_commands: [{argv: [y], flags: {-a: null, -b: "*"}, operands: ["*a*a*a*b"], cost_cents: 1}]`)
	repeat := func(first string, words ...string) []string {
		return append([]string{first}, slices.Repeat(words, (events.MaxArgs-1)/len(words))...)
	}
	long := strings.Repeat("a", 28)
	start := time.Now()
	for _, words := range [][]string{
		repeat("x", long), repeat("y", "-"+long), repeat("env", "env"), repeat("env", "/a//env"), repeat("env", "-S", "env"),
		repeat("find", "-exec", "find"), repeat("sh", "-c", "sh"), repeat("env", "watch"), repeat("\x80", long), {"y", "-" + strings.Repeat("a", 100_000) + "c"},
	} {
		for _, action := range []events.Action{argv(words...), sh(strings.Join(words[:len(words)-1], " ") + " $X")} {
			if _, _, r := judge(p, "worker", action); r != nil && (len(r.Message) > 2500 || !text.IsSanitised(r.Message)) {
				t.Errorf("%.300q", r.Message)
			}
		}
	}
	if took := time.Since(start); took > 30*time.Second {
		t.Errorf("took %s", took)
	}
}

func BenchmarkThousandRules(b *testing.B) {
	const tool = "allow_commands: ['tool *']\n"
	for _, c := range []struct{ name, source string }{
		{"strict", thousandRules("allowed_commands", "[tool%d, x]") + tool},
		{"strict-one-program", thousandRules("allowed_commands", "{argv: [tool, sub%d], flags: [-v], operands: ['*'], cents_per_second: 1}")},
		{"loose", thousandRules("allow_commands", "'tool sub%d *'")},
		{"loose-one-start", thousandRules("allow_commands", "'tool * /var/log/%d'")},
		{"deny", thousandRules("deny_commands", "'tool bad%d *'") + tool},
		{"deny-anywhere", thousandRules("deny_commands", "'*bad%d*'") + tool},
	} {
		p := load(b, c.source)
		for name, action := range map[string]events.Action{
			"argv": argv("tool", "sub999", "-v", "/var/log/999"), "line": sh("tool sub999 -v /var/log/999"), "refusal": argv("other", "x"),
		} {
			ask, _, refusal := judge(p, "worker", action)
			if (refusal != nil) != (name == "refusal") {
				b.Fatal(c.name, refusal)
			}
			b.Run(c.name+"/"+name, func(b *testing.B) {
				for b.Loop() {
					_, _ = p.Judge(ask)
				}
			})
		}
	}
}
