package client

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"qalsh/events"
)

// The hooks, as settings and plugins name them.
const (
	hookOpening   = "sshConnectionOpening"
	hookSending   = "sshCommandSending"
	hookCompleted = "sshCommandCompleted"
)

// question is a line to a plugin. docs/middleware.md describes the protocol.
type question struct {
	Seq    uint64         `json:"seq"`
	Hook   string         `json:"hook"`
	Agent  string         `json:"agent"`
	Device string         `json:"device"`
	Chat   string         `json:"chat,omitempty"`
	ID     string         `json:"req_id,omitempty"`
	Tool   events.Tool    `json:"tool,omitempty"`
	Quote  bool           `json:"quote,omitempty"`
	Page   bool           `json:"page,omitempty"`
	Action *events.Action `json:"action,omitempty"`
	Result *events.Result `json:"result,omitempty"`
}

// ruling is a line from a plugin. It holds only what is to change, so bytes
// that JSON cannot carry survive a plugin that leaves them alone.
type ruling struct {
	Seq    uint64  `json:"seq"`
	Refuse *string `json:"refuse"`
	openingRuling
	sendingRuling
	completedRuling
}

type openingRuling struct {
	Setup *string `json:"setup"`
}

type sendingRuling struct {
	Argv    *[]string `json:"argv"`
	Line    *string   `json:"line"`
	Path    *string   `json:"path"`
	Content *string   `json:"content"`
	OldText *string   `json:"old_text"`
	NewText *string   `json:"new_text"`
}

type completedRuling struct {
	Stdout   *string `json:"stdout"`
	Stderr   *string `json:"stderr"`
	Withhold *string `json:"withhold"`
}

func (r *ruling) fits(hook string) bool {
	return (hook == hookOpening || r.openingRuling == openingRuling{}) &&
		(hook == hookSending || r.sendingRuling == sendingRuling{}) &&
		(hook == hookCompleted || r.completedRuling == completedRuling{})
}

// middleware returns the plugin as the hooks that it serves.
func (p *plugin) middleware(hooks []string) Middleware {
	var m Middleware
	if slices.Contains(hooks, hookOpening) {
		m.ConnectionOpening = p.opening
	}
	if slices.Contains(hooks, hookSending) {
		m.CommandSending = p.sending
	}
	if slices.Contains(hooks, hookCompleted) {
		m.CommandCompleted = p.completed
	}
	return m
}

func (p *plugin) consult(ctx context.Context, q *question) (*ruling, error) {
	r, err := p.ask(ctx, q)
	if err != nil {
		return nil, err
	}
	if !r.fits(q.Hook) {
		return nil, fmt.Errorf("its answer to %s has a field of another hook", q.Hook)
	}
	for _, reason := range []*string{r.Refuse, r.Withhold} {
		if reason != nil && *reason == "" {
			return nil, errors.New("it gave no reason")
		} else if reason != nil {
			return nil, errors.New(*reason)
		}
	}
	return r, nil
}

func (p *plugin) opening(ctx context.Context, o *Opening) error {
	r, err := p.consult(ctx, &question{Hook: hookOpening, Agent: o.Agent, Device: o.Device, Chat: o.Chat, Quote: o.Quote})
	if err == nil {
		change(&o.Setup, r.Setup)
	}
	return err
}

func (p *plugin) sending(ctx context.Context, s *Sending) error {
	a := &s.Action
	r, err := p.consult(ctx, &question{Hook: hookSending, Agent: s.Agent, Device: s.Device, Chat: a.Chat, ID: s.ID, Tool: a.Tool(), Quote: s.Quote, Action: a})
	switch {
	case err != nil:
		return err
	case r.Argv != nil && r.Line != nil:
		return errors.New("its answer has both argv and line")
	case r.Argv != nil:
		a.Argv, a.Line = *r.Argv, ""
	case r.Line != nil:
		a.Argv, a.Line = nil, *r.Line
	}
	if r.Path == nil && r.Content == nil && r.OldText == nil && r.NewText == nil {
		return nil
	}
	if a.File == nil || a.IsCopy() && r.Content != nil {
		return errors.New("its answer rewrites a path or content that the request does not have")
	}
	change(&a.File.Path, r.Path)
	change(&a.File.Content, r.Content)
	change(&a.File.OldText, r.OldText)
	change(&a.File.NewText, r.NewText)
	return nil
}

func (p *plugin) completed(ctx context.Context, c *Completed) error {
	q := &question{Hook: hookCompleted, Agent: c.Agent, Device: c.Device, ID: c.Result.ID, Page: c.Page, Result: &c.Result}
	if !c.Page {
		q.Chat, q.Tool, q.Action = c.Action.Chat, c.Action.Tool(), &c.Action
	}
	r, err := p.consult(ctx, q)
	if err == nil {
		change(&c.Result.Stdout, r.Stdout)
		change(&c.Result.Stderr, r.Stderr)
	}
	return err
}

func change(field, to *string) {
	if to != nil {
		*field = *to
	}
}
