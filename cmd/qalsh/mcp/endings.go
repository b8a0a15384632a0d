package mcp

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"qalsh/bus/client"
)

const (
	endingLevel = "notice"
	// endingBytes is how much of each stream comes with a job's end.
	endingBytes = 2 << 10
	// maxEndings keeps one result small. The rest come with the next.
	maxEndings = 16
	// adoptionGrace is how long a result waits for the end of a job that an earlier server started.
	adoptionGrace = 500 * time.Millisecond
	// redialEvery paces the wait for a job whose host cannot be reached.
	redialEvery = 5 * time.Second
)

// follow watches a job that a call has handed back. A foreground command is
// stopped with the server, since nobody would be left to wait for it.
func (s *Server) follow(j *job, started *client.Call, async bool) {
	if err := s.jobs.mark(j, time.Now()); err != nil {
		s.config.Log.Warn("cannot record a job, so its chat will have to ask how it ended", "req_id", j.id, "error", err)
	}
	held := s.jobs.add(j)
	s.working.Go(func() { // the call itself is still counted, so this cannot race with Close
		result, err := started.Wait(s.life)
		switch {
		case s.life.Err() != nil && !async:
			if _, err := halt(started); err != nil {
				s.config.Log.Warn("a command may still be running", "error", err)
			}
		case !held:
		case err == nil && !underWay(result.Status):
			s.announce(j, replyOf(result, nil))
		default:
			s.watch(j, err)
		}
	})
}

// adopt takes up the jobs that a call's chat left with an earlier server.
func (s *Server) adopt(c *call) {
	if c.shell == "" {
		return
	}
	for _, j := range s.jobs.marked(c.shell) {
		if j.session = c.request.Session; s.jobs.add(j) {
			s.working.Go(func() { s.watch(j, nil) })
		}
	}
}

// watch asks the host for a job's end. failed is the error, if any, with which its request ended here.
func (s *Server) watch(j *job, failed error) {
	if lost, ok := errors.AsType[*client.Error](failed); ok && !lost.MayHaveRun {
		s.announce(j, failure(failed))
		return
	}
	for s.life.Err() == nil {
		switch result, err := s.client.WaitJob(s.life, j.host, j.id); {
		case err == nil:
			s.announce(j, replyOf(result, nil))
			return
		case s.life.Err() == nil && !errors.Is(err, client.ErrUnreachable):
			s.announce(j, unknown(fmt.Errorf("the job may still be running, but cannot be followed: %w", err)))
			return
		}
		select {
		case <-time.After(redialEvery):
		case <-s.life.Done():
		}
	}
}

// announce keeps a job's end for its chat's next result, and notifies the client that started it.
func (s *Server) announce(j *job, ending *reply) {
	ending.ID, ending.JobID, ending.Device, ending.Shell = j.id, j.id, j.host, j.shell
	ending.keepEnd()
	session := j.session
	j.ending, j.session = ending, nil
	close(j.ended)
	notice := &sdk.LoggingMessageParams{Level: endingLevel, Logger: "qalsh.job", Data: ending} //nolint:staticcheck // nothing else can carry a job's end
	if err := session.Log(s.life, notice); err != nil {                                        //nolint:staticcheck // as above
		s.config.Log.Debug("cannot notify the client of a job's end", "req_id", j.id, "error", err)
	}
}

// endings takes the ends that a chat has not yet had with a result.
func (s *Server) endings(ctx context.Context, shell string) (ended []*reply) {
	for _, j := range s.jobs.of(shell) {
		if grace := time.Until(j.adopted.Add(adoptionGrace)); grace > 0 {
			select {
			case <-j.ended:
			case <-time.After(grace):
			case <-ctx.Done():
				return ended
			}
		}
		if len(ended) < maxEndings && j.hasEnded() && s.jobs.collect(shell, j.id) {
			ended = append(ended, j.ending)
		}
	}
	return ended
}

// keepEnd cuts a reply's output down to its last lines.
func (r *reply) keepEnd() {
	if r.Result == nil {
		return
	}
	r.FreshShell = nil // it was so when the job began, and would read as news of the chat
	streams := []*string{&r.Stdout, &r.Stderr, &r.Content}
	if slices.ContainsFunc(streams, func(stream *string) bool { return len(*stream) > endingBytes }) {
		r.note("this is the end of the output; ssh_job has more")
	}
	for _, stream := range streams {
		*stream = lastLines(*stream, endingBytes)
	}
}

// lastLines returns a copy, so that the whole output can be freed.
func lastLines(output string, maxBytes int) string {
	if len(output) <= maxBytes {
		return output
	}
	tail := output[len(output)-maxBytes:]
	if _, lines, _ := strings.Cut(tail, "\n"); len(lines) >= maxBytes/2 {
		tail = lines
	}
	for tail != "" && !utf8.RuneStart(tail[0]) {
		tail = tail[1:]
	}
	return strings.Clone(tail)
}
