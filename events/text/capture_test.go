package text

import (
	"bytes"
	"fmt"
	"io"
	"math/rand"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
)

type captured struct {
	text, lines string
	dropped     int64
	capped      bool
	alarms      int
}

// capture writes raw in pieces of the sizes that next gives.
func capture(config CaptureConfig, raw string, next func() int) (got captured) {
	var lines strings.Builder
	config.Lines = func(text string) { lines.WriteString(text) }
	config.OnCap = func() { got.alarms++ }
	c := NewCapture(config)
	for raw != "" {
		n := min(next(), len(raw))
		feed(c, raw[:n])
		raw = raw[n:]
	}
	got.text, got.dropped, got.capped = c.Finish()
	got.lines = lines.String()
	return got
}

func feed(w io.Writer, raw string) {
	if n, err := io.WriteString(w, raw); n != len(raw) || err != nil {
		panic("a capture must take every write")
	}
}

func atOnce() int { return 1 << 30 }

func TestStreamingEqualsOneShot(t *testing.T) {
	random := rand.New(rand.NewSource(2))
	redactors := []*Redactor{nil, mustRedactor(t, "hunter2", "key=*", `\d{4}$`)}
	countLine := regexp.MustCompile(`\[(\d+) bytes dropped\]\n`)
	for i := range 8000 {
		raw := randomOutput(random)
		config := CaptureConfig{MaxBytes: random.Int63n(150), Truncate: i&1 == 0, Redactor: redactors[i>>1&1]}
		if i%5 == 0 {
			config.MaxBytes = 1 << 20
		}
		got := capture(config, raw, func() int { return random.Intn(6) + len(raw)/1000*random.Intn(2) })
		check := func(ok bool, rule string) {
			if !ok {
				t.Fatalf("%s: %+v on %q gives %#v", rule, config, raw, got)
			}
		}
		check(got == capture(config, raw, atOnce), "the split changes nothing")
		check(IsSanitised(got.text) && int64(len(got.text)) <= config.MaxBytes, "sanitised and within the cap")
		check(got.capped == (int64(len(got.lines)) > config.MaxBytes), "capped when the text passes the cap")
		check((got.alarms == 1) == (got.capped && !config.Truncate) && got.alarms < 2, "OnCap is called once")
		if config.Truncate || config.Redactor != nil || !got.capped { // else a drawing at the cap is kept
			check(got.lines == config.Redactor.Redact(Sanitise(raw)), "Lines gets the whole text")
		}
		switch at := countLine.FindStringSubmatchIndex(got.text); {
		case !got.capped:
			check(got.text == got.lines && got.dropped == 0, "all is kept")
		case !config.Truncate:
			check(strings.HasPrefix(got.lines, got.text) && int64(len(got.text)) > config.MaxBytes-4, "the head is kept")
			check(got.dropped == int64(len(got.lines)-len(got.text)), "the rest is counted")
		case at == nil:
			check(config.MaxBytes < 30 && strings.HasSuffix(got.lines, got.text), "only a tiny cap has no count")
		default:
			head, tail := got.text[:at[0]], got.text[at[1]:]
			check(got.text[at[2]:at[3]] == strconv.FormatInt(got.dropped, 10), "the line gives the count")
			kept := len(got.lines) - int(got.dropped) - len(tail)
			check(strings.TrimSuffix(head, "\n") == strings.TrimSuffix(got.lines[:kept], "\n"), "the head is kept")
			check(strings.HasSuffix(got.lines, tail), "the tail is kept")
		}
	}
}

func TestRedrawsReachNoCap(t *testing.T) {
	var raw strings.Builder
	for i := 1; i <= 20000; i++ {
		fmt.Fprintf(&raw, "\rstep %d of 20000", i)
	}
	got := capture(CaptureConfig{MaxBytes: 100}, raw.String()+"\n", func() int { return 4096 })
	if want := "step 20000 of 20000" + drawingsNote(19999) + "\n"; got.text != want || got.capped || got.alarms > 0 {
		t.Errorf("got %#v", got)
	}
}

func TestTruncateKeepsWholeLinesAtBothEnds(t *testing.T) {
	var raw strings.Builder
	for i := 1; i <= 200000; i++ {
		fmt.Fprintln(&raw, i)
	}
	raw.WriteString("LAST\n")
	got := capture(CaptureConfig{MaxBytes: 65536, Truncate: true}, raw.String(), func() int { return 4096 })
	head, tail, found := strings.Cut(got.text, droppedLine(got.dropped))
	if !found || len(got.text) < 65000 || len(head)+int(got.dropped)+len(tail) != raw.Len() ||
		!strings.HasPrefix(raw.String(), head) || !strings.HasSuffix(raw.String(), "\n"+tail) {
		t.Errorf("a head of %d, %d dropped and a tail of %d", len(head), got.dropped, len(tail))
	}
}

func TestOnCapDoesNotWaitForANewline(t *testing.T) {
	var c *Capture
	var seen []string
	c = NewCapture(CaptureConfig{MaxBytes: 5, OnCap: func() { seen = append(seen, c.Peek()) }})
	feed(c, "12345")
	if len(seen) > 0 {
		t.Fatal("reaching the cap is not passing it")
	}
	feed(c, "6")
	if len(seen) != 1 || seen[0] != "12345" {
		t.Fatalf("OnCap saw %q", seen)
	}
}

func TestNoCutRevealsPartOfASecret(t *testing.T) {
	const secret = "QZQZQZQZQZQZ"
	redactor := mustRedactor(t, `[QZ]{12}`)
	// The second place is where a long line stops being held for redraws.
	for _, before := range []int{20, maxDrawingBytes - 6} {
		raw := strings.Repeat("a", before) + secret + " and " + secret + "\n"
		for extra := range 40 {
			for _, truncate := range []bool{false, true} {
				c := NewCapture(CaptureConfig{MaxBytes: int64(before + extra), Truncate: truncate, Redactor: redactor})
				cut := min(before+extra, len(raw))
				feed(c, raw[:cut])
				early := c.Peek()
				feed(c, raw[cut:])
				if text, _, _ := c.Finish(); strings.ContainsAny(early+text, "QZ") {
					t.Fatalf("a cut at %d+%d shows part of the secret", before, extra)
				}
			}
		}
	}
}

func TestALineTooLongToSearchIsWithheld(t *testing.T) {
	long := "hunter2" + strings.Repeat("x", maxSearchedBytes) + "password"
	config := CaptureConfig{MaxBytes: 1000, Redactor: mustRedactor(t, "*password")}
	for truncate, want := range map[bool]string{true: "a\n" + withheldLine + "\nb\n", false: "a\n" + withheldLine} {
		config.Truncate = truncate
		got := capture(config, "a\n"+long+"\nb\n", atOnce)
		if got.text != want || !got.capped || got.dropped < int64(len(long)) || strings.Contains(got.lines, "hunter2") {
			t.Errorf("truncate %v: %q, dropped %d", truncate, got.text, got.dropped)
		}
	}
}

func TestAnEndlessLineTakesBoundedMemory(t *testing.T) {
	zeros := make([]byte, 1<<20)
	for _, redactor := range []*Redactor{nil, mustRedactor(t, "hunter2")} {
		for _, truncate := range []bool{false, true} {
			alarmed := false
			c := NewCapture(CaptureConfig{MaxBytes: 65536, Truncate: truncate, Redactor: redactor, OnCap: func() { alarmed = true }})
			for range 2 {
				feed(c, string(zeros))
			}
			if held := cap(c.sanitiser.out) + cap(c.unsearched) + cap(c.excerpt.kept); held > 2*maxSearchedBytes {
				t.Errorf("%d bytes are held", held)
			}
			if alarmed == truncate {
				t.Errorf("truncate %v: OnCap called is %v", truncate, alarmed)
			}
		}
	}
}

func TestLinesComeAsTheyComplete(t *testing.T) {
	var batches []string
	c := NewCapture(CaptureConfig{MaxBytes: 100, Lines: func(text string) { batches = append(batches, text) }})
	feed(c, "one\ntwo\nthr")
	if got := c.Peek(); got != "one\ntwo\nthr" {
		t.Errorf("Peek gives %q", got)
	}
	feed(c, "ee\r")
	feed(c, "\nfour")
	c.Finish()
	feed(c, "late\n")
	if text, _, _ := c.Finish(); text != "one\ntwo\nthree\nfour" || strings.Join(batches, "|") != "one\ntwo\n|three\n|four" {
		t.Errorf("%q in batches %q", text, batches)
	}
}

func TestPeekBesideWrite(t *testing.T) {
	c := NewCapture(CaptureConfig{MaxBytes: 200, Truncate: true})
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() {
		for range 2000 {
			feed(c, "語語\n語")
		}
	})
	for range 2000 {
		if text := c.Peek(); len(text) > 200 || !IsSanitised(text) {
			t.Fatalf("Peek gives %q", text)
		}
	}
}

func TestTinyOutputAllocatesLittle(t *testing.T) {
	for raw, most := range map[string]float64{"": 1, "up 3 days\n": 5} {
		p := []byte(raw)
		n := testing.AllocsPerRun(10, func() {
			c := NewCapture(CaptureConfig{MaxBytes: 8 << 20})
			_, _ = c.Write(p)
			c.Finish()
		})
		if n > most {
			t.Errorf("%q: %v allocations", raw, n)
		}
	}
}

func BenchmarkCapture(b *testing.B) {
	for _, c := range []struct {
		name, unit string
		redact     []string
	}{
		{"yes", "y\n", nil},
		{"zeros", "\x00", nil},
		{"redacted", "GET /index.html 200\n", []string{"password=*", `ghp_\w{36}`}},
	} {
		b.Run(c.name, func(b *testing.B) {
			p := bytes.Repeat([]byte(c.unit), 64<<10/len(c.unit))
			w := NewCapture(CaptureConfig{MaxBytes: 65536, Truncate: true, Redactor: mustRedactor(b, c.redact...)})
			b.SetBytes(int64(len(p)))
			for b.Loop() {
				_, _ = w.Write(p)
			}
		})
	}
}
