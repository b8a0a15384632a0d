package text

import (
	"math/rand"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestQuote(t *testing.T) {
	for word, want := range map[string]string{
		"--unit=a.b/c": "--unit=a.b/c",
		"":             "''",
		"a b":          "'a b'",
		"~":            "'~'",
		"it's":         `'it'\''s'`,
		"日本語":          "'日本語'",
		"a\n'\\\x1b":   `$'a\n\'\\\x1b'`,
		"\xff\u0085":   `$'\xff\u0085'`,
		"a\u00a0b":     `$'a\u00a0b'`,
		"\u202e\u200b": `$'\u202e\u200b'`,
		"\u3164\ufe0f": `$'\u3164\ufe0f'`,
		"a\u2019 b":    `$'a\u2019 b'`,
		"\U000e0041":   `$'\U000e0041'`,
	} {
		if got := Quote(word); got != want {
			t.Errorf("%q: got %s, want %s", word, got, want)
		}
	}
	if got := QuoteArgv([]string{"A=1", "B=2", "c d"}); got != "'A=1' B=2 'c d'" {
		t.Errorf("got %s", got)
	}
}

func randomWord(random *rand.Rand) string {
	pieces := []string{"a", "n", "x", "1b", " ", "'", `"`, `\`, `\`, "$", "*", "~", "#", "{a,b}", "\n", "\x1b", "\xff", "é", "\u202e", "\U000e0041"}
	var word string
	for range random.Intn(6) {
		word += pieces[random.Intn(len(pieces))]
	}
	return word
}

func TestBashReadsQuotedWordsBack(t *testing.T) {
	bash, err := exec.LookPath("bash")
	if err != nil && os.Getenv("CI") == "" {
		t.Skip("needs bash")
	}
	random := rand.New(rand.NewSource(4))
	words := make([]string, 2000)
	for i := range words {
		words[i] = randomWord(random)
	}
	line := QuoteArgv(append([]string{"printf", `%s\0`}, words...))
	if !allVisible(line) {
		t.Error("the quoted line hides something")
	}
	cmd := exec.Command(bash, "-c", line)
	cmd.Dir, cmd.Env = t.TempDir(), []string{"LC_ALL=C.UTF-8"}
	out, err := cmd.Output()
	if err != nil || !slices.Equal(strings.Split(string(out), "\x00"), append(words, "")) {
		t.Errorf("bash read other words (error: %v)", err)
	}
}

func TestVisible(t *testing.T) {
	for s, want := range map[string]string{
		`find . -exec grep 'é\d' {} \;`: `find . -exec grep 'é\d' {} \;`,
		"echo a\nreboot\u202e":          `echo a\nreboot\u202e`,
		`echo a\nreboot`:                `echo a\\nreboot`,
		"echo a\\\nreboot\\":            `echo a\\\nreboot\`,
	} {
		if got := Visible(s); got != want {
			t.Errorf("%q: got %s, want %s", s, got, want)
		}
	}
	random := rand.New(rand.NewSource(5))
	sources := map[string]string{}
	for range 30000 {
		s := randomWord(random)
		shown := Visible(s)
		if other, seen := sources[shown]; seen && other != s || !allVisible(shown) {
			t.Fatalf("%q is shown as %s, as is %q", s, shown, other)
		}
		sources[shown] = s
	}
}

func TestClip(t *testing.T) {
	for limit, want := range map[int]string{-1: "", 2: "", 3: "…", 6: "a…", 7: "a語…", 9: "a語…", 10: "a語語語"} {
		if got := Clip("a語語語", limit); got != want {
			t.Errorf("%d: got %q, want %q", limit, got, want)
		}
	}
}
