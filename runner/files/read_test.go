package files

import (
	"context"
	"fmt"
	"math/rand"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"qalsh/events"
)

func TestPagesAddUpToTheFile(t *testing.T) {
	s, random := newSite(t), rand.New(rand.NewSource(1))
	for range 40 {
		var content strings.Builder
		for range random.Intn(300) {
			content.WriteString(strings.Repeat("é", random.Intn(100)) + []string{"\n", "\r\n"}[random.Intn(2)])
		}
		content.WriteString([]string{"end", "end\n"}[random.Intn(2)])
		want, got := content.String(), ""
		s.put("ro/f", want)
		s.maxBytes = 200 + random.Int63n(9000)
		for op := (events.FileOp{Verb: events.FileRead, Path: "ro/f", Offset: 1, Limit: random.Int63n(90)}); op.Offset != 0; {
			page := s.succeeds(op)
			if file := page.File; file.Hash != sum(want) || file.Total != countLines(want) || file.Count != countLines(page.Text) ||
				file.First != countLines(got)+1 || int64(len(page.Text)) > s.maxBytes || op.Limit > 0 && file.Count > op.Limit {
				t.Fatalf("%+v gave %+v", op, file)
			}
			got, op.Offset = got+page.Text, page.File.Next
		}
		if got != want {
			t.Fatalf("the pages hold %d bytes of %d", len(got), len(want))
		}
	}
}

func TestReadFilesAsPeopleSaveThem(t *testing.T) {
	s := newSite(t)
	for _, c := range []struct{ content, text, note string }{
		{"", "", "the file is empty"},
		{"x", "x", ""},
		{"\xEF\xBB\xBFa\r\nb", "a\r\nb", ""},
		{"\xFF\xFE\xE9\x00\n\x00", "é\n", ""},
		{"\xFE\xFF\x00\xE9\x00\n", "é\n", ""},
		{"caf\xE9\n", "caf\xE9\n", "not UTF-8"},
		{"a\x00b\n", "", "binary (4 bytes)"},
	} {
		s.put("ro/f", c.content)
		result := s.succeeds(readOp("ro/f"))
		if result.Text != c.text || result.File.Hash != sum(c.content) || result.File.Size != int64(len(c.content)) || result.File.Binary != strings.Contains(c.note, "binary") {
			t.Errorf("%q gave %q, %+v", c.content, result.Text, result.File)
		}
		contains(t, fmt.Sprint(result.Notes), c.note)
	}
}

func TestReadWhatIsNotAPage(t *testing.T) {
	s := newSite(t)
	s.scope.Read = append(s.scope.Read, "/dev/null")
	must(t, unix.Mkfifo(s.abs("ro/fifo"), 0o600))
	s.put("ro/long", "first\n"+strings.Repeat("é", 1<<19)+"\nlast\n")
	for name, want := range map[string]string{"ro/fifo": "fifo, not a regular file", "/dev/null": "device, not a regular file", "ro": "folder", "ro/none": "no such file"} {
		s.fails(readOp(name), want)
		s.fails(downloadOp(name), want)
	}
	long := s.succeeds(readOp("ro/long"))
	contains(t, long.Text, "first\néé", "é…[clipped: the line has 1048577 bytes]\nlast\n")
	past := s.succeeds(events.FileOp{Verb: events.FileRead, Path: "ro/long", Offset: 1 << 62, Limit: 1 << 62})
	contains(t, fmt.Sprint(past.Notes), "past the end", "number 3")
	s.maxBytes = 10
	if tiny := s.succeeds(events.FileOp{Verb: events.FileRead, Path: "ro/long", Offset: 2}); len(tiny.Text) > 10 || tiny.File.Next != 3 {
		t.Errorf("a tiny page gave %q, %+v", tiny.Text, tiny.File)
	}
}

func TestHugeReadIsFlatAndStops(t *testing.T) {
	s := newSite(t)
	s.put("ro/f", strings.Repeat("line\n", binaryProbeBytes))
	must(t, os.Truncate(s.abs("ro/f"), 64<<20))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	result := s.succeeds(events.FileOp{Verb: events.FileRead, Path: "ro/f", Offset: binaryProbeBytes})
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; used > 4<<20 || result.File.Count != 2 {
		t.Fatalf("allocated %d bytes for %+v", used, result.File)
	}
	must(t, os.Truncate(s.abs("ro/f"), 1<<40))
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	contains(t, Do(ctx, Request{Op: readOp(s.abs("ro/f")), Scope: s.scope}, Copy{}).Failure, "deadline exceeded")
}

func TestList(t *testing.T) {
	s := newSite(t)
	s.put("rw/.qalsh/key", "")
	s.put("rw/b\nfile\t1\tforged", "abc")
	s.put("rw/a/f", "")
	s.link("rw/c -> d", "../out")
	must(t, unix.Mkfifo(s.abs("rw/e"), 0o600))
	want := "dir\t-\ta\n" + "file\t3\t$'b\\nfile\\t1\\tforged'\n" + "link\t-\t'c -> d' -> ../out\n" + "fifo\t-\te\n"
	for _, page := range []struct{ limit, maxBytes, calls int64 }{{0, 0, 1}, {3, 0, 2}, {0, 40, 2}} {
		got, calls := "", int64(0)
		s.maxBytes = page.maxBytes
		for op := (events.FileOp{Verb: events.FileList, Path: "rw/", Offset: 1, Limit: page.limit}); op.Offset != 0; calls++ {
			result := s.succeeds(op)
			got, op.Offset = got+result.Text, result.File.Next
		}
		if got != want || calls != page.calls {
			t.Errorf("%+v: %d calls gave %q", page, calls, got)
		}
	}
	contains(t, fmt.Sprint(s.succeeds(listOp("ro")).Notes), "the folder is empty")
	s.fails(listOp("rw/e"), "fifo, not a folder")
	s.refuses(listOp("~/.qalsh"), "qalsh's own files")
}
