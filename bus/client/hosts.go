package client

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
)

// hostTimeout is how long Hosts waits for a silent device.
const hostTimeout = 2 * time.Second

// Host is a device that the agent may reach.
type Host struct {
	Name    string   `json:"name"`
	ID      string   `json:"id"` // its key's fingerprint
	Address string   `json:"address"`
	Labels  []string `json:"labels,omitempty"`
	Primary bool     `json:"primary"`
	Online  bool     `json:"online"`
	// Menu is set if it is online, and was asked. Its tools are those that the agent's settings allow too.
	Menu *events.Menu `json:"menu,omitempty"`
	// Problem is why it is not online.
	Problem string `json:"problem,omitempty"`
}

// Hosts lists all the agent's devices, as HostsOf does.
func (c *Client) Hosts(ctx context.Context) ([]Host, error) { return c.HostsOf(ctx, fleet.All, false) }

// HostsOf lists the devices that a selector chooses, and asks them for their menus, at once. The hub says
// which of a fleet's are online: if more than FewHosts are, those are asked only with allMenus.
func (c *Client) HostsOf(ctx context.Context, devices fleet.Selector, allMenus bool) ([]Host, error) {
	if err := cmp.Or(c.checkTool(events.ToolHosts), devices.Check()); err != nil {
		return nil, err
	}
	hosts, ask, err := c.survey(ctx, devices, allMenus)
	if err != nil {
		return nil, err
	}
	primary, err := c.Primary()
	if err != nil && !errors.Is(err, ErrNoPrimary) {
		return nil, err
	}
	inParallel(len(hosts), hostsAtOnce, func(i int) {
		host := &hosts[i]
		if host.Primary = host.Name == primary; !ask[host.Name] {
			return
		}
		menu, err := c.menu(ctx, host.Name)
		if host.Menu, host.Online = menu, err == nil; err != nil {
			host.Problem = err.Error()
		}
	})
	return hosts, ctx.Err()
}

func (c *Client) menu(ctx context.Context, device string) (*events.Menu, error) {
	l, err := c.reach(device)
	if err != nil {
		return nil, err
	}
	menu, err := l.menu(ctx, hostTimeout)
	if err != nil {
		return nil, err
	}
	menu.Tools = slices.DeleteFunc(menu.Tools, func(tool events.Tool) bool { return !c.settings.AllowsTool(tool) })
	return menu, nil
}

func (l *link) menu(ctx context.Context, timeout time.Duration) (*events.Menu, error) {
	r, err := l.ask(ctx, &events.Call{Menu: true}, timeout)
	if err != nil {
		return nil, err
	}
	if r.Menu == nil {
		return nil, l.unexpected()
	}
	return r.Menu, nil
}

// Wallet returns the agent's balance on a device, and up to that many of its latest postings.
func (c *Client) Wallet(ctx context.Context, device string, postings int64) (*events.Passbook, error) {
	l, err := c.reach(device)
	if errors.Is(err, identity.ErrNotPinned) {
		l, _, err = c.seek(ctx, device)
	}
	if err != nil {
		return nil, err
	}
	if c.PaysAtHub(l.pin) {
		return c.FleetWallet(ctx, postings)
	}
	return l.wallet(ctx, events.Wallet{Postings: postings})
}

func (l *link) wallet(ctx context.Context, wallet events.Wallet) (*events.Passbook, error) {
	return l.statement(l.ask(ctx, &events.Call{Wallet: &wallet}, queryTimeout))
}

func (l *link) statement(r *reply, err error) (*events.Passbook, error) {
	if err != nil {
		return nil, err
	}
	if r.Statement == nil {
		return nil, l.unexpected()
	}
	return r.Statement, nil
}
