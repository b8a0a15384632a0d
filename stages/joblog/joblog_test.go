package joblog

import (
	"errors"
	"io/fs"
	"math"
	"math/rand"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"qalsh/events"
	"qalsh/events/identity"
)

var job = events.Ref{Caller: identity.Key{1}, ID: "build"}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func wantPage(t *testing.T, d *Dir, offset int64, maxBytes int, want events.Page) {
	t.Helper()
	if got, err := d.Read(job, offset, maxBytes); err != nil || got != want {
		t.Errorf("%d bytes at %d: got %+v, %v; want %+v", maxBytes, offset, got, err, want)
	}
}

func exists(d *Dir, ref events.Ref) bool {
	_, err := d.Read(ref, 0, 10)
	return !errors.Is(err, fs.ErrNotExist)
}

func TestReadLiveEndedAndAfterARestart(t *testing.T) {
	d := must(Open(t.TempDir()))
	log := must(d.Create(job))
	wantPage(t, d, 0, 100, events.Page{})
	if _, err := d.Create(job); err == nil {
		t.Error("one job has two writers")
	}
	log.Append("one\n")
	log.Append("語語\n")
	pages := func(d *Dir) {
		wantPage(t, d, 0, math.MaxInt, events.Page{Text: "one\n語語\n", Next: 11})
		wantPage(t, d, 0, 6, events.Page{Text: "one\n", Next: 4})
		wantPage(t, d, 4, 1, events.Page{Text: "語", Next: 7})
		wantPage(t, d, -6, 100, events.Page{Text: "語\n", Next: 11})
		wantPage(t, d, math.MinInt64, 4, events.Page{Text: "one\n", Next: 4})
		wantPage(t, d, math.MaxInt64, 100, events.Page{Next: 11})
	}
	pages(d)
	pages(must(Open(d.path)))
	log.Close()
	log.Close()
	log.Append("late\n")
	pages(d)
	if exists(d, events.Ref{Caller: identity.Key{2}, ID: job.ID}) {
		t.Error("another caller reads the log")
	}

	log = must(d.Create(job))
	defer log.Close()
	log.Append("more\n")
	wantPage(t, d, 7, 100, events.Page{Text: "語\nmore\n", Next: 16})
}

func TestALongLogKeepsItsEnd(t *testing.T) {
	d := must(Open(t.TempDir()))
	log := must(d.Create(job))
	random := rand.New(rand.NewSource(1))
	var all strings.Builder
	for i := range 60 {
		text := strings.Repeat("🙂語"+strconv.Itoa(i), random.Intn(20000))
		if i == 50 {
			text = strings.Repeat("語", segmentBytes*2/3+5)
		}
		all.WriteString(text)
		log.Append(text)
	}
	log.Close()

	page := must(d.Read(job, 0, 10))
	skipped := page.Skipped
	var kept strings.Builder
	for page.Text != "" {
		kept.WriteString(page.Text)
		limit := 4 + random.Intn(300000)
		if page = must(d.Read(job, page.Next, limit)); len(page.Text) > limit || page.Skipped > 0 {
			t.Fatalf("a page of %d for a limit of %d skips %d", len(page.Text), limit, page.Skipped)
		}
	}
	if kept.String() != all.String()[skipped:] || kept.Len() < 4<<20-16 || kept.Len() > 5<<20 {
		t.Errorf("%d bytes skipped and %d kept of %d", skipped, kept.Len(), all.Len())
	}
}

func TestAFailedWriteLeavesACountedGap(t *testing.T) {
	d := must(Open(t.TempDir()))
	log := must(d.Create(job))
	defer log.Close()
	log.Append("one\n")
	log.file.Close()
	log.Append("lost\n")
	log.Append("two\n")
	wantPage(t, d, 0, 100, events.Page{Text: "one\n", Next: 4})
	wantPage(t, d, 4, 100, events.Page{Text: "two\n", Skipped: 5, Next: 13})
}

func TestADamagedFileIsReadSanitised(t *testing.T) {
	d := must(Open(t.TempDir()))
	must(d.Create(job)).Close()
	if err := os.WriteFile(segment{}.path(d.folder(job)), []byte("a\x00\xe8"), 0o600); err != nil {
		t.Fatal(err)
	}
	wantPage(t, d, 0, 100, events.Page{Text: "a\uFFFD\uFFFD", Next: 3})
}

func TestAFollowerMissesNothing(t *testing.T) {
	d := must(Open(t.TempDir()))
	log := must(d.Create(job))
	var writers sync.WaitGroup
	for _, line := range []string{"out 語\n", "err 語\n"} {
		writers.Go(func() {
			for range 500 {
				log.Append(line)
			}
		})
	}
	var got string
	for len(got) < 1000*len("out 語\n") {
		changed := log.Changed()
		page := must(d.Read(job, int64(len(got)), 100))
		if got += page.Text; page.Text == "" {
			<-changed
		}
	}
	writers.Wait()
	if strings.Count(got, "out 語\n") != 500 || strings.Count(got, "err 語\n") != 500 {
		t.Errorf("got %q", got)
	}
	changed := log.Changed()
	log.Close()
	<-changed
	<-log.Changed()
}

func TestSweepSparesLiveAndRecentLogs(t *testing.T) {
	d := must(Open(t.TempDir()))
	live := events.Ref{ID: "server"}
	defer must(d.Create(live)).Close()
	must(d.Create(job)).Close()
	d.Sweep(time.Now().Add(Retention - time.Hour))
	if !exists(d, job) {
		t.Error("a recent log is gone")
	}
	d.Sweep(time.Now().Add(Retention + time.Hour))
	if entries := must(os.ReadDir(d.path)); exists(d, job) || len(entries) != 1 {
		t.Errorf("the sweep left %v", entries)
	}
}

func TestTheOldestLogsGoWhenTheTotalIsTooLarge(t *testing.T) {
	d := must(Open(t.TempDir()))
	refs := []events.Ref{{ID: "c"}, {ID: "a"}, {ID: "b"}}
	for i, ref := range refs {
		must(d.Create(ref)).Close()
		path, ended := segment{}.path(d.folder(ref)), time.Now().Add(time.Duration(i-10)*time.Hour)
		err := errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, maxTotalBytes*2/5), // sparse
			os.Chtimes(path, ended, ended), os.Chtimes(d.folder(ref), ended, ended))
		if err != nil {
			t.Fatal(err)
		}
	}
	d.unswept = sweepAfterBytes
	must(d.Create(job)).Close()
	if exists(d, refs[0]) || !exists(d, refs[1]) || !exists(d, refs[2]) || !exists(d, job) {
		t.Errorf("the sweep left %v", must(os.ReadDir(d.path)))
	}
}
