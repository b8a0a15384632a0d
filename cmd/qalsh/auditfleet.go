package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"qalsh/bus/client"
	"qalsh/bus/journal"
	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/stages/audit"
)

// fleetAuditScope is auditScope with label selectors, and with the hub's archive for a fleet's owner.
func (c *cli) fleetAuditScope(ctx context.Context, named string, a *auditFlags) (auditScope, error) {
	needsLog, byLabel := a.Follow || a.Events || a.Export || a.Replay, strings.HasPrefix(named, "@")
	if named != "" {
		if err := fleet.Selector(named).Check(); err != nil {
			return auditScope{}, err
		}
	}
	if !c.ownsFleet() {
		if byLabel {
			return c.selectedScope(ctx, fleet.Selector(named), needsLog)
		}
		return c.auditScope(ctx, named, needsLog)
	}
	var scope auditScope
	var err error
	devices := fleet.Selector(named)
	switch {
	case named == "":
		devices = fleet.All
		if scope, err = c.auditScope(ctx, "", needsLog); err != nil && !c.holdsOnlyOwner() && !needsLog {
			return scope, err
		}
	case !byLabel:
		apart, theirs := partition(strings.Split(named, ","), c.apartFromFleet)
		if len(apart) > 0 {
			if scope, err = c.auditScope(ctx, strings.Join(apart, ","), needsLog); err != nil || len(theirs) == 0 {
				return scope, err
			}
		}
		devices = fleet.Selector(strings.Join(theirs, ","))
	}
	// The archive neither grows while it is read, nor has the device's key to end an export with.
	add := c.addArchives
	if a.Follow || a.Export {
		add = c.addDevices
	}
	if err = add(ctx, &scope, devices); err == nil && len(scope.logs) == 0 && scope.agent == "" {
		err = fmt.Errorf("the fleet has no device that matches %s: `qalsh hosts` lists them", devices)
	}
	return scope, err
}

func (c *cli) holdsOnlyOwner() bool {
	_, err := c.agentFor("")
	devices, _ := c.home.Names(identity.Device) // an error gives none, and the fleet's audit goes on
	return errors.Is(err, client.ErrNoAgent) && len(devices) == 0
}

func partition(names []string, test func(string) bool) (passed, failed []string) {
	for _, name := range names {
		if test(name) {
			passed = append(passed, name)
		} else {
			failed = append(failed, name)
		}
	}
	return passed, failed
}

func (c *cli) selectedScope(ctx context.Context, devices fleet.Selector, needsLog bool) (auditScope, error) {
	caller, err := c.openClient(ctx, "")
	if err != nil {
		return auditScope{}, err
	}
	defer caller.Close()
	names, err := caller.Select(ctx, devices)
	if err != nil {
		return auditScope{}, err
	}
	return c.auditScopeOfList(ctx, names, needsLog)
}

// addDevices adds the logs that the fleet's devices serve themselves.
func (c *cli) addDevices(ctx context.Context, scope *auditScope, devices fleet.Selector) error {
	names := strings.Split(string(devices), ",")
	if strings.HasPrefix(string(devices), "@") {
		hosts, err := c.fleetHosts(ctx, devices)
		if err != nil {
			return err
		}
		names = nil
		for _, host := range hosts {
			names = append(names, host.Name)
		}
	}
	scope.logs = slices.Compact(slices.Sorted(slices.Values(append(scope.logs, names...))))
	return nil
}

// addArchives adds the hub's copies, except of a log that is in the scope at first hand.
func (c *cli) addArchives(ctx context.Context, scope *auditScope, devices fleet.Selector) error {
	owner, err := c.owner()
	if err != nil {
		return err
	}
	archives, err := owner.Archives(ctx, devices)
	if err != nil {
		return err
	}
	c.archives = map[string]*client.Archived{}
	firstHand, ids := scope.logs, map[string]bool{}
	for _, archived := range archives {
		name, id := archived.Device, archived.Key.Fingerprint()
		if ids[id] = true; slices.Contains(firstHand, name) {
			if own, err := c.home.Load(identity.Device, name); err == nil && own.SignKey() == archived.Key {
				continue
			}
		}
		if archived.Retired || slices.Contains(firstHand, name) || c.archives[name] != nil {
			name += "@" + id[:8]
		}
		c.archives[name], scope.logs = archived, append(scope.logs, name)
	}
	if covers := scope.covers; covers != nil {
		scope.covers = func(name, id string) bool { return !ids[id] && covers(name, id) }
	}
	return nil
}

// archivedLog audits the hub's copy of a log, here.
func (c *cli) archivedLog(name string, archived *client.Archived) auditLog {
	source := audit.Source{
		Device: archived.Device, Key: archived.Key, Frames: archived.Frames,
		Commits: func(ctx context.Context, _ bool, each func(*events.Commit) error) error {
			return archived.Commits(ctx, journal.Decode, each)
		},
	}
	return auditLog{name, archived.Key, func(ctx context.Context, order *events.AuditOrder, each func(*events.Reply) error) error {
		var endsUnpaid bool
		err := source.Answer(ctx, order, func(reply *events.Reply) error {
			if report := reply.Report; report != nil { // the hub has been asked: this is its copy
				report.Anchors = slices.DeleteFunc(report.Anchors, func(anchor events.Recheck) bool { return anchor.Name == archived.Witness })
			}
			if len(reply.Rows) > 0 {
				endsUnpaid = !reply.Rows[len(reply.Rows)-1].Paid
			}
			return each(client.Scrubbed(reply))
		})
		if endsUnpaid {
			c.say("a payment reaches the archive a second or two after its request; `qalsh statement --device %s` has the ledger's word", archived.Device)
		}
		if err != nil {
			return fmt.Errorf("the archive of %s: %w", name, err)
		}
		return nil
	}}
}
