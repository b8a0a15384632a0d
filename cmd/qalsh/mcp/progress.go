package mcp

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"qalsh/events"
	"qalsh/events/text"
)

const (
	progressEvery = 2 * time.Second
	// glanceTimeout bounds a look at a running request, so that a silent host cannot hold a call past its client's patience.
	glanceTimeout = 3 * time.Second
	// askTimeout bounds a question that a healthy host answers at once.
	askTimeout = 30 * time.Second
	// tailBytes is how much of the output so far a call returns, and progressBytes how much its progress shows.
	tailBytes     = 8 << 10
	progressBytes = 200
)

var errStillGoing = errors.New("the request has not ended")

// look returns where a request stands, with the end of its output.
type look func(context.Context) (*events.Result, error)

func briefly(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, askTimeout, errors.New("the host did not answer in time"))
}

// await waits for done, and reports progress meanwhile: now and then, and when nudged.
// It returns errStillGoing once limit has passed.
func (s *Server) await(ctx context.Context, c *call, limit time.Duration, done, nudge <-chan struct{}, standing look) error {
	began := time.Now()
	ctx, cancel := context.WithTimeoutCause(ctx, limit, errStillGoing)
	defer cancel()
	token := c.request.Params.GetProgressToken()
	var tick <-chan time.Time
	if token == nil {
		nudge = nil
	} else {
		tick = time.Tick(min(progressEvery, s.config.Wait/4))
	}
	for count := 1; ; count++ {
		select {
		case <-done:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-tick:
		case <-nudge:
		}
		if result := glance(ctx, "", standing); underWay(result.Status) && ctx.Err() == nil {
			progress := &sdk.ProgressNotificationParams{ProgressToken: token, Progress: float64(count), Message: describeProgress(result, time.Since(began))}
			if err := c.request.Session.NotifyProgress(ctx, progress); err != nil {
				s.config.Log.Debug("cannot report progress", "error", err)
			}
		}
	}
}

// glance always has an answer: a request that cannot be looked at has not been seen to end.
func glance(ctx context.Context, id string, standing look) *events.Result {
	ctx, cancel := context.WithTimeout(ctx, glanceTimeout)
	defer cancel()
	result, err := standing(ctx)
	if err != nil {
		return &events.Result{ID: id, Outcome: events.Outcome{Status: events.Running, Notes: []string{"its output so far is not available: " + err.Error()}}}
	}
	return result
}

func describeProgress(result *events.Result, waited time.Duration) string {
	message := fmt.Sprintf("%s after %s", result.Status, waited.Round(time.Second))
	if result.ID != "" {
		message += ", job_id " + result.ID
	}
	for _, note := range result.Notes {
		message += "; " + text.Visible(note)
	}
	if output := strings.TrimSpace(result.Stdout); output != "" {
		message += "; last printed: " + text.Quote(text.Clip(output[strings.LastIndexByte(output, '\n')+1:], progressBytes))
	}
	return message
}
