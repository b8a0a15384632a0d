package mcp

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"qalsh/bus/client"
	"qalsh/events"
)

func (s *Server) runCommand(ctx context.Context, c *call) *reply {
	return s.perform(ctx, c, events.Action{Line: c.command, Async: c.async, Timeout: c.timeout})
}

func fileTool(verb events.FileVerb) func(*Server, context.Context, *call) *reply {
	return func(s *Server, ctx context.Context, c *call) *reply {
		c.file.Verb = verb
		r := s.perform(ctx, c, events.Action{File: &c.file})
		r.isError = r.isError || r.ExitStatus() != 0
		return r
	}
}

func underWay(status events.Status) bool { return status == events.Running || status == events.Pending }

// perform takes a command or file operation to its end, or as far as the call can wait.
func (s *Server) perform(ctx context.Context, c *call, action events.Action) *reply {
	host, err := s.hosts.resolve(ctx, c.host)
	if err := cmp.Or(err, checkShell(c.shellID)); err != nil {
		return failure(err)
	}
	this, resent := s.attemptOf(c, host, action)
	c.shell, action.Chat = this.shell, this.shell
	action.Resume = this.shell != "" && !s.shells.minted(this.shell)
	s.adopt(c)

	parked := make(chan struct{}, 1)
	started := s.client.Start(client.Request{Device: host, Action: action, ID: this.id, MaxCents: s.config.MaxCents, OnWait: func(events.Job) {
		select {
		case parked <- struct{}{}:
		default:
		}
	}})
	s.order.pass()
	this.id = started.ID()
	// A resend can arrive before this call has ended, so it is prepared for as soon as the stream breaks.
	expectRepeat := sync.OnceFunc(func() { s.expectRepeat(c, host, action, this) })
	defer context.AfterFunc(c.stream, expectRepeat)()

	result, err := s.finish(ctx, c, started, parked, expectRepeat)
	if err != nil {
		expectRepeat()
	}
	r := replyOf(result, err)
	r.ID, r.Device = cmp.Or(r.ID, this.id), host
	if result == nil || result.Refusal == nil || result.Refusal.Code != events.CodeChatUnknown {
		r.Shell = this.shell
	}
	if resent && c.requestID == "" {
		r.note("an identical call had just lost its connection, so this is that call's result; send it once more to run it again")
	}
	if result != nil && underWay(result.Status) {
		if !action.Async && this.shell != "" {
			r.note("later calls in this shell wait for it")
		}
		s.follow(&job{id: this.id, host: host, shell: this.shell, session: c.request.Session}, started, action.Async)
	} else if result != nil && !c.unheard(ctx) {
		s.jobs.collect(this.shell, this.id)
	}
	return r
}

// attemptOf chooses a call's shell, and its id if that cannot be a fresh one.
func (s *Server) attemptOf(c *call, host string, action events.Action) (_ attempt, isRepeat bool) {
	fresh := attempt{shell: c.shellID}
	if c.shellID == newShell {
		fresh.shell = s.shells.mint()
	}
	switch {
	case c.requestID != "" && fresh.shell != "":
		fresh.id = s.shells.requestID(fresh.shell, host, c.requestID)
	case c.requestID != "":
		fresh.id = events.NewID()
	case s.retries.empty():
		return fresh, false
	}
	if c.knownToDevice() {
		return fresh, false
	}
	now := time.Now()
	fresh.shared, fresh.expires = len(c.requestID) >= uniqueIDBytes, now.Add(retryWindow)
	return s.retries.repeated(c.fingerprint(host, action), fresh, now)
}

// knownToDevice reports whether a repeat of the call comes to the same request with no help from memory.
func (c *call) knownToDevice() bool {
	return c.requestID != "" && c.shellID != "" && c.shellID != newShell
}

// expectRepeat remembers a call whose outcome its client may not learn.
func (s *Server) expectRepeat(c *call, host string, action events.Action, this attempt) {
	now := time.Now()
	switch {
	case c.knownToDevice():
		return
	case c.requestID != "":
		this.expires = now.Add(retryWindow)
	case c.stream.Err() != nil:
		this.expires = now.Add(resendWindow)
	default:
		return // whoever repeats a call that they cancelled, or saw fail, means it to run
	}
	s.retries.keep(c.fingerprint(host, action), this, now)
}

// finish returns a request's result, or where it stands when the call has waited enough.
func (s *Server) finish(ctx context.Context, c *call, started *client.Call, parked <-chan struct{}, onCancel func()) (*events.Result, error) {
	// The command stops even if this goroutine is stuck reporting progress.
	defer context.AfterFunc(ctx, func() {
		onCancel()
		started.Cancel()
	})()
	standing := func(ctx context.Context) (*events.Result, error) { return started.Progress(ctx, tailBytes) }
	switch err := s.await(ctx, c, s.config.Wait, started.Done(), parked, standing); {
	case err == nil:
		return started.Wait(context.Background())
	case errors.Is(err, errStillGoing):
		if result := glance(ctx, started.ID(), standing); ctx.Err() == nil {
			return result, nil
		}
	}
	onCancel()
	return halt(started)
}

// halt cancels a request and waits for its device to say that it has stopped.
func halt(started *client.Call) (*events.Result, error) {
	started.Cancel()
	ctx, cancel := context.WithTimeout(context.Background(), stopGrace)
	defer cancel()
	result, err := started.Wait(ctx)
	if err != nil && ctx.Err() != nil {
		err = &client.Error{Device: started.Device(), ID: started.ID(), MayHaveRun: true, Err: errors.New("the device has not confirmed the cancellation")}
	}
	return result, err
}
