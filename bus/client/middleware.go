package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"qalsh/events"
	"qalsh/events/text"
)

// DefaultHookTimeout is how long a hook may take, unless its Middleware says otherwise.
const DefaultHookTimeout = 5 * time.Second

// Middleware is a plugin. Any hook may be nil, and hooks are called concurrently.
//
// A hook that returns an error, panics or outlasts its time refuses the request,
// or, in CommandCompleted, withholds the result's text.
type Middleware struct {
	// Name is how refusals refer to it.
	Name string
	// Timeout is each hook's time. 0 means DefaultHookTimeout.
	Timeout time.Duration

	// ConnectionOpening is called once for each device and chat, even across
	// processes, and once for each connection by requests that have no chat.
	ConnectionOpening func(context.Context, *Opening) error
	// CommandSending is called for every command and file operation, and every quote.
	CommandSending func(context.Context, *Sending) error
	// CommandCompleted is called for every result, and every page of a job's log.
	CommandCompleted func(context.Context, *Completed) error

	// own marks this package's hooks, which keep to their time unwatched.
	own bool
}

// Opening is what the hook sshConnectionOpening sees.
type Opening struct {
	Agent, Device, Chat string
	// Quote says that only a price is being asked. No set-up is run, and the hook will be called again.
	Quote bool
	// Setup may be set to a shell line. It runs first, in the same chat, as a
	// request of its own. Unless it exits 0, the request is refused.
	Setup string
}

// Sending is what the hook sshCommandSending sees.
type Sending struct {
	Agent, Device, ID string
	// Quote says that only a price is being asked. ID is then empty.
	Quote bool
	// Action has its real values, unmasked. The hook may rewrite the command,
	// path or content, but not the kind of action, its chat, or whether it is async.
	Action events.Action
}

// Completed is what the hook sshCommandCompleted sees.
type Completed struct {
	Agent, Device string
	// Action is the shown form. It is empty for a page.
	Action events.Action
	// Page says that Result.Stdout is a piece of a job's log.
	Page bool
	// The hook may change the result's Stdout, Stderr, Notes, Cwd and refusal message.
	Result events.Result
}

// errHung is the cause of a hook's context ending when its time is up.
var errHung = errors.New("it did not answer in time")

// runHook lends event to a hook. After an error the hook may still hold it.
func runHook[T any](ctx context.Context, m *Middleware, hook func(context.Context, *T) error, event *T) error {
	timeout := m.Timeout
	if timeout <= 0 {
		timeout = DefaultHookTimeout
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, errHung)
	defer cancel()
	if m.own {
		return hook(ctx, event)
	}
	done := make(chan error, 1)
	go func() {
		defer func() {
			if cause := recover(); cause != nil {
				done <- fmt.Errorf("it panicked: %v", cause)
			}
		}()
		done <- hook(ctx, event)
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (m *Middleware) label() string {
	if m.Name == "" {
		return "middleware"
	}
	return "middleware " + text.Visible(m.Name)
}

// refusal is the error for a hook's failure: a refusal, unless it was the caller who gave up.
func (m *Middleware) refusal(ctx context.Context, why error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return refuse(events.StageWhitelist, events.CodeMiddleware, "%s refused it: %s", m.label(), describe(why))
}

// sending passes an action through the hooks, each seeing what the last made of it.
func (c *Client) sending(ctx context.Context, about *Sending, action *events.Action) error {
	for i := range c.middleware {
		m := &c.middleware[i]
		if m.CommandSending == nil {
			continue
		}
		event := &Sending{Agent: c.agent, Device: about.Device, ID: about.ID, Quote: about.Quote, Action: cloneAction(action)}
		if err := runHook(ctx, m, m.CommandSending, event); err != nil {
			return m.refusal(ctx, err)
		}
		if kindOf(&event.Action) != kindOf(action) {
			return m.refusal(ctx, errors.New("it may rewrite the command, path or content, and it changed the kind of request"))
		}
		*action = event.Action
	}
	return nil
}

// actionKind is what a rewrite must keep. It fixes the tool, which has been checked by then.
type actionKind struct {
	command, file bool
	verb          events.FileVerb
	size          int64
	chat          string
	resume, async bool
}

func kindOf(a *events.Action) actionKind {
	kind := actionKind{command: len(a.Argv) > 0 || a.Line != "", chat: a.Chat, resume: a.Resume, async: a.Async}
	if a.File != nil {
		kind.file, kind.verb, kind.size = true, a.File.Verb, a.File.Size
	}
	return kind
}

func (c *Client) seesResults() bool {
	return slices.ContainsFunc(c.middleware, func(m Middleware) bool { return m.CommandCompleted != nil })
}

// completed passes a result through the hooks. If one withholds it, its only note says so.
func (c *Client) completed(ctx context.Context, device string, action *events.Action, result *events.Result, page bool) (withheld bool) {
	ctx = context.WithoutCancel(ctx) // a cancelled request has output too
	for i := range c.middleware {
		m := &c.middleware[i]
		if m.CommandCompleted == nil {
			continue
		}
		event := &Completed{Agent: c.agent, Device: device, Action: *action.Shown(), Page: page, Result: cloneResult(result)}
		if err := runHook(ctx, m, m.CommandCompleted, event); err != nil {
			blank := &events.Result{}
			note(blank, "%s withheld the output: %v", m.label(), err)
			if result.Refusal != nil && result.Refusal.Code == events.CodeMiddleware && result.Transcript == nil {
				blank.Refusal = result.Refusal // the client's own words, which say what is broken
			}
			takeText(result, blank)
			withheld = true
		} else {
			takeText(result, &event.Result)
		}
		if withheld && len(result.Notes) == 0 {
			note(result, "middleware withheld the output")
		}
	}
	return withheld
}

// takeText copies to a result the parts that a hook may change.
func takeText(result, from *events.Result) {
	take := func(field *string, value string) {
		if *field != value {
			*field, result.Redacted = text.SanitiseFile(value), true
		}
	}
	take(&result.Stdout, from.Stdout)
	take(&result.Stderr, from.Stderr)
	take(&result.Cwd, from.Cwd)
	if !slices.Equal(result.Notes, from.Notes) {
		result.Notes, result.Redacted = make([]string, len(from.Notes)), true
		for i, note := range from.Notes {
			take(&result.Notes[i], note)
		}
	}
	if result.Refusal = clonePointer(result.Refusal); result.Refusal != nil {
		take(&result.Refusal.Message, cmp.Or(from.Refusal, &events.Refusal{Message: "the reason is withheld"}).Message)
	}
}

func cloneAction(a *events.Action) events.Action {
	clone := *a
	clone.Argv, clone.Stdin, clone.File = slices.Clone(a.Argv), slices.Clone(a.Stdin), clonePointer(a.File)
	if a.File != nil {
		clone.File.InsertAfter = clonePointer(a.File.InsertAfter)
	}
	return clone
}

func cloneResult(r *events.Result) events.Result {
	clone := *r
	clone.Notes, clone.Enforced = slices.Clone(r.Notes), slices.Clone(r.Enforced)
	clone.Exit, clone.Refusal, clone.FreshShell = clonePointer(r.Exit), clonePointer(r.Refusal), clonePointer(r.FreshShell)
	clone.File, clone.Transcript, clone.Anchor = clonePointer(r.File), clonePointer(r.Transcript), clonePointer(r.Anchor)
	return clone
}

func clonePointer[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}
