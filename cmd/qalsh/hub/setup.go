package hub

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"qalsh/bus/hubnode"
	"qalsh/events/fleet"
	"qalsh/events/identity"
)

// DefaultListen is where a hub is served if neither its set-up nor its flags say otherwise.
const DefaultListen = "127.0.0.1:8831"

const (
	nodeTokenPrefix = "qalshnode1_"
	// maxProcesses bounds the nodes of a hub on an outside cluster.
	maxProcesses = 9
)

// What a node's folder holds besides its pin. Only the cache can be made again.
const (
	setupFile = "node.json"
	storeDir  = "store"
	cacheDir  = "cache"
)

func path(home identity.Home, entry string) string {
	return filepath.Join(home.Dir(fleet.Node, fleet.NodeName), entry)
}

// setup is what makes a home a node, and what a node's token carries. It has no secret of the owner's.
type setup struct {
	Seed  identity.Key    `json:"seed"`
	Owner identity.Public `json:"owner"`
	// Nodes are where clients reach each node, and Routes where the others do, as HOST:PORT.
	Nodes  []string `json:"nodes,omitempty"`
	Routes []string `json:"routes,omitempty"`
	Index  int      `json:"index"` // of this node
}

func nodeName(index int) string { return "node-" + strconv.Itoa(index+1) }

func webURL(address string) string { return "wss://" + address }

func (s *setup) check() error {
	switch clustered := len(s.Nodes) == hubnode.ClusterSize; {
	case s.Seed.IsZero() || s.Index < 0 || s.Index >= maxProcesses || clustered && s.Index >= len(s.Nodes):
		return errors.New("the hub has no such node")
	case len(s.Nodes) > 1 && !clustered:
		return fmt.Errorf("a hub has one node or %d, and --nodes names %d", hubnode.ClusterSize, len(s.Nodes))
	case clustered && len(s.Routes) != len(s.Nodes), !clustered && len(s.Routes) > 0:
		return fmt.Errorf("--routes takes one address for each of the %d in --nodes", hubnode.ClusterSize)
	}
	all := slices.Concat(s.Nodes, s.Routes)
	for i, address := range all {
		if _, _, err := splitAddress(address); err != nil {
			return err
		}
		if slices.Contains(all[:i], address) {
			return fmt.Errorf("%s would serve two purposes: give each node its own address, and with --routes another for its peers", address)
		}
	}
	return nil
}

// splitAddress refuses an address that nobody could dial.
func splitAddress(address string) (host string, port int, err error) {
	host, digits, _ := net.SplitHostPort(address)
	port, _ = strconv.Atoi(digits)
	if parsed, err := url.Parse(webURL(address)); err != nil || parsed.Host != address || host == "" || port < 1 || port > math.MaxUint16 || net.ParseIP(host).IsUnspecified() {
		return "", 0, fmt.Errorf("nobody can dial %q: write the address as HOST:PORT, such as hub.example.com:443", address)
	}
	return host, port, nil
}

// hub is the pin that the set-up implies, until the hub is served somewhere else.
func (s *setup) hub() fleet.Hub {
	self := identity.FromSeed(s.Seed)
	hub := fleet.Hub{Keys: self.Public(), Owner: s.Owner, Relay: identity.Relay{Certificate: hubnode.Certificate(self)}}
	for _, address := range s.Nodes {
		hub.Relay.URLs = append(hub.Relay.URLs, webURL(address))
	}
	if len(s.Nodes) == 0 {
		hub.Relay.URLs = []string{webURL(DefaultListen)}
	}
	return hub
}

func loadSetup(home identity.Home) (*setup, error) {
	s, err := identity.ReadJSON[setup](path(home, setupFile), identity.OwnerOnly)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no hub in %s: create one with `qalsh hub init`", home)
	}
	if err != nil {
		return nil, err
	}
	if err := s.check(); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", path(home, setupFile), err)
	}
	return s, nil
}

func isNode(home identity.Home) bool {
	_, err := os.Stat(path(home, setupFile))
	return err == nil
}

func alreadyANode(home identity.Home) error {
	return fmt.Errorf("%s holds a hub's node already: run `qalsh hub serve`, or use another QALSH_HOME", home)
}

func (s *setup) create(home identity.Home) error {
	if err := os.MkdirAll(path(home, ""), 0o700); err != nil {
		return err
	}
	if err := identity.CreateJSON(path(home, setupFile), s); errors.Is(err, fs.ErrExist) {
		return alreadyANode(home)
	} else if err != nil {
		return err
	}
	return (&fleet.Membership{Hub: s.hub()}).Save(home, fleet.Node, fleet.NodeName)
}

// InitOptions are the choices of Init.
type InitOptions struct {
	// Owner is the key that OwnerKey printed in another home. Without it, the owner's key is kept in this one.
	Owner string
	// Nodes is where clients reach the one node, or each of three. Routes is where the
	// three reach each other; by default, the port after each node's own.
	Nodes, Routes []string
}

// Init makes a home the first node of a new hub.
func Init(home identity.Home, options InitOptions) (*fleet.Hub, error) {
	if isNode(home) {
		return nil, alreadyANode(home)
	}
	s := &setup{Seed: identity.RandomKey(), Nodes: options.Nodes, Routes: options.Routes}
	if len(s.Nodes) > 1 && len(s.Routes) == 0 {
		for _, address := range s.Nodes {
			host, port, err := splitAddress(address)
			if err != nil {
				return nil, err
			}
			s.Routes = append(s.Routes, net.JoinHostPort(host, strconv.Itoa(port+1)))
		}
	}
	err := s.check()
	if err != nil {
		return nil, err
	}
	if s.Owner, err = chooseOwner(home, options.Owner); err != nil {
		return nil, err
	}
	if err := s.create(home); err != nil {
		return nil, err
	}
	hub := s.hub()
	return &hub, pinForOwner(home, &hub)
}

// NodeToken returns the token that makes another home this hub's node of that
// number, from 1. It holds the hub's secret. A hub that was not set up with
// three nodes can have further ones only on an outside cluster.
func NodeToken(home identity.Home, number int) (string, error) {
	s, err := loadSetup(home)
	if err != nil {
		return "", err
	}
	if s.Index = number - 1; s.check() != nil {
		return "", fmt.Errorf("the hub has no node %d", number)
	}
	return identity.EncodeToken(nodeTokenPrefix, s), nil
}

// Join makes a home the node that a token from NodeToken stands for, and returns its name.
func Join(home identity.Home, token string) (string, error) {
	s, err := identity.DecodeToken[setup](nodeTokenPrefix, token)
	if errors.Is(err, identity.ErrOtherToken) {
		return "", errors.New("this is not a node's token: one from `qalsh hub token NUMBER` starts with " + nodeTokenPrefix)
	}
	if err != nil {
		return "", err
	}
	if err := s.check(); err != nil {
		return "", err
	}
	return nodeName(s.Index), s.create(home)
}
