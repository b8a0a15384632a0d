package client

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"qalsh/events/identity"
)

// localDevice is the name of the device that qalsh makes on first use.
const localDevice = "local"

// defaults is the home's defaults.json. It is apart from the settings so that qalsh never rewrites a file that a person wrote.
type defaults struct {
	Agent string `json:"agent,omitempty"`
	// Primary maps an agent to its primary device.
	Primary map[string]string `json:"primary,omitempty"`
}

func defaultsPath(home identity.Home) string { return filepath.Join(string(home), "defaults.json") }

func readDefaults(home identity.Home) (*defaults, error) {
	d, err := identity.ReadJSON[defaults](defaultsPath(home), identity.OwnerWrites)
	if errors.Is(err, fs.ErrNotExist) {
		return &defaults{}, nil
	}
	return d, err
}

// InitAgent makes an agent's keys, and a commented settings file unless it has
// one. The first agent in a home becomes the default. A taken name matches fs.ErrExist.
func InitAgent(home identity.Home, name string) (identity.Public, error) {
	home, err := orDefaultHome(home)
	if err != nil {
		return identity.Public{}, err
	}
	first, noDefault := DefaultAgent(home)
	secret, err := home.Create(identity.Agent, name)
	if err != nil {
		return identity.Public{}, err
	}
	path := SettingsPath(home, name)
	if _, err = os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		err = identity.WriteFile(path, []byte(settingsTemplate))
	}
	if errors.Is(noDefault, ErrNoAgent) {
		first = name
	}
	if err == nil && first != "" {
		err = Use(home, first, "")
	}
	return secret.Public(), err
}

// DefaultAgent returns the agent that acts when none is named: the one that
// was set, else the only one. In a home that has none, the error is ErrNoAgent.
func DefaultAgent(home identity.Home) (string, error) {
	home, err := orDefaultHome(home)
	if err != nil {
		return "", err
	}
	d, err := readDefaults(home)
	if err != nil {
		return "", err
	}
	if d.Agent != "" && home.Has(identity.Agent, d.Agent) {
		return d.Agent, nil
	}
	names, err := home.Names(identity.Agent)
	switch {
	case err != nil:
		return "", err
	case len(names) == 0:
		return "", explain(ErrNoAgent, "there is no agent in %s: create one with `qalsh init-agent NAME`", home)
	case len(names) == 1 && d.Agent == "":
		return names[0], nil
	}
	return "", fmt.Errorf("%s has no default agent: choose one of %s with --as, or with `qalsh use --agent NAME`", home, listOrNone(names))
}

// Use makes agent the home's default, and primaryDevice that agent's primary. Either may be "" to leave it as it is.
func Use(home identity.Home, agent, primaryDevice string) error {
	home, err := orDefaultHome(home)
	if err != nil {
		return err
	}
	if agent == "" {
		if agent, err = DefaultAgent(home); err != nil {
			return err
		}
	}
	if _, err := home.Load(identity.Agent, agent); err != nil {
		return err
	}
	d, err := readDefaults(home)
	if err != nil {
		return err
	}
	if primaryDevice != "" {
		if _, err := home.Pin(agent, primaryDevice); err != nil {
			return err
		}
		if d.Primary == nil {
			d.Primary = map[string]string{}
		}
		d.Primary[agent] = primaryDevice
	} else if d.Agent == agent {
		return nil
	}
	d.Agent = agent
	return identity.WriteJSON(defaultsPath(home), d)
}

// Primary returns the device that is meant when none is named: the one that was
// set, else the agent's only host, else `local`. Otherwise the error is ErrNoPrimary.
func (c *Client) Primary() (string, error) {
	d, err := readDefaults(c.home)
	if err != nil {
		return "", err
	}
	if device := d.Primary[c.agent]; device != "" {
		return device, nil
	}
	pins, err := c.Devices()
	if err != nil {
		return "", err
	}
	var names []string
	for _, pin := range pins {
		names = append(names, pin.Device)
	}
	switch {
	case len(names) == 0:
		return "", explain(ErrNoPrimary, "agent %s has no device that it may reach: pair it with `qalsh accept TOKEN`", c.agent)
	case len(names) == 1:
		return names[0], nil
	case slices.Contains(names, localDevice):
		return localDevice, nil
	}
	return "", explain(ErrNoPrimary, "agent %s has no primary device: name one of %s, or set it with `qalsh use --primary DEVICE`", c.agent, listOrNone(names))
}

func (c *Client) orPrimary(device string) (string, error) {
	if device == "" {
		return c.Primary()
	}
	return device, nil
}

func (c *Client) unsetPrimary(device string) error {
	d, err := readDefaults(c.home)
	if err != nil || d.Primary[c.agent] != device {
		return err
	}
	delete(d.Primary, c.agent)
	return identity.WriteJSON(defaultsPath(c.home), d)
}
