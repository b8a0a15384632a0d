package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"qalsh/bus/client"
	"qalsh/cmd/qalsh/device"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/events/text"
)

// prepare finds the agent, and creates the devices that first use brings.
func prepare(ctx context.Context, config *Config) (agent, workspace string, err error) {
	if agent = config.Agent; agent == "" {
		if agent, err = client.DefaultAgent(config.Home); errors.Is(err, client.ErrNoAgent) {
			agent = device.LocalAgent
		} else if err != nil {
			return "", "", err
		}
	}
	if usesLocal(config.Home, agent) {
		if err := device.EnsureLocal(ctx, config.Home); err != nil {
			return "", "", err
		}
	}
	// Loading comes first, so that a mistyped name does not become an agent.
	if _, err := config.Home.Load(identity.Agent, agent); err != nil || config.Workspace == "" {
		return agent, "", err
	}
	workspace, err = device.EnsureWorkspace(ctx, config.Home, agent, config.Workspace)
	return agent, workspace, err
}

// usesLocal is true for the first run's agent, unless it has been given other hosts instead.
func usesLocal(home identity.Home, agent string) bool {
	if agent != device.LocalAgent {
		return false
	}
	pins, _ := home.Pins(agent) // whatever is wrong with them is reported when they are used
	return len(pins) == 0 || slices.ContainsFunc(pins, func(pin identity.Pin) bool { return pin.Device == device.Local })
}

// hosts are the devices that this server offers: the agent's, less the
// workspaces of other folders, which would be a way out of this one's sandbox.
type hosts struct {
	home             identity.Home
	agent, workspace string
	client           *client.Client

	mu      sync.Mutex
	pins    []identity.Pin
	primary string // "" if there is none
	// surveyed is set once the fleet's directory has been read. Until then the pins are only the hosts that were used before.
	surveyed bool
}

func (h *hosts) hides(pin identity.Pin) bool {
	return pin.Device != h.workspace && pin.Address == identity.SocketAddress && strings.HasPrefix(pin.Device, "workspace-")
}

func (h *hosts) wake(ctx context.Context, name string) error {
	if h.hides(identity.Pin{Device: name, Address: identity.SocketAddress}) {
		return fmt.Errorf("%s is another folder's workspace", name)
	}
	return device.Wake(ctx, h.home, name)
}

// check reads the pins for the first time.
func (h *hosts) check() error {
	if settings := h.client.Settings(); h.workspace != "" && !settings.AllowsHost(h.workspace) {
		return fmt.Errorf("agent %s may not reach the workspace: add %s to `hosts` in %s", h.agent, h.workspace, settings.Path)
	}
	return h.reload()
}

func (h *hosts) reload() error {
	pins, err := h.client.Devices()
	if err != nil {
		return err
	}
	primary, err := h.client.Primary()
	if err != nil && !errors.Is(err, client.ErrNoPrimary) {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.pins = slices.DeleteFunc(slices.Clone(pins), h.hides)
	// The primary does not move under a chat that has been leaving `host` out.
	if h.primary != "" {
		return nil
	}
	if h.workspace == "" && h.client.InFleet() && !h.surveyed && len(h.pins) == 1 && h.pins[0].Vouched != 0 {
		return nil // it may be one of many
	}
	if h.primary = h.named(cmp.Or(h.workspace, primary)); h.primary == "" && h.workspace == "" && len(h.pins) == 1 {
		h.primary = h.pins[0].Device
	}
	return nil
}

// named returns the name of the host with this name or id, or "". The caller holds h.mu.
func (h *hosts) named(word string) string {
	i := slices.IndexFunc(h.pins, func(pin identity.Pin) bool { return pin.Device == word })
	if i < 0 {
		i = slices.IndexFunc(h.pins, func(pin identity.Pin) bool { return pin.Keys.Sign.Fingerprint() == word })
	}
	if i < 0 {
		return ""
	}
	return h.pins[i].Device
}

// none is false in a fleet, where a grant can come at any time.
func (h *hosts) none() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.pins) == 0 && !h.client.InFleet()
}

// survey pins the fleet's devices that a selector chooses, and reloads.
func (h *hosts) survey(ctx context.Context, devices fleet.Selector) error {
	ctx, cancel := briefly(ctx)
	defer cancel()
	if _, err := h.client.Select(ctx, devices); err != nil && !errors.Is(err, client.ErrNotFound) && !errors.Is(err, identity.ErrNotPinned) {
		return err
	}
	h.mu.Lock()
	h.surveyed = h.surveyed || devices == fleet.All
	h.mu.Unlock()
	return h.reload()
}

// seek looks for a host that was paired or granted since the pins were read. It
// asks a hub for the one name first, since its whole directory may be long.
func (h *hosts) seek(ctx context.Context, word string) error {
	if err := h.reload(); err != nil || !h.client.InFleet() || h.find(word) != "" {
		return err
	}
	if identity.CheckName(identity.Device, word) == nil {
		if err := h.survey(ctx, fleet.Selector(word)); err != nil || h.find(word) != "" {
			return err
		}
	}
	return h.survey(ctx, fleet.All)
}

// find returns the name of the host that a `host` argument stands for, or "".
func (h *hosts) find(word string) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	if word == "" {
		return h.primary
	}
	return h.named(word)
}

// resolve is find, but seeks a host that it lacks, and says what there is instead.
func (h *hosts) resolve(ctx context.Context, word string) (string, error) {
	if name := h.find(word); name != "" {
		return name, nil
	}
	if err := h.seek(ctx, word); err != nil {
		return "", err
	}
	if name := h.find(word); name != "" {
		return name, nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	var names []string
	for _, pin := range h.pins {
		names = append(names, pin.Device)
	}
	known := text.Clip(cmp.Or(strings.Join(names, ", "), "none"), maxHintBytes)
	if word == "" {
		return "", fmt.Errorf("no host is primary, so name one in `host`: %s", known)
	}
	return "", fmt.Errorf("this agent has no host %s; its hosts are: %s", shown(word), known)
}

func (s *Server) listHosts(ctx context.Context, _ *call) *reply {
	s.order.pass()
	ctx, cancel := briefly(ctx)
	defer cancel()
	all, err := s.client.Hosts(ctx)
	if err := cmp.Or(err, s.hosts.reload()); err != nil {
		return failure(err)
	}
	if s.client.InFleet() && s.hosts.find("") == "" && len(all) == 1 {
		_ = s.hosts.survey(ctx, fleet.All) // which makes an only host the primary; its problem, if any, is listed
	}
	offered, primary := []client.Host{}, s.hosts.find("")
	for _, host := range all {
		if s.hosts.find(host.Name) != "" {
			host.Primary = host.Name == primary
			offered = append(offered, host)
		}
	}
	ceiling := s.client.Settings().Ceiling(s.config.MaxCents)
	return &reply{Hosts: offered, MaxCents: &ceiling}
}
