package rig

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"qalsh/bus/client"
	"qalsh/bus/hublink"
	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
)

const (
	// portless is the Address of a device in a fleet, as its ready line gives it.
	portless     = "none"
	readyTimeout = 2 * time.Minute
	tokenTTL     = time.Hour
)

// Fleet is a hub on loopback, and its owner, whose key is in a home of its own.
type Fleet struct {
	Owner Home
	Nodes []*HubNode
	dir   string
}

// HubNode is one node of a hub.
type HubNode struct {
	Home
	URL string // "" on a stock cluster
	process
}

// StartFleet sets up a hub of one node or three in dir, and returns once it has a leader.
func StartFleet(binary, dir string, nodes int) (*Fleet, error) {
	f := &Fleet{Owner: Home{Binary: binary, Dir: filepath.Join(dir, "owner")}, dir: dir}
	for i := range nodes {
		f.Nodes = append(f.Nodes, &HubNode{Home: f.Home("hub-" + strconv.Itoa(i+1))})
	}
	if err := f.init(); err != nil {
		return nil, err
	}
	if err := f.Start(); err != nil {
		return nil, errors.Join(err, f.Stop())
	}
	return f, nil
}

// Home returns a home, by name, in the fleet's folder.
func (f *Fleet) Home(name string) Home {
	return Home{Binary: f.Owner.Binary, Dir: filepath.Join(f.dir, name)}
}

func (f *Fleet) init() error {
	count, first := len(f.Nodes), f.Nodes[0]
	addresses, err := FreeAddresses(2 * count)
	if err != nil {
		return err
	}
	for i, node := range f.Nodes {
		node.URL = hubScheme + addresses[i]
	}
	key, err := f.Owner.Run("hub", "owner")
	if err != nil {
		return err
	}
	args := []string{"hub", "init", "--owner", strings.TrimSpace(key), "--nodes", strings.Join(addresses[:count], ",")}
	if count > 1 {
		args = append(args, "--routes", strings.Join(addresses[count:], ","))
	}
	token, err := first.Run(args...)
	if err == nil {
		_, err = f.Owner.Run("hub", "owner", token)
	}
	for i := 1; i < count && err == nil; i++ {
		if token, err = first.Run("hub", "token", strconv.Itoa(i+1)); err == nil {
			_, err = f.Nodes[i].Run("hub", "init", "--join", token)
		}
	}
	return err
}

// Start starts all of the hub's nodes, and returns once it has a leader.
func (f *Fleet) Start() (err error) {
	for _, node := range f.Nodes {
		if err := node.Launch(); err != nil {
			return err
		}
	}
	for _, node := range f.Nodes {
		err = errors.Join(err, node.AwaitReady())
	}
	return err
}

// Stop stops the hub's nodes. Devices are for their callers to stop.
func (f *Fleet) Stop() (err error) {
	for _, node := range f.Nodes {
		if node.daemon != nil {
			err = errors.Join(err, node.Stop())
		}
	}
	return err
}

// Status is the hub's, as its owner sees it.
func (f *Fleet) Status() (status *fleet.Status, err error) {
	err = f.AsOwner(func(ctx context.Context, link *hublink.Link, _ *fleet.Hub) (err error) {
		status, err = link.Status(ctx)
		return err
	})
	return status, err
}

// Roles returns the node that leads, and the others.
func (f *Fleet) Roles() (leader *HubNode, followers []*HubNode, err error) {
	status, err := f.Status()
	if err != nil {
		return nil, nil, err
	}
	for i, node := range f.Nodes {
		if status.Leader == fmt.Sprint("node-", i+1) {
			leader = node
		} else {
			followers = append(followers, node)
		}
	}
	return leader, followers, nil
}

// Launch starts the node with any flags of `hub serve`, and does not wait for it.
func (n *HubNode) Launch(flags ...string) error {
	return n.launch(n.Command(append([]string{"hub", "serve"}, flags...)...))
}

// AwaitReady returns once the node that was launched has a leader.
func (n *HubNode) AwaitReady() error {
	_, err := n.awaitReady()
	return err
}

// AsOwner calls the hub's services with the owner's key.
func (f *Fleet) AsOwner(act func(ctx context.Context, link *hublink.Link, hub *fleet.Hub) error) error {
	owner, hub, err := fleet.LoadOwner(identity.Home(f.Owner.Dir))
	if err != nil {
		return err
	}
	ctx := context.Background()
	link, err := hublink.Dial(ctx, hub, owner)
	if err != nil {
		return err
	}
	defer link.Close()
	return act(ctx, link, hub)
}

// Decree publishes the owner's next decree about an agent, as complete fills it in.
func (f *Fleet) Decree(agent string, complete func(*fleet.Decree)) error {
	return f.AsOwner(func(ctx context.Context, link *hublink.Link, _ *fleet.Hub) error {
		return link.Decree(ctx, &fleet.Roll{}, agent, func(decree *fleet.Decree) error {
			complete(decree)
			return nil
		})
	})
}

// Grant lets an agent call some devices for a time.
func (f *Fleet) Grant(agent string, devices fleet.Selector, lasts time.Duration) error {
	return f.Decree(agent, func(d *fleet.Decree) { d.Grant = &fleet.Grant{Devices: devices, Until: d.At.Add(lasts)} })
}

// Token returns an enrolment token. An agent's retires the keys that the agent has.
func (f *Fleet) Token(terms fleet.Terms) (token *fleet.Token, err error) {
	terms.Uses, terms.TTL = max(terms.Uses, 1), tokenTTL
	err = f.AsOwner(func(ctx context.Context, link *hublink.Link, hub *fleet.Hub) (err error) {
		token, err = link.Invite(ctx, *hub, terms)
		return err
	})
	if err == nil && terms.Role == identity.Agent {
		err = f.Decree(terms.Name, func(d *fleet.Decree) { d.Token = token.Delegation.Body.Token.Sign })
	}
	return token, err
}

// Enrol enrols a device in a home of its own, with the given policy. It does not start it.
func (f *Fleet) Enrol(name, policy string, labels ...string) (*Device, error) {
	token, err := f.Token(fleet.Terms{Role: identity.Device, Name: name, Labels: labels})
	if err != nil {
		return nil, err
	}
	return f.Home("device-"+name).EnrolDevice(name, policy, token.Text())
}

// EnrolDevice makes a device in the home with a fleet's token. It does not start it.
func (h Home) EnrolDevice(name, policy, token string) (*Device, error) {
	if _, err := h.Run("init-device", name, "--hub", token); err != nil {
		return nil, err
	}
	d := &Device{Home: h, Name: name, Address: portless, PolicyPath: filepath.Join(h.Dir, "devices", name+".yaml")}
	return d, d.SetPolicy(policy)
}

// Serve is Enrol, and returns once the device serves.
func (f *Fleet) Serve(name, policy string, labels ...string) (*Device, error) {
	d, err := f.Enrol(name, policy, labels...)
	if err != nil {
		return nil, err
	}
	return d, d.Start()
}

// Agent makes an agent in a home, enrols it, and gives it credit. Unless devices is "", it is granted those for an hour.
func (f *Fleet) Agent(home Home, name string, devices fleet.Selector, cents int64) error {
	token, err := f.Token(fleet.Terms{Role: identity.Agent, Name: name})
	if err != nil {
		return err
	}
	if _, err := client.InitAgent(identity.Home(home.Dir), name); err != nil {
		return err
	}
	if err := home.EnrolAgent(name, token); err != nil {
		return err
	}
	if devices != "" {
		if err := f.Grant(name, devices, time.Hour); err != nil {
			return err
		}
	}
	if cents == 0 {
		return nil
	}
	return f.AsOwner(func(ctx context.Context, link *hublink.Link, _ *fleet.Hub) error {
		_, err := link.Topup(ctx, events.Transfer{Agent: name, Cents: cents, DailyCap: &cents})
		return err
	})
}

// EnrolAgent enrols one of the home's agents with a fleet's token.
func (h Home) EnrolAgent(name string, token *fleet.Token) error {
	home := identity.Home(h.Dir)
	self, err := home.Load(identity.Agent, name)
	if err != nil {
		return err
	}
	membership, err := hublink.Enrol(context.Background(), token, identity.Agent, self, "", nil)
	if err != nil {
		return err
	}
	return membership.Save(home, identity.Agent, name)
}

// Balance is the state of an account in the hub's ledger.
func (f *Fleet) Balance(account events.Account) (balance events.Balance, err error) {
	err = f.AsOwner(func(ctx context.Context, link *hublink.Link, _ *fleet.Hub) error {
		book, err := link.Wallet(ctx, events.Wallet{Account: account})
		if err != nil {
			return fmt.Errorf("reading %s: %w", account, err)
		}
		balance = book.Balance
		return nil
	})
	return balance, err
}
