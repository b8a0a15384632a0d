package files

import (
	"fmt"
	"math/rand"
	"os"
	"strings"
	"testing"

	"qalsh/events"
)

func lines(start, end int64, added string) events.FileOp {
	return events.FileOp{Verb: events.FileEdit, Path: "rw/f", StartLine: start, EndLine: end, NewText: added}
}

func insert(after int64, added string) events.FileOp {
	return events.FileOp{Verb: events.FileEdit, Path: "rw/f", InsertAfter: &after, NewText: added}
}

func replace(old, added string) events.FileOp { return editOp("rw/f", old, added) }

func TestEditChangesOnlyWhatWasAsked(t *testing.T) {
	s := newSite(t)
	for _, c := range []struct {
		before string
		op     events.FileOp
		after  string
	}{
		{"k=1\r\nj=2\r\n", replace("k=1\nj=2", "k=3\nj=4"), "k=3\r\nj=4\r\n"},
		{"a\r\nb\r\n", replace("a", "a\nx"), "a\r\nx\r\nb\r\n"},
		{"a\r\nb\r\n", replace("\nb", ""), "a\r\n"},
		{"a\r\nb\r\n", replace("a\n", "x\r\ny\n"), "x\r\ny\r\nb\r\n"},
		{"a\r\nb\r\n", replace("a\r\n", "a\n"), "a\nb\r\n"},
		{"a\r\nb\nc\r\n", replace("a\nb\nc\n", "x\ny\nz\n"), "x\r\ny\nz\r\n"},
		{"a\r\nb\nc\r\n", replace("a\nb\nc", "b\nc"), "b\nc\r\n"},
		{"a\r\r\nb\rc", replace("b", "x"), "a\r\r\nx\rc"},
		{"a", replace("a", "a"), "a"},
		{"p\nq", insert(2, "r"), "p\nq\nr"},
		{"p\r\nq", insert(2, "r\n"), "p\r\nq\r\nr"},
		{"p\nq", insert(2, "\n"), "p\nq\n\n"},
		{"p\nq\n", insert(1, "r"), "p\nr\nq\n"},
		{"p\r\n", insert(0, "r\ns"), "r\r\ns\r\np\r\n"},
		{"", insert(0, "r"), "r\n"},
		{"p\r\nq\nr\n", lines(1, 1, "x\ny"), "x\r\ny\r\nq\nr\n"},
		{"p\nq", lines(2, 2, "x\n"), "p\nx"},
		{"p\nq\nr", lines(2, 3, ""), "p\n"},
		{"p\nq\n", lines(1, 1, "\n"), "\nq\n"},
		{"\xEF\xBB\xBFp\n", lines(1, 1, "x"), "\xEF\xBB\xBFx\n"},
		{"\xEF\xBB\xBFp\n", insert(0, "x"), "\xEF\xBB\xBFx\np\n"},
		{"caf\xE9=1\n", replace("=1", "=2"), "caf\xE9=2\n"},
		{"\xFF\xFEp\x00\r\x00\n\x00", insert(1, "é"), "\xFF\xFEp\x00\r\x00\n\x00\xE9\x00\r\x00\n\x00"},
		{"\xFE\xFF\x00p\x00q", replace("p", "😀"), "\xFE\xFF\xD8\x3D\xDE\x00\x00q"},
		{"\xFF\xFEp\x00", replace("p", ""), "\xFF\xFE"},
		{"\xFF\xFE", insert(0, "p"), "\xFF\xFEp\x00\n\x00"},
	} {
		s.put("rw/f", c.before)
		c.op.Hash = sum(c.before)
		file := s.succeeds(c.op).File
		s.holds("rw/f", c.after)
		if file.Before != sum(c.before) || file.Hash != sum(c.after) || file.Size != int64(len(c.after)) {
			t.Errorf("%q: %+v", c.before, file)
		}
	}
	s.hasOnly("rw", "f")
}

func TestEditThatFailsChangesNothing(t *testing.T) {
	s := newSite(t)
	const code = "package p\n\nfunc one() int {\n\treturn 1\n}\n\nfunc two() int {\n\treturn 2 // the second number\n}\n"
	for _, c := range []struct {
		content string
		op      events.FileOp
		want    string
	}{
		{code, replace("return", "x"), "more than once, at line 4, line 8:"},
		{"aaa", replace("aa", "x"), "more than once"},
		{"a\nb\na\r\nb\n", replace("a\nb", "x"), "line 1, line 3"},
		{code, replace("\n", "x"), "line 5, and more"},
		{code, replace("func two() int {\n    return 2 // the second number", "x"), "matches:\n  line 7 on, but line 8 is:\n\treturn 2 // the second number"},
		{code, replace("the secund number", "x"), "matches:\n  line 8:\n"},
		{code, replace("zzzz", "x"), "nothing in the file is like it"},
		{code, lines(9, 10, "x"), "no line 10: the file has 9"},
		{code, insert(1<<62, "x"), "the file has 9"},
		{"caf\xE9=1\n", lines(1, 1, "caf\uFFFD=2"), "U+FFFD"},
		{"a\x00b\x00", replace("a", "x"), "binary"},
		{"\xFF\xFEa\x00\x00\xD8", replace("a", "x"), "UTF-16 but is damaged"},
	} {
		s.put("rw/f", c.content)
		c.op.Hash = sum(c.content)
		s.fails(c.op, c.want)
		s.holds("rw/f", c.content)
	}
	s.put("rw/f", "now")
	for _, op := range []events.FileOp{lines(1, 1, "x"), insert(0, "x"), replace("now", "x"), writeOp("rw/f", "x"), deleteOp("rw/f")} {
		op.Hash = sum("then")
		s.fails(op, "has changed")
		s.holds("rw/f", "now")
	}
	must(t, os.Truncate(s.abs("rw/f"), MaxEditBytes+1))
	s.fails(replace("now", "x"), "the most that can be edited is 16777216")
	s.fails(editOp("rw/none/f", "a", "b"), "no such file")
	s.hasOnly("rw", "f")
}

func randomText(random *rand.Rand, pieces int, from ...string) (text string) {
	for range random.Intn(pieces) {
		text += from[random.Intn(len(from))]
	}
	return text
}

// As a read shows them, the texts before and after differ as strings.Replace would have them.
func TestReplaceAgreesWithWhatAReadShows(t *testing.T) {
	random := rand.New(rand.NewSource(2))
	shown := func(text string) string { return strings.ReplaceAll(text, "\r\n", "\n") }
	for applied := 0; applied < 3000; {
		ends := [][]string{{"\n"}, {"\r\n"}, {"\n", "\r\n"}}[random.Intn(3)]
		before := randomText(random, 20, append(ends, "a", "b")...)
		old, added := "ab\n"[random.Intn(3):][:1]+randomText(random, 5, "a", "b", "\n"), randomText(random, 6, "a", "c", "\n")
		first := strings.Index(shown(before), old)
		s, err := plan(before, replace(old, added))
		if once := first >= 0 && first == strings.LastIndex(shown(before), old); once != (err == nil) {
			t.Fatalf("%q in %q: %v", old, before, err)
		}
		if err != nil {
			continue
		}
		applied++
		after := before[:s.from] + s.added + before[s.to:]
		allCRLF := func(text string) bool { return strings.Count(text, "\r\n") == strings.Count(text, "\n") }
		if shown(after) != strings.Replace(shown(before), old, added, 1) ||
			!strings.Contains(before, "\r") && strings.Contains(after, "\r") || strings.Contains(before, "\r") && allCRLF(before) && !allCRLF(after) {
			t.Fatalf("%q for %q in %q gave %q", added, old, before, after)
		}
		if same, _ := plan(before, replace(old, old)); same.added != before[same.from:same.to] {
			t.Fatalf("%q for itself in %q gave %q", old, before, same.added)
		}
	}
}

// patch applies a diff of one hunk, and checks its ranges and context.
func patch(t *testing.T, before, diff string) string {
	parts := strings.SplitN(diff, "\n", 4)
	var oldFirst, oldCount, newFirst, newCount int64
	_, err := fmt.Sscanf(parts[2], "@@ -%d,%d +%d,%d @@", &oldFirst, &oldCount, &newFirst, &newCount)
	must(t, err)
	var old, added string
	for line := range strings.Lines(strings.ReplaceAll(parts[3], "\n\\ No newline at end of file", "$")) {
		body := strings.TrimSuffix(line[1:], "$\n")
		if line[0] != '+' {
			old += body
		}
		if line[0] != '-' {
			added += body
		}
	}
	from := skipLines(before, 0, oldFirst-1)
	rest, found := strings.CutPrefix(before[from:], old)
	if !found || countLines(old) != oldCount || countLines(added) != newCount {
		t.Fatalf("the diff does not apply to %q:\n%s", before, diff)
	}
	return before[:from] + added + rest
}

func TestDiff(t *testing.T) {
	const want = "--- /f\n+++ /f\n@@ -2,7 +2,7 @@\n 2\n 3\n 4\n-5\n+five\n 6\n 7\n 8\n"
	if got := unifiedDiff("/f", "1\n2\n3\n4\n5\n6\n7\n8\n9\n", "1\n2\n3\n4\nfive\n6\n7\n8\n9\n", 100); got != want {
		t.Errorf("got\n%s", got)
	}
	random := rand.New(rand.NewSource(3))
	some := func() string { return randomText(random, 14, "a", "b", "\n", "\n", "\r\n") }
	for range 3000 {
		head, tail := strings.Repeat(some(), 1+random.Intn(2)*90), strings.Repeat(some(), 1+random.Intn(2)*90)
		before, after := head+some()+tail, head+some()+tail
		if diff := unifiedDiff("/f", before, after, 1<<16); patch(t, before, diff) != after {
			t.Fatalf("%q to %q:\n%s", before, after, diff)
		}
		if diff := unifiedDiff("/f", before, after, 40); len(diff) > 40 {
			t.Fatalf("%d bytes for a bound of 40", len(diff))
		}
	}
	cut := unifiedDiff("/f", strings.Repeat("old\n", 9000), strings.Repeat("n", 9000)+"\n", 1000)
	contains(t, cut, "-old\n\\ 8", "more lines not shown\n+nnn", "n…\n")
}
