package stages

import (
	"context"
	"errors"
	"time"

	"qalsh/events"
	"qalsh/events/text"
	"qalsh/stages/chats"
)

// maxChatWait is how long a call waits for the calls before it, unless its own timeout is shorter.
const maxChatWait = time.Minute

// enterChat waits for the request's turn in its chat, and loads the chat's shell.
func (p *Pipeline) enterChat(r *request) *events.Refusal {
	action := r.Action()
	r.shell = r.freshShell()
	if action.Chat == "" {
		return nil
	}
	if refusal := p.awaitTurn(r); refusal != nil {
		return refusal
	}
	shell, err := p.Chats.Load(r.Ref.Caller, action.Chat, time.Now())
	switch {
	case err != nil:
	case shell.Fresh:
		return nil
	case shell.Policy != r.version.Hash && !r.version.Policy.Keeps(r.caller.Name, shell):
		return p.resetChat(r, "the device's policy no longer allows its directory or variables")
	default:
		r.shell = shell
		return nil
	}
	used, indexErr := p.State.ChatWasUsed(r.Ref.Caller, action.Chat)
	switch {
	case used || indexErr != nil || !errors.Is(err, chats.ErrMissing):
		return p.resetChat(r, "its state has expired, or was lost in a reboot")
	case action.Resume:
		return events.Refuse(events.StageWhitelist, events.CodeChatUnknown,
			"there is no shell %s on this device; use the id from an earlier result, or ask for a new shell", text.Quote(action.Chat))
	}
	if err := p.saveChat(r, r.shell); err != nil {
		return events.Refuse(events.StageWhitelist, events.CodeChatLost, "the device cannot keep a chat's state: %v", err)
	}
	return nil
}

// peekChat loads the chat's shell for a quote, out of turn.
func (p *Pipeline) peekChat(r *request) *events.Refusal {
	r.shell = r.freshShell()
	if chat := r.Action().Chat; chat != "" {
		if shell, err := p.Chats.Load(r.Ref.Caller, chat, time.Now()); err == nil {
			r.shell = shell
		}
	}
	return nil
}

func (r *request) freshShell() events.Shell {
	return events.Shell{Dir: r.version.Policy.Workdir, Fresh: true}
}

func (p *Pipeline) awaitTurn(r *request) *events.Refusal {
	action := r.Action()
	wait := maxChatWait
	if action.Timeout > 0 {
		wait = min(action.Timeout, events.MillisOf(maxChatWait)).Duration()
	}
	ctx, cancel := context.WithTimeout(r.ctx, wait)
	defer cancel()
	r.turn = p.turns.Queue(r.Ref.Caller, action.Chat)
	if r.turn.Wait(ctx) == nil {
		return nil
	}
	if refusal := r.halted(events.StageWhitelist); refusal != nil {
		return refusal
	}
	return events.Refuse(events.StageWhitelist, events.CodeBusy,
		"an earlier call in shell %s was still running or waiting for approval after %s; wait for it or cancel it as a job, or use another shell",
		text.Quote(action.Chat), wait)
}

// resetChat refuses a request whose chat is not as its caller left it, so that
// nothing runs in the wrong place, and gives the chat a fresh shell for the next call.
func (p *Pipeline) resetChat(r *request, why string) *events.Refusal {
	r.shell = r.freshShell()
	if err := p.saveChat(r, r.shell); err != nil {
		p.Log.Warn("cannot reset a chat", "error", err)
	}
	return events.Refuse(events.StageWhitelist, events.CodeChatLost,
		"shell %s cannot be restored (%s), so nothing ran. It is now a fresh shell in %s with no variables: cd and export again, then repeat the command",
		text.Quote(r.Action().Chat), why, text.Quote(r.shell.Dir))
}

func (p *Pipeline) saveChat(r *request, shell events.Shell) error {
	shell.Policy = r.version.Hash
	return p.Chats.Save(r.Ref.Caller, r.Action().Chat, shell, time.Now())
}

// ownsChat reports whether the request's end sets its chat's state. A job only borrows the state.
func (r *request) ownsChat() bool { return r.Action().Chat != "" && !r.Action().Async }
