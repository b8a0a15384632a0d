// Package client is the Go API of qalsh, and what its CLI and MCP server are built on.
//
// A Client acts as one agent. Every request passes the agent's settings and
// middleware, is paid for within the agent's limits, and is retried by its id
// if the connection drops. The client trusts no device: it returns a result
// only once the receipt, the cost and the growth of the device's log are verified.
package client

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"qalsh/bus/channel"
	"qalsh/bus/client/internal/store"
	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/text"
)

// Options says which agent a Client acts as.
type Options struct {
	Home  identity.Home // "": the default
	Agent string        // "": the home's default
	// Wake starts a device of the same home whose socket does not answer, and returns once it serves.
	Wake func(ctx context.Context, device string) error
	// Middleware runs before that of the settings.
	Middleware []Middleware
	// Cosigners are demanded besides those of the settings.
	Cosigners []string
}

// Client is one agent's way to its devices. It is safe for concurrent use.
//
// All text that it returns is sanitised, except the Action in a Receipt or an
// audit's Row, and the Action and Shell of a parked request. Those are exact, so quote them.
type Client struct {
	home       identity.Home
	agent      string
	secret     *identity.Secret
	settings   *Settings
	wake       func(ctx context.Context, device string) error
	middleware []Middleware
	plugins    []*plugin
	cosigners  []string
	spending   *store.Spending
	receipts   *store.Receipts

	quotes  quoteMemory
	turns   turns
	started startedCalls

	mu     sync.Mutex
	links  map[string]*link
	former []*link // replaced by a new pin, and perhaps still in use
	closed bool
}

// Open reads an agent's key and settings. It dials nothing. Invalid settings are an error.
func Open(options Options) (*Client, error) {
	home, err := orDefaultHome(options.Home)
	if err != nil {
		return nil, err
	}
	c := &Client{home: home, agent: options.Agent, wake: options.Wake, links: map[string]*link{}}
	if c.agent == "" {
		if c.agent, err = DefaultAgent(home); err != nil {
			return nil, err
		}
	}
	if c.secret, err = home.Load(identity.Agent, c.agent); err != nil {
		return nil, err
	}
	if c.settings, err = loadSettings(SettingsPath(home, c.agent)); err != nil {
		return nil, err
	}
	if err := c.demand(options.Cosigners); err != nil {
		return nil, err
	}
	c.middleware, c.plugins = slices.Concat(options.Middleware, c.settings.middleware), c.settings.plugins
	c.spending, c.receipts = store.NewSpending(c.dir()), store.NewReceipts(c.dir())
	return c, nil
}

func orDefaultHome(home identity.Home) (identity.Home, error) {
	if home == "" {
		return identity.DefaultHome()
	}
	return home, nil
}

// Close ends the client's connections and plugins. Calls that are under way
// fail with ErrClosed; a request that a device already has goes on there.
func (c *Client) Close() error {
	c.mu.Lock()
	links := c.former
	for _, l := range c.links {
		links = append(links, l)
	}
	c.links, c.former, c.closed = nil, nil, true
	c.mu.Unlock()

	var err error
	for _, l := range links {
		l.hangUp()
		err = errors.Join(err, l.seen.Close())
	}
	for _, p := range c.plugins {
		p.close()
	}
	return errors.Join(err, c.spending.Close(), c.receipts.Close())
}

// Agent is the agent's name in its own home.
func (c *Client) Agent() string { return c.agent }

// Settings are the agent's settings as Open read them. Do not change them.
func (c *Client) Settings() *Settings { return c.settings }

func (c *Client) dir() string { return c.home.Dir(identity.Agent, c.agent) }

// Devices lists the pinned devices that the settings let the agent reach. It dials nothing.
func (c *Client) Devices() ([]identity.Pin, error) {
	pins, err := c.home.Pins(c.agent)
	return slices.DeleteFunc(pins, func(pin identity.Pin) bool { return !c.settings.AllowsHost(pin.Device) }), err
}

// reach returns the link to a device ("": the primary), if the settings allow
// that device and the tools. If they do not, the error is a *RefusedError.
func (c *Client) reach(device string, tools ...events.Tool) (*link, error) {
	device, err := c.orPrimary(device)
	if err != nil {
		return nil, err
	}
	if !c.settings.AllowsHost(device) {
		return nil, refuse(events.StageAuth, CodeHost, "the settings of agent %s do not let it reach %s; its hosts are: %s",
			c.agent, text.Quote(device), listOrNone(c.settings.Hosts))
	}
	for _, tool := range tools {
		if err := c.checkTool(tool); err != nil {
			return nil, err
		}
	}
	return c.link(device)
}

func (c *Client) checkTool(tool events.Tool) error {
	if c.settings.AllowsTool(tool) {
		return nil
	}
	return refuse(events.StageWhitelist, events.CodeTool, "the settings of agent %s do not give it %s; its tools are: %s",
		c.agent, tool, listOrNone(c.settings.Tools))
}

// link looks at the pin's file on every call, so that `forget` and
// `accept --replace` hold for a client that is already running.
func (c *Client) link(device string) (*link, error) {
	if err := identity.CheckName(identity.Device, device); err != nil {
		return nil, err
	}
	file, _ := os.Stat(filepath.Join(c.home.PinDir(c.agent), device+".json")) // Pin reports what is wrong
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, ErrClosed
	}
	known := c.links[device]
	if known != nil && unchanged(known.pinFile, file) {
		return known, nil
	}
	pin, err := c.home.Pin(c.agent, device)
	if err != nil {
		return nil, err
	}
	if known != nil {
		c.former = append(c.former, known)
	}
	l := c.newLink(pin, c.secret)
	l.pinFile, l.seen = file, store.NewCheckpoint(c.dir(), pin.Keys.Sign)
	c.links[device] = l
	return l, nil
}

func unchanged(before, now fs.FileInfo) bool {
	return before != nil && now != nil && os.SameFile(before, now) && before.ModTime().Equal(now.ModTime())
}

func (c *Client) newLink(pin *identity.Pin, login *identity.Secret) *link {
	dial := channel.DialConfig{Address: pin.Address, Self: c.secret, Login: login, Device: pin.Keys}
	if pin.Address == identity.SocketAddress {
		dial.Address, dial.Socket = "", c.home.SocketPath(pin.Device)
	}
	l := newLink(pin, dial)
	if dial.Socket != "" {
		l.wake = c.wake
	}
	return l
}

func listOrNone[T ~string](names []T) string {
	if len(names) == 0 {
		return "none"
	}
	list := string(names[0])
	for _, name := range names[1:] {
		list += fmt.Sprintf(", %s", name)
	}
	return list
}
