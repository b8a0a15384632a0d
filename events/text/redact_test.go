package text

import (
	"strings"
	"testing"
)

func mustRedactor(t testing.TB, patterns ...string) *Redactor {
	t.Helper()
	r, err := NewRedactor(patterns)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestRedact(t *testing.T) {
	for _, c := range []struct {
		patterns []string
		in, want string // # stands for the mask
	}{
		{nil, "hunter2", "hunter2"},
		{[]string{"hunter2"}, "a hunter2 b hunter2\nhunter\n2", "a # b #\nhunter\n2"},
		{[]string{"db.host"}, "db.host dbxhost", "# dbxhost"},
		{[]string{"abab"}, "xabababx", "x#x"},
		{[]string{"token=*"}, "a token=b c\nd\ntoken=", "a #\nd\n#"},
		{[]string{"*@corp"}, "x\nmail bob@corp, al@corp now", "x\n# now"},
		{[]string{"*secret*"}, "a\nmy secret key\nb", "a\n#\nb"},
		{[]string{"<*:*>"}, "a <b:c> <d> e\n<f\n:g>\n> <:", "a # e\n<f\n:g>\n> <:"},
		{[]string{`ghp_\w{4}`}, "ghp_ab ghp_abcd!", "ghp_ab #!"},
		{[]string{`(?i)bearer \S+`}, "x\nBEARER abc d", "x\n# d"},
		{[]string{`^pin \d+$`}, "pin 1\na pin 2\npin 3", "#\na pin 2\n#"},
		{[]string{`a\s+b`}, "a\nb a b", "a\nb #"},
		{[]string{"key.*"}, "a key: b\nc", "a #\nc"},
		{[]string{"pa$$w+rd"}, "it is pa$$w+rd.", "it is #."},
		{[]string{"key", `key=\w+`}, "key=abc d", "# d"},
		{[]string{"cde", "abc", "RED"}, "abcde f", "# f"},
		{[]string{`\d`}, strings.Repeat("1 ", maxMatches+5) + "\nb", strings.Repeat("# ", maxMatches-1) + "#\nb"},
	} {
		got := mustRedactor(t, c.patterns...).Redact(c.in)
		if want := strings.ReplaceAll(c.want, "#", mask); got != want {
			t.Errorf("%q on %q: got %q, want %q", c.patterns, c.in, got, want)
		}
	}
}

func TestUselessPatternsAreErrors(t *testing.T) {
	for cause, patterns := range map[string][]string{
		"empty string": {"", ".*", "a?", "^", `\b`, "(a|)", "x{0,3}", `^\s*$`, "(?:a*)+"},
		"all output":   {"*", "**", ".+", "(?s).", `[\s\S]`, `^.+$`, `\S+`},
		"RE2":          {"(", "[a", `(?=x)`, `\`},
		"single lines": {"a\nb", "\x1b*", "\xff"},
	} {
		for _, pattern := range patterns {
			if _, err := NewRedactor([]string{"fine", pattern}); err == nil || !strings.Contains(err.Error(), cause) {
				t.Errorf("%q: got %v, want an error with %q", pattern, err, cause)
			}
		}
	}
	mustRedactor(t, `[A-Za-z0-9+/]{40}`, `\d+`, `^.{80,}$`, `\bsk-\w*`)
}
