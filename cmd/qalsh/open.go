package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"qalsh/bus/client"
	"qalsh/cmd/qalsh/device"
	"qalsh/events/identity"
)

// openClient opens the agent that will call a device, or any of its devices
// if name is "". Naming `local` sets it up on first use, and a daemon that
// runs on demand is started when it is called.
func (c *cli) openClient(ctx context.Context, name string) (*client.Client, error) {
	if err := c.ensureLocal(ctx, name); err != nil {
		return nil, err
	}
	agent, err := c.agentFor(name)
	if err != nil {
		return nil, err
	}
	return c.openAgent(agent)
}

func (c *cli) openAgent(agent string) (*client.Client, error) {
	wake := func(ctx context.Context, name string) error { return device.Wake(ctx, c.home, name) }
	return client.Open(client.Options{Home: c.home, Agent: agent, Wake: wake, Cosigners: c.cosigners})
}

// openFor is openClient for a DEVICE argument. An empty one, as from an unset
// variable, must not stand for the primary device.
func (c *cli) openFor(ctx context.Context, name string) (*client.Client, error) {
	if err := identity.CheckName(identity.Device, name); err != nil {
		return nil, err
	}
	return c.openClient(ctx, name)
}

// ensureLocal sets up the device `local`, if that is the one named.
func (c *cli) ensureLocal(ctx context.Context, name string) error {
	if name != device.Local {
		return nil
	}
	return device.EnsureLocal(ctx, c.home)
}

// agentFor chooses the agent that calls a device. It never picks one unasked, except the one that `local` comes with.
func (c *cli) agentFor(name string) (string, error) {
	if c.as != "" {
		return c.as, nil
	}
	agent, err := client.DefaultAgent(c.home)
	if err != nil || name == "" {
		return agent, err
	}
	if _, err := c.home.Pin(agent, name); !errors.Is(err, identity.ErrNotPinned) {
		return agent, nil // the client reports a pin that is damaged, or forgets it
	}
	if name == device.Local {
		return device.LocalAgent, nil
	}
	if c.inFleet(agent) {
		return agent, nil // the client looks the device up
	}
	switch paired := c.agentsPairedWith(name); len(paired) {
	case 0:
		return agent, nil // the client says how to pair
	case 1:
		return "", fmt.Errorf("the default agent %s is %w with %s, but %s is: add `--as %[4]s`, or run `qalsh use --agent %[4]s`",
			agent, identity.ErrNotPinned, name, paired[0])
	default:
		return "", fmt.Errorf("the default agent %s is %w with %s: add --as with one of %s",
			agent, identity.ErrNotPinned, name, strings.Join(paired, ", "))
	}
}

// agentsPairedWith serves a hint, so it passes over what it cannot read.
func (c *cli) agentsPairedWith(name string) (paired []string) {
	agents, _ := c.home.Names(identity.Agent)
	for _, agent := range agents {
		if _, err := c.home.Pin(agent, name); err == nil {
			paired = append(paired, agent)
		}
	}
	return paired
}

// howToStart is the next step for an agent that has no device.
const howToStart = "run `qalsh exec local uptime` to use this machine, or `qalsh accept TOKEN` with an invite from another"
