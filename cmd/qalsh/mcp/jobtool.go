package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"qalsh/bus/client"
	"qalsh/events"
)

// logPageBytes is how much of a job's log one call reads, give or take one of the device's pages.
const logPageBytes = 32 << 10

func (s *Server) jobTool(ctx context.Context, c *call) *reply {
	s.order.pass()
	followed := s.jobs.find(c.jobID)
	host, err := s.hosts.resolve(ctx, cmp.Or(c.host, followed.host))
	if err := cmp.Or(err, checkShell(c.shellID), c.checkJobID()); err != nil {
		return failure(err)
	}
	if c.shell = cmp.Or(c.shellID, followed.shell); c.shell == newShell {
		c.shell = followed.shell
	}
	s.adopt(c)

	var r *reply
	switch c.verb {
	case events.JobList:
		return s.listJobs(ctx, host)
	case events.JobWait:
		r = replyOf(s.waitJob(ctx, c, host))
	case events.JobOutput:
		r = s.readJob(ctx, c, host)
	case events.JobCancel:
		asking, cancel := briefly(ctx)
		defer cancel()
		r = replyOf(s.client.CancelJob(asking, host, c.jobID))
	}
	r.ID, r.Device = c.jobID, host
	if r.Error == "" && !underWay(r.Status) && !c.unheard(ctx) {
		s.jobs.collect(c.shell, c.jobID)
	}
	return r
}

func (c *call) checkJobID() error {
	switch {
	case c.verb == events.JobList:
		return nil
	case c.jobID == "":
		return fmt.Errorf("%s needs a job_id; the action list shows them", c.verb)
	}
	return events.CheckID(c.jobID)
}

func (s *Server) listJobs(ctx context.Context, host string) *reply {
	ctx, cancel := briefly(ctx)
	defer cancel()
	jobs, err := s.client.Jobs(ctx, host)
	if err != nil {
		return failure(err)
	}
	r := &reply{Device: host, Jobs: []listedJob{}}
	for _, job := range jobs {
		r.Jobs = append(r.Jobs, listedJob{ID: job.ID, Status: job.Status, Exit: job.Exit, Command: job.Action.String(), Received: job.Received})
	}
	return r
}

// waitJob only watches: if the call is cancelled, the job goes on.
func (s *Server) waitJob(ctx context.Context, c *call, host string) (*events.Result, error) {
	var (
		result *events.Result
		err    error
		done   = make(chan struct{})
	)
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		defer close(done)
		result, err = s.client.WaitJob(waiting, host, c.jobID)
	}()
	standing := func(ctx context.Context) (*events.Result, error) {
		result, _, err := s.readLog(ctx, host, c.jobID, -tailBytes)
		return result, err
	}
	limit := s.config.Wait
	if c.timeout > 0 {
		limit = min(limit, c.timeout.Duration())
	}
	if errors.Is(s.await(ctx, c, limit, done, nil, standing), errStillGoing) {
		if sofar := glance(ctx, c.jobID, standing); underWay(sofar.Status) {
			return sofar, nil
		}
		// It ended just now, so its whole result is on the way.
		if err := s.await(ctx, c, glanceTimeout, done, nil, standing); err != nil {
			return nil, fmt.Errorf("the job has ended, but its result has not come; wait again: %w", err)
		}
	}
	<-done
	return result, err
}

func (s *Server) readJob(ctx context.Context, c *call, host string) *reply {
	ctx, cancel := briefly(ctx)
	defer cancel()
	offset := int64(-logPageBytes)
	if c.offset != nil {
		offset = *c.offset
	}
	result, next, err := s.readLog(ctx, host, c.jobID, offset)
	r := replyOf(result, err)
	if err == nil {
		r.Next, r.isError = &next, false
	}
	return r
}

var errPageFull = errors.New("the page is full")

// readLog returns where a job stands, with a page of its log as Stdout, and the offset that follows it.
func (s *Server) readLog(ctx context.Context, host, id string, offset int64) (_ *events.Result, next int64, _ error) {
	var log strings.Builder
	result := &events.Result{ID: id, Device: host}
	next = max(offset, 0)
	job, err := s.client.JobOutput(ctx, host, id, client.OutputOptions{Offset: offset}, func(page client.Page) error {
		if log.Len() >= logPageBytes {
			return errPageFull
		}
		log.WriteString(page.Text)
		next, result.Redacted = page.Next, result.Redacted || page.Redacted
		result.Dropped += page.Skipped
		return nil
	})
	if errors.Is(err, errPageFull) {
		result.Notes = []string{"the log goes on from next_offset"}
		job, err = s.client.JobOutput(ctx, host, id, client.OutputOptions{Offset: -1}, func(client.Page) error { return nil })
	}
	if err != nil {
		return nil, 0, err
	}
	result.Status, result.Exit, result.Stdout = job.Status, job.Exit, log.String()
	if job.Status == events.Pending {
		result.Notes = append(result.Notes, "it waits for approval, or for its turn")
	}
	return result, next, nil
}
