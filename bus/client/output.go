package client

import (
	"context"
	"errors"
	"math"
	"strings"
	"time"

	"qalsh/events"
)

const (
	// maxHeldLine is how much of an unfinished line is kept from the hooks, to give it to them whole.
	maxHeldLine = 1 << 20
	// queuedPause is how often a follower asks about a started call that the device does not have yet.
	queuedPause = 200 * time.Millisecond
)

// OutputOptions says which part of a job's log to read.
type OutputOptions struct {
	Offset int64 // negative counts from the end
	Follow bool  // go on until the job ends
}

// Page is a piece of a job's log, after middleware.
type Page struct {
	events.Page
	// Redacted is set when middleware changed or withheld the text.
	Redacted bool `json:"redacted,omitempty"`
}

// JobOutput hands a request's log to each, page by page, and returns where the
// request then stands. Pages are sanitised, but no receipt covers them. Where
// middleware sees results, pages hold whole lines, so that no offset cuts a secret in two.
func (c *Client) JobOutput(ctx context.Context, device, id string, options OutputOptions, each func(Page) error) (*events.Job, error) {
	l, err := c.reachJob(device, id)
	if err != nil {
		return nil, err
	}
	if len(c.cosigners) > 0 {
		return nil, explain(ErrNotCosigned, "no receipt covers a job's log, and this agent demands cosigners: `qalsh job wait %s %s` shows the result", l.pin.Device, id)
	}
	for {
		call := c.started.find(l.pin.Device, id)
		job, err := c.readOutput(ctx, l, id, options, each)
		switch {
		case call == nil || !errors.Is(err, ErrNotFound):
			return job, err
		case call.ended() && call.err != nil:
			return nil, call.err
		case call.ended() && call.result.Transcript == nil && !unfinished(call.result.Status):
			return &events.Job{ID: id, Status: call.result.Status, Received: call.began}, nil
		case !options.Follow:
			return &events.Job{ID: id, Status: events.Pending, Received: call.began}, nil
		}
		select {
		case <-time.After(queuedPause):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (c *Client) readOutput(ctx context.Context, l *link, id string, options OutputOptions, each func(Page) error) (*events.Job, error) {
	offset := options.Offset
	var lines *wholeLines
	if c.seesResults() {
		// One byte more shows whether the offset is at the start of a line.
		if lines = (&wholeLines{}); offset != 0 {
			lines.midLine, lines.fromEnd = true, offset < 0
			offset = max(offset, math.MinInt64+1) - 1
		}
	}
	var job *events.Job
	e := &errand{call: func() (*events.Call, error) {
		return &events.Call{Job: &events.JobCall{Verb: events.JobOutput, ID: id, Offset: offset, Follow: options.Follow}}, nil
	}}
	e.each = func(_ *exchange, r *reply) error {
		if err := r.refused(); err != nil {
			return err
		}
		if !r.More {
			if job = r.Job; job == nil || job.ID != id || l.checkJob(job) != nil {
				return l.unexpected()
			}
		}
		page := Page{Page: events.Page{Next: max(offset, 0)}}
		if r.Page != nil {
			page.Page, offset = *r.Page, r.Page.Next // where to go on after a reconnection
		}
		if lines != nil {
			page.Page = lines.cut(page.Page, job != nil && !unfinished(job.Status))
			c.completePage(ctx, l, id, &page)
		}
		if r.Page == nil && page.Text == "" {
			return nil
		}
		return each(page)
	}
	if err := l.run(ctx, e); err != nil {
		return nil, err
	}
	return job, nil
}

func (c *Client) completePage(ctx context.Context, l *link, id string, page *Page) {
	if page.Text == "" {
		return
	}
	result := &events.Result{ID: id, Device: l.pin.Device, Outcome: events.Outcome{Status: events.Running}, Output: events.Output{Stdout: page.Text}}
	if c.completed(ctx, l.pin.Device, &events.Action{}, result, true) {
		result.Stdout = "[" + result.Notes[0] + "]\n"
	}
	page.Text, page.Redacted = result.Stdout, result.Redacted
}

// wholeLines moves the edges of pages to the ends of lines.
type wholeLines struct {
	midLine bool // what comes next, up to a newline, is the rest of a line
	fromEnd bool // the first page may start at the log's start, which is a line's too
	held    string
}

func (w *wholeLines) cut(page events.Page, last bool) events.Page {
	if w.fromEnd && page.Next == int64(len(page.Text)) {
		w.midLine = false
	}
	w.fromEnd = false
	if page.Skipped > 0 {
		w.midLine, page.Skipped, w.held = true, page.Skipped+int64(len(w.held)), ""
	}
	if w.midLine {
		var found bool
		_, page.Text, found = strings.Cut(page.Text, "\n")
		w.midLine = !found
	}
	page.Text, w.held = w.held+page.Text, ""
	if end := strings.LastIndexByte(page.Text, '\n') + 1; !last && len(page.Text)-end <= maxHeldLine {
		page.Text, w.held = page.Text[:end], page.Text[end:]
	}
	page.Next -= int64(len(w.held))
	return page
}
