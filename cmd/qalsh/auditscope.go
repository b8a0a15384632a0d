package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"qalsh/bus/client"
	"qalsh/events/identity"
)

// auditScope is what an audit covers.
type auditScope struct {
	logs  []string // the devices whose own logs are read
	agent string   // whose stored receipts are read, or ""
	// covers picks among those receipts, by their device's name and id.
	covers func(name, id string) bool
}

func (c *cli) auditScope(ctx context.Context, named string, needsLog bool) (auditScope, error) {
	if strings.Contains(named, ",") {
		return c.auditScopeOfList(ctx, strings.Split(named, ","), needsLog)
	}
	if needsLog {
		logs, err := c.operable(named)
		if err != nil {
			err = fmt.Errorf("--follow, --events, --id, --export and --replay read a device's own log, and %w", err)
		}
		return auditScope{logs: logs}, err
	}
	if named != "" {
		return c.auditScopeOf(ctx, named)
	}
	logs, err := c.home.Names(identity.Device)
	if err != nil {
		return auditScope{}, err
	}
	var ownIDs []string
	for _, name := range logs {
		if own, err := c.home.Load(identity.Device, name); err == nil { // reading its log reports the error
			ownIDs = append(ownIDs, own.SignKey().Fingerprint())
		}
	}
	agent, err := c.agentFor("")
	if errors.Is(err, client.ErrNoAgent) {
		if err = nil; len(logs) == 0 {
			err = fmt.Errorf("there is nothing to audit in %s: %s", c.home, howToStart)
		}
	}
	return auditScope{logs, agent, func(_, id string) bool { return !slices.Contains(ownIDs, id) }}, err
}

func (c *cli) auditScopeOfList(ctx context.Context, names []string, needsLog bool) (auditScope, error) {
	var all auditScope
	var stored []string
	for i, name := range names {
		if err := identity.CheckName(identity.Device, name); err != nil {
			return all, err
		}
		if slices.Contains(names[:i], name) {
			continue
		}
		scope, err := c.auditScope(ctx, name, needsLog)
		switch {
		case err != nil:
			return all, err
		case scope.agent == "":
			all.logs = append(all.logs, scope.logs...)
		case all.agent != "" && all.agent != scope.agent:
			return all, fmt.Errorf("the receipts of those devices belong to both %s and %s: choose one with --as", all.agent, scope.agent)
		default:
			all.agent, stored = scope.agent, append(stored, name)
		}
	}
	all.covers = func(name, _ string) bool { return slices.Contains(stored, name) }
	return all, nil
}

func (c *cli) auditScopeOf(ctx context.Context, named string) (auditScope, error) {
	if err := errors.Join(identity.CheckName(identity.Device, named), c.ensureLocal(ctx, named)); err != nil {
		return auditScope{}, err
	}
	if c.home.Has(identity.Device, named) {
		return auditScope{logs: []string{named}}, nil
	}
	agent, err := c.agentFor(named)
	if errors.Is(err, client.ErrNoAgent) {
		err = c.noSuchDevice(named)
	}
	if err != nil {
		return auditScope{}, err
	}
	scope := auditScope{agent: agent, covers: func(name, _ string) bool { return name == named }}
	switch pin, err := c.home.Pin(agent, named); {
	case errors.Is(err, identity.ErrNotPinned):
		return scope, c.checkForgotten(scope, named)
	case err != nil:
		return scope, err
	case pin.Operator:
		return auditScope{logs: []string{named}}, nil
	}
	return scope, nil
}

// checkForgotten tells a device that has been forgotten, whose receipts remain, from a mistyped name.
func (c *cli) checkForgotten(scope auditScope, named string) error {
	caller, err := c.openAgent(scope.agent)
	if err != nil {
		return err
	}
	defer caller.Close()
	for stored, err := range caller.Receipts() {
		if err == nil && stored.Result.Device == named {
			return nil
		}
	}
	return c.noSuchDevice(named)
}
