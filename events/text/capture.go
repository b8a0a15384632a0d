package text

import (
	"bytes"
	"slices"
	"sync"
)

const (
	// stepBytes is how much of a write is sanitised at a time.
	stepBytes = 32 << 10
	// maxCaptureBytes bounds any cap, so that no sum of lengths overflows.
	maxCaptureBytes = 1 << 29
	// maxSearchedBytes, or the cap if that is higher, is the longest line that is
	// held for redaction. A longer one is withheld: no part of it is known to be safe.
	maxSearchedBytes = 1 << 20
	withheldLine     = mask + " (a line too long to search for secrets)"
)

// CaptureConfig says what a Capture keeps, and whom it tells.
type CaptureConfig struct {
	// MaxBytes caps the text as it is after sanitising and redaction.
	MaxBytes int64
	// Truncate keeps the head, a line that counts what was dropped, and the
	// tail. Otherwise the first MaxBytes are kept.
	Truncate bool
	Redactor *Redactor
	// OnCap, unless Truncate is set, is called once, when the cap is passed.
	// With a Redactor, that is known only at the end of a line.
	OnCap func()
	// Lines gets all the text, whatever the cap drops, in batches as lines
	// complete. A very long line comes in pieces. It must not call the Capture.
	Lines func(text string)
}

// Capture sanitises, redacts and caps one stream as it is written, in that
// order and in bounded memory. It is safe for concurrent use.
type Capture struct {
	config CaptureConfig

	mu        sync.Mutex
	sanitiser sanitiser
	excerpt   excerpt
	finished  bool

	unsearched  []byte // the start of a line, held until the Redactor can see all of it
	withholding bool   // the current line was too long for that
	withheld    int64
}

// NewCapture returns an empty Capture.
func NewCapture(config CaptureConfig) *Capture {
	limit := int(min(max(config.MaxBytes, 0), maxCaptureBytes))
	return &Capture{config: config, excerpt: excerpt{limit: limit, withTail: config.Truncate}}
}

// Write takes raw output, and never fails. After Finish it has no effect.
func (c *Capture) Write(p []byte) (int, error) {
	c.advance(func() {
		for at := 0; at < len(p); at += stepBytes {
			c.aimAtCap()
			c.sanitiser.write(p[at:min(at+stepBytes, len(p))])
			c.passSettled()
		}
	})
	return len(p), nil
}

// Peek returns the text so far. With a Redactor it leaves out an unfinished
// line, which may hold half of a secret.
func (c *Capture) Peek() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	view := c.excerpt
	if c.config.Redactor == nil {
		view.kept = slices.Clone(view.kept)
		view.add(c.sanitiser.out)
	}
	text, _ := view.text()
	return text
}

// Finish ends the stream. It returns the text, how many bytes of text were
// left out of it, and whether any were.
func (c *Capture) Finish() (text string, dropped int64, capped bool) {
	c.advance(func() {
		c.aimAtCap()
		c.sanitiser.end()
		c.passSettled()
		c.redactHeld()
		c.finished = true
	})
	// Nothing changes once it has finished, so no lock is needed.
	text, dropped = c.excerpt.text()
	return text, dropped + c.withheld, c.capped()
}

// advance makes a change under the lock, and calls OnCap outside it.
func (c *Capture) advance(change func()) {
	c.mu.Lock()
	before := c.capped()
	if !c.finished {
		change()
	}
	passed := c.capped() && !before
	c.mu.Unlock()
	if passed && !c.config.Truncate && c.config.OnCap != nil {
		c.config.OnCap()
	}
}

func (c *Capture) capped() bool { return c.excerpt.overflowed() || c.withheld > 0 }

// aimAtCap tells the sanitiser where an unfinished line would pass the cap.
func (c *Capture) aimAtCap() {
	if !c.config.Truncate && c.config.Redactor == nil {
		c.sanitiser.capAt = int(max(int64(c.excerpt.limit)+1-c.excerpt.total, 0))
	}
}

func (c *Capture) passSettled() {
	settled := c.sanitiser.out[:c.sanitiser.settled]
	if c.config.Redactor == nil {
		c.keep(settled)
	} else {
		c.redactLines(settled)
	}
	c.sanitiser.discardSettled()
}

// redactLines passes on whole lines only, so that no boundary splits a secret.
func (c *Capture) redactLines(p []byte) {
	end := bytes.IndexByte(p, '\n')
	if end < 0 {
		c.hold(p)
		return
	}
	c.hold(p[:end]) // only the first line can be too long: a step is far shorter than the bound
	c.withholding = false
	last := bytes.LastIndexByte(p, '\n') + 1
	c.unsearched = append(c.unsearched, p[end:last]...)
	c.redactHeld()
	c.hold(p[last:])
}

func (c *Capture) hold(piece []byte) {
	switch length := len(c.unsearched) + len(piece); {
	case c.withholding:
		c.withheld += int64(len(piece))
	case length <= max(maxSearchedBytes, c.excerpt.limit):
		c.unsearched = append(c.unsearched, piece...)
	default:
		c.unsearched, c.withholding = c.unsearched[:0], true
		c.withheld += int64(length)
		c.keep([]byte(withheldLine))
		c.excerpt.closed = true
	}
}

func (c *Capture) redactHeld() {
	c.keep([]byte(c.config.Redactor.Redact(string(c.unsearched))))
	c.unsearched = c.unsearched[:0]
}

func (c *Capture) keep(p []byte) {
	if len(p) == 0 {
		return
	}
	c.excerpt.add(p)
	if c.config.Lines != nil {
		c.config.Lines(string(p))
	}
}
