package client

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"qalsh/events"
)

const (
	// progressTimeout is how long Progress waits for the output so far.
	progressTimeout = 3 * time.Second
	// maxEndedUnseen bounds the started calls that are remembered because no device can tell how they ended.
	maxEndedUnseen = 256
)

// Call is a request that Start began.
type Call struct {
	client     *Client
	device, id string
	fresh      bool
	began      events.Time
	cancel     context.CancelFunc
	done       chan struct{}
	result     *events.Result
	err        error
}

// Start is Do in the background, for a caller that may stop waiting without
// wanting the request stopped. It does not block, and has taken the request's
// place in its chat when it returns. Later requests in the chat wait for this
// one to end, whether or not anyone waits for it. WaitJob, CancelJob and
// JobOutput know its id even before the device does.
func (c *Client) Start(r Request) *Call {
	t := c.plan(r, nil)
	ctx, cancel := context.WithCancel(context.Background())
	call := &Call{client: c, device: t.Device, id: t.ID, fresh: t.fresh, began: events.Now(), cancel: cancel, done: make(chan struct{})}
	c.started.add(call)
	go func() {
		defer cancel()
		call.result, call.err = c.perform(ctx, t)
		c.started.end(call)
		close(call.done)
	}()
	return call
}

// ID is the request's id, which is also its job's.
func (c *Call) ID() string { return c.id }

// Device is the device that the request is for.
func (c *Call) Device() string { return c.device }

// Done is closed when Wait would not block.
func (c *Call) Done() <-chan struct{} { return c.done }

// Cancel stops the request, and does not block. Wait gives the result.
func (c *Call) Cancel() { c.cancel() }

// Wait returns what Do would. If ctx ends first it returns ctx.Err(), and the request goes on.
func (c *Call) Wait(ctx context.Context) (*events.Result, error) {
	select {
	case <-c.done:
	case <-ctx.Done():
	}
	if !c.ended() {
		return nil, ctx.Err()
	}
	if c.err != nil {
		return nil, c.err
	}
	result := cloneResult(c.result) // several may wait
	return &result, nil
}

func (c *Call) ended() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// Progress returns what Wait would, if the call has ended. Otherwise it returns
// a RUNNING or PENDING result whose Stdout is the last tailBytes of both streams so far.
func (c *Call) Progress(ctx context.Context, tailBytes int64) (*events.Result, error) {
	if c.ended() {
		return c.Wait(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, progressTimeout)
	defer cancel()
	result := &events.Result{ID: c.id, Device: c.device, Outcome: events.Outcome{Status: events.Running}}
	var output strings.Builder
	var job *events.Job
	l, err := c.client.reach(c.device)
	if err == nil {
		job, err = c.client.readOutput(ctx, l, c.id, OutputOptions{Offset: -max(tailBytes, 1)}, func(page Page) error {
			result.Redacted = result.Redacted || page.Redacted
			if len(c.client.cosigners) == 0 { // no receipt covers a page
				output.WriteString(page.Text)
			}
			return nil
		})
	}
	if err == nil && !unfinished(job.Status) {
		_, _ = c.Wait(ctx) // its answer is on the way
	}
	result.Stdout = output.String()
	switch {
	case c.ended():
		return c.Wait(ctx)
	case errors.Is(err, ErrNotFound):
		result.Status = events.Pending
		note(result, "it has not reached the device yet; requests in one chat go one after another")
	case err != nil:
		note(result, "its output so far could not be read: %v", err)
	case job.Status == events.Pending:
		result.Status = events.Pending
		note(result, "it waits for approval, or for its turn")
	}
	return result, nil
}

type callKey struct{ device, id string }

// startedCalls finds a Call by its id, while the device may not know it.
type startedCalls struct {
	mu     sync.Mutex
	calls  map[callKey]*Call
	unseen []*Call // ended with a result that has no receipt, oldest first
}

func (s *startedCalls) add(call *Call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.calls == nil {
		s.calls = map[callKey]*Call{}
	}
	if key := (callKey{call.device, call.id}); s.calls[key] == nil || slices.Contains(s.unseen, s.calls[key]) {
		s.calls[key] = call
	}
}

func (s *startedCalls) end(call *Call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// An id that the caller chose may be an earlier request's, and then the device knows best.
	if call.fresh && call.err == nil && call.result.Transcript == nil && !unfinished(call.result.Status) {
		if s.unseen = append(s.unseen, call); len(s.unseen) <= maxEndedUnseen {
			return
		}
		call, s.unseen = s.unseen[0], s.unseen[1:]
	}
	if key := (callKey{call.device, call.id}); s.calls[key] == call {
		delete(s.calls, key)
	}
}

func (s *startedCalls) find(device, id string) *Call {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls[callKey{device, id}]
}
