package text

import (
	"math/rand"
	"regexp"
	"strings"
	"testing"
)

func TestPatternAgreesWithRegexp(t *testing.T) {
	random := rand.New(rand.NewSource(3))
	word := func(letters string, most int) string {
		out := make([]byte, random.Intn(most))
		for i := range out {
			out[i] = letters[random.Intn(len(letters))]
		}
		return string(out)
	}
	for range 1000 {
		source := word("aab**?\n", 7)
		pattern := CompilePattern(source)
		model := regexp.MustCompile(`(?s)^` + strings.ReplaceAll(regexp.QuoteMeta(source), `\*`, ".*") + `$`)
		for range 30 {
			if s := word("aaabb?\n", 8); pattern.Match(s) != model.MatchString(s) || pattern.String() != source {
				t.Fatalf("%q on %q: got %v", source, s, pattern.Match(s))
			}
		}
	}
}

func TestPatternDoesNotBacktrack(t *testing.T) {
	if CompilePattern(strings.Repeat("*a", 500) + "*b*").Match(strings.Repeat("a", 1<<20)) {
		t.Error("matched without a b")
	}
}
