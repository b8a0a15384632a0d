package text

import (
	"fmt"
	"math/rand"
	"strings"
	"testing"
	"unicode"
)

func drawingsNote(n int) string {
	return fmt.Sprintf("\n[%d earlier drawings of the line above dropped]", n)
}

func TestSanitise(t *testing.T) {
	long := strings.Repeat("x", maxDrawingBytes+1)
	for _, c := range []struct{ name, raw, want string }{
		{"odd bytes", "a\xffb\x00c\n", "a\uFFFDb\uFFFDc\n"},
		{"escape", "\x1b[31mred\x1b]0;title\a", "<ESC>[31mred<ESC>]0;title\uFFFD"},
		{"DEL and C1", "\x7f\u0085\u009b\x9b", "\uFFFD\uFFFD\uFFFD\uFFFD"},
		{"overrides and tags", "a\u202eb\u2066c\U000e0041", "a\uFFFDb\uFFFDc\uFFFD"},
		{"surrogate and overlong", "\xed\xa0\x80\xc0\x9b", strings.Repeat("\uFFFD", 5)},
		{"rune cut by the end", "a\xe2\x82", "a\uFFFD\uFFFD"},
		{"CRLF", "a\r\n\r\nb\tc\r\n", "a\n\nb\tc\n"},
		{"CR CR LF", "a\r\r\nb", "a\nb"},
		{"trailing CR", "done\r", "done"},
		{"leading CR", "\ra\n\r\rb", "a\nb"},
		{"one CR hides nothing", "rm -rf\recho\n", "rm -rf\uFFFDecho\n"},
		{"redraws", "a\n1%\r50%\r100%\nb\n", "a\n100%" + drawingsNote(2) + "\nb\n"},
		{"redraws that end in CR", "1\r2\r\r3\r4\r", "4" + drawingsNote(3)},
		{"each line counts its own", "1\r2\r3\r\n4\r5\r6\r7\n", "3" + drawingsNote(2) + "\n7" + drawingsNote(3) + "\n"},
		{"too long for a drawing", long + "\r1\r2\r3", long + "\uFFFD3" + drawingsNote(2)},
	} {
		if got := Sanitise(c.raw); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, Clip(got, 200), Clip(c.want, 200))
		}
		if IsSanitised(c.raw) {
			t.Errorf("%s: the raw text passes as sanitised", c.name)
		}
	}
}

func TestSanitiseFileKeepsLinesInPlace(t *testing.T) {
	got := SanitiseFile("1\r2\r3\r\n\r4\r\r\n\x1b5\r")
	if want := "1\uFFFD2\uFFFD3\n\uFFFD4\uFFFD\n<ESC>5\uFFFD"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOrdinaryTextIsUnchangedAndUncopied(t *testing.T) {
	s := strings.Repeat("plain\ttext <ESC> \uFFFD naïve 日本語 русский हिन्दी שלום\u200f می\u200cخواهم 👩\u200d👩\u200d👧 ❤\ufe0f \u00a0\ufeff\n", 4)
	if Sanitise(s) != s || SanitiseFile(s) != s || !IsSanitised(s) {
		t.Errorf("changed to %q", Sanitise(s))
	}
	if n := testing.AllocsPerRun(10, func() { Sanitise(s) }); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestEveryRuneAgainstUnicodeTables(t *testing.T) {
	for r := rune(0); r <= unicode.MaxRune; r++ {
		directionalMark := r == 0x061c || r == 0x200e || r == 0x200f
		bad := unicode.IsControl(r) && r != '\n' && r != '\t' ||
			unicode.Is(unicode.Bidi_Control, r) && !directionalMark || r>>7 == 0xe0000>>7
		if IsSanitised(string(r)) == bad {
			t.Fatalf("%U: harmful is %v", r, bad)
		}
	}
}

// randomOutput is rich in what a boundary can split.
func randomOutput(random *rand.Rand) string {
	pieces := []string{
		"a", "bc", " ", "\t", "\n", "\n", "\r", "\r", "\r\n", "\x1b", "\x00", "\x7f", "é", "語", "🙂", "\u202e", "\u0085",
		"\U000e0041", "\xff", "\xe2", "\x82", "\xf0\x9f", "hunter2", "key=", "0123456789",
	}
	var out strings.Builder
	for range random.Intn(60) {
		out.WriteString(pieces[random.Intn(len(pieces))])
		if random.Intn(4000) == 0 {
			out.WriteString(strings.Repeat("x", maxDrawingBytes-random.Intn(4)))
		}
	}
	return out.String()
}

// naiveSanitise states the rules over whole lines of ordinary length.
func naiveSanitise(raw string) string {
	lines := strings.Split(raw, "\n")
	for i, line := range lines {
		drawings := strings.FieldsFunc(string([]rune(line)), func(r rune) bool { return r == '\r' })
		line = strings.Join(drawings, "\uFFFD")
		if n := len(drawings) - 1; n > 1 {
			line = drawings[n] + drawingsNote(n)
		}
		lines[i] = strings.Map(func(r rune) rune {
			if IsSanitised(string(r)) {
				return r
			}
			return unicode.ReplacementChar
		}, strings.ReplaceAll(line, "\x1b", "<ESC>"))
	}
	return strings.Join(lines, "\n")
}

func TestSanitiseProperties(t *testing.T) {
	random := rand.New(rand.NewSource(1))
	for range 5000 {
		raw := randomOutput(random)
		got, file := Sanitise(raw), SanitiseFile(raw)
		if want := naiveSanitise(raw); len(raw) < 1000 && got != want {
			t.Fatalf("%q: got %q, want %q", raw, got, want)
		}
		if !IsSanitised(got) || !IsSanitised(file) || Sanitise(got) != got || IsSanitised(raw) != (got == raw) {
			t.Fatalf("%q gives %q, which is not settled", raw, got)
		}
		if strings.Count(file, "\n") != strings.Count(raw, "\n") {
			t.Fatalf("%q: lines moved in %q", raw, file)
		}
	}
}

func TestEveryByteIsJudgedAtEveryPlaceInAWord(t *testing.T) {
	for c := range 256 {
		harmless := c == '\t' || c == '\n' || ' ' <= c && c <= '~'
		for at := range 17 {
			line := []byte("plain\ttext, with\n ~")
			line[at] = byte(c)
			if IsSanitised(string(line)) != harmless {
				t.Fatalf("%q: sanitised is %v", line, !harmless)
			}
		}
	}
}
