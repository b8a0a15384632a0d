package client

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"qalsh/events"
)

// hostTimeout is how long Hosts waits for a silent device.
const hostTimeout = 2 * time.Second

// Host is a device that the agent may reach.
type Host struct {
	Name    string `json:"name"`
	ID      string `json:"id"` // its key's fingerprint
	Address string `json:"address"`
	Primary bool   `json:"primary"`
	Online  bool   `json:"online"`
	// Menu is set if it is online. Its tools are those that the agent's settings allow too.
	Menu *events.Menu `json:"menu,omitempty"`
	// Problem is why it is not online.
	Problem string `json:"problem,omitempty"`
}

// Hosts asks all the agent's devices for their menus, at once.
func (c *Client) Hosts(ctx context.Context) ([]Host, error) {
	if err := c.checkTool(events.ToolHosts); err != nil {
		return nil, err
	}
	pins, err := c.Devices()
	if err != nil {
		return nil, err
	}
	primary, err := c.Primary()
	if err != nil && !errors.Is(err, ErrNoPrimary) {
		return nil, err
	}
	hosts := make([]Host, len(pins))
	var asking sync.WaitGroup
	for i, pin := range pins {
		host := &hosts[i]
		*host = Host{Name: pin.Device, ID: pin.Keys.Sign.Fingerprint(), Address: pin.Address, Primary: pin.Device == primary}
		asking.Go(func() {
			menu, err := c.menu(ctx, pin.Device)
			if host.Menu, host.Online = menu, err == nil; err != nil {
				host.Problem = err.Error()
			}
		})
	}
	asking.Wait()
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
	if err != nil {
		return nil, err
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
