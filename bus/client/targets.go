package client

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"qalsh/events/fleet"
	"qalsh/events/identity"
)

// target is a device of a fan-out. If problem is set, nothing is sent to it.
type target struct {
	name     string
	problem  error
	replaced bool
}

// Select names the devices that a selector chooses, sorted. It is an error if a name
// in a list is unknown, or if nothing matches. @all leaves out this home's own devices.
func (c *Client) Select(ctx context.Context, devices fleet.Selector) ([]string, error) {
	targets, err := c.targets(ctx, devices)
	names := make([]string, len(targets))
	for i := range targets {
		names[i] = targets[i].name
	}
	return names, err
}

func (c *Client) targets(ctx context.Context, devices fleet.Selector) ([]target, error) {
	if err := devices.Check(); err != nil {
		return nil, err
	}
	choose := c.named
	if strings.HasPrefix(string(devices), "@") {
		choose = c.labelled
	}
	chosen := map[string]target{}
	if err := choose(ctx, devices, chosen); err != nil {
		return nil, err
	}
	if len(chosen) == 0 {
		return nil, explain(ErrNotFound, "no device that agent %s may reach matches %s: `qalsh hosts` lists them, with their labels", c.agent, devices)
	}
	return slices.SortedFunc(maps.Values(chosen), func(a, b target) int { return strings.Compare(a.name, b.name) }), nil
}

// named asks the directory once, and only about devices that are not pinned.
func (c *Client) named(ctx context.Context, list fleet.Selector, chosen map[string]target) error {
	var unknown []string
	for name := range strings.SplitSeq(string(list), ",") {
		_, err := c.reach(name)
		switch {
		case !errors.Is(err, identity.ErrNotPinned):
			chosen[name] = target{name: name} // its own request reports any other error
		case c.fleet == nil:
			return err
		default:
			unknown = append(unknown, name)
		}
	}
	if len(unknown) == 0 {
		return nil
	}
	if err := c.listed(ctx, fleet.Selector(strings.Join(unknown, ",")), func(name string) bool { return slices.Contains(unknown, name) }, chosen); err != nil {
		return err
	}
	for _, name := range unknown {
		if _, found := chosen[name]; !found {
			return c.fleet.lacks(name)
		}
	}
	return nil
}

func (c *Client) labelled(ctx context.Context, labels fleet.Selector, chosen map[string]target) error {
	if labels == fleet.All {
		pins, err := c.Devices()
		if err != nil {
			return err
		}
		for _, pin := range pins {
			if pin.Vouched == 0 && pin.Address != identity.SocketAddress {
				chosen[pin.Device] = target{name: pin.Device}
			}
		}
	}
	if c.fleet == nil {
		return nil
	}
	return c.listed(ctx, labels, c.settings.AllowsHost, chosen)
}

func (c *Client) listed(ctx context.Context, devices fleet.Selector, wanted func(string) bool, chosen map[string]target) error {
	found, err := c.fleet.list(ctx, devices, wanted)
	for _, l := range found {
		chosen[l.name] = target{name: l.name, problem: l.problem, replaced: l.replaced}
	}
	return err
}

// rest ends a device's conversation and closes its file, unless a call is using them. The next call opens both again.
func (c *Client) rest(device string) {
	c.mu.Lock()
	l := c.links[device]
	c.mu.Unlock()
	if l == nil {
		return
	}
	if current, _ := l.live(); current != nil {
		current.mu.Lock()
		idle := len(current.exchanges) == 0
		current.mu.Unlock()
		if !idle {
			return
		}
		current.channel.Close()
	}
	_ = l.seen.Release() // all that was written is in the kernel's hands
}
