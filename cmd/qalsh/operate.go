package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"qalsh/bus/client"
	"qalsh/cmd/qalsh/device"
	"qalsh/events/identity"
)

// operate gives orders to a device: with its own key if it is in this home,
// and otherwise, or if --as names one, as an agent that was invited as operator.
func (c *cli) operate(ctx context.Context, name string, use func(*client.Operator) error) error {
	if c.as != "" {
		return c.operateAsAgent(ctx, name, use)
	}
	return c.inspect(ctx, name, use)
}

// inspect is operate for commands that change nothing, where it does not matter whose key asks.
func (c *cli) inspect(ctx context.Context, name string, use func(*client.Operator) error) error {
	if err := c.ensureLocal(ctx, name); err != nil {
		return err
	}
	if !c.home.Has(identity.Device, name) {
		return c.operateAsAgent(ctx, name, use)
	}
	operator, err := device.Operate(ctx, c.home, name)
	if err != nil {
		return err
	}
	return errors.Join(use(operator), operator.Close())
}

func (c *cli) operateAsAgent(ctx context.Context, name string, use func(*client.Operator) error) error {
	if c.ownsFleet() && !c.apartFromFleet(name) {
		return c.operateAsOwner(ctx, name, use)
	}
	if c.as == "" && identity.CheckName(identity.Device, name) == nil && len(c.agentsPairedWith(name)) == 0 {
		return c.noSuchDevice(name)
	}
	caller, err := c.openFor(ctx, name)
	if err != nil {
		return err
	}
	defer caller.Close()
	operator, err := caller.Operator(name)
	if err != nil {
		return err
	}
	return errors.Join(use(operator), operator.Close())
}

func (c *cli) noSuchDevice(name string) error {
	return fmt.Errorf("no device named %s in %s, and no agent here is paired with one: run this on the device, or create it with `qalsh init-device %[1]s`", name, c.home)
}

// operable lists the devices that operate can reach: the one named, or else all. There is at least one.
func (c *cli) operable(named string) ([]string, error) {
	if named != "" {
		return []string{named}, nil
	}
	var names []string
	agent, err := c.agentFor("")
	if err != nil && !errors.Is(err, client.ErrNoAgent) {
		return nil, err
	}
	if c.as == "" {
		names, err = c.home.Names(identity.Device)
	} else {
		_, err = c.home.Load(identity.Agent, agent)
	}
	if err != nil {
		return nil, err
	}
	if agent != "" {
		pins, err := c.home.Pins(agent)
		if err != nil {
			return nil, err
		}
		for _, pin := range pins {
			if pin.Operator && !slices.Contains(names, pin.Device) {
				names = append(names, pin.Device)
			}
		}
	}
	switch {
	case len(names) > 0:
		return names, nil
	case c.as != "":
		return nil, fmt.Errorf("agent %s is not an operator of any device: run this on the device without --as, or as an agent invited with --operator", c.as)
	}
	return nil, fmt.Errorf("there is no device to operate in %s: run this on the device, or as an agent invited with --operator", c.home)
}

// deviceThat returns the device named, or the only operable one, or else the
// only one that passes the test. If one cannot be asked, nothing is guessed.
func (c *cli) deviceThat(ctx context.Context, named, wanted string, test func(*client.Operator) (bool, error)) (string, error) {
	names, err := c.operableNow(ctx, named)
	if err != nil {
		return "", err
	}
	if len(names) == 1 {
		return names[0], nil
	}
	var found []string
	for _, name := range names {
		err := c.inspect(ctx, name, func(operator *client.Operator) error {
			passes, err := test(operator)
			if passes {
				found = append(found, name)
			}
			return err
		})
		if err != nil {
			return "", fmt.Errorf("cannot tell whether %s %s, so name the device with --device: %w", name, wanted, err)
		}
	}
	switch len(found) {
	case 0:
		return "", fmt.Errorf("none of %s %s", strings.Join(names, ", "), wanted)
	case 1:
		return found[0], nil
	}
	return "", fmt.Errorf("each of %s %s: choose one with --device", strings.Join(found, ", "), wanted)
}

// inspectEach goes on past a device that fails, so that it hides none of the others.
func (c *cli) inspectEach(ctx context.Context, names []string, use func(*client.Operator) error) error {
	var failures []error
	for _, name := range names {
		if failures = append(failures, c.inspect(ctx, name, use)); ctx.Err() != nil {
			break
		}
	}
	return errors.Join(failures...)
}
