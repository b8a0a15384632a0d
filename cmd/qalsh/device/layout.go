// Package device wires a device together: its folder in the home, its daemon,
// and the conversations in which callers and operators reach the pipeline.
package device

import (
	"errors"
	"io/fs"
	"path/filepath"

	"qalsh/events/identity"
	"qalsh/stages/policy"
)

// DefaultListen is where a daemon listens unless told otherwise.
const DefaultListen = "127.0.0.1:8830"

// place is a device's folder.
type place struct {
	home identity.Home
	name string
}

// What the folder holds besides the key and the socket. Only the store and the key cannot be made again.
const (
	storeDir     = "store"
	cacheDir     = "cache"
	anchorsDir   = "anchors"
	jobsDir      = "jobs"
	scratchDir   = "scratch"
	settingsFile = "device.json"
	daemonLog    = "daemon.log"
)

func (p place) path(entry string) string {
	return filepath.Join(p.home.Dir(identity.Device, p.name), entry)
}

func (p place) socket() string { return p.home.SocketPath(p.name) }

func (p place) policyFile(extension string) string {
	return p.home.Dir(identity.Device, p.name) + extension
}

// settings is how a device was last served, which operator commands need while it is down.
type settings struct {
	// OnDemand marks a device whose daemon starts when a caller in this home needs it.
	OnDemand   bool   `json:"on_demand,omitempty"`
	Address    string `json:"address,omitempty"`
	PolicyFile string `json:"policy_file,omitempty"`
}

func (p place) settings() (settings, error) {
	read, err := identity.ReadJSON[settings](p.path(settingsFile), identity.OwnerWrites)
	if errors.Is(err, fs.ErrNotExist) {
		return settings{}, nil
	}
	if err != nil {
		return settings{}, err
	}
	return *read, nil
}

func (p place) saveSettings(s settings) error { return identity.WriteJSON(p.path(settingsFile), &s) }

// watch follows the device's policy: the file that it is served with, or else its own.
func (p place) watch(s settings) *policy.Source { return p.watchOn(PolicyHost(p.home, p.name), s) }

func (p place) watchOn(host policy.Host, s settings) *policy.Source {
	paths := []string{p.policyFile(".yaml"), p.policyFile(".json")}
	if s.PolicyFile != "" {
		paths = []string{s.PolicyFile}
	}
	return policy.Watch(paths, host)
}

// PolicyHost is what loading a policy needs to know of its device.
func PolicyHost(home identity.Home, name string) policy.Host {
	return policy.Host{Hidden: []string{string(home)}, Scratch: place{home, name}.path(scratchDir), Remote: place{home, name}.offlineHost()}
}

// LoadPolicy reads the policy that a device is, or was last, served with.
func LoadPolicy(home identity.Home, name string) *policy.Version {
	at := place{home, name}
	if _, err := home.Load(identity.Device, name); err != nil {
		return &policy.Version{Err: err}
	}
	s, err := at.settings()
	if err != nil {
		return &policy.Version{Err: err}
	}
	return at.watch(s).Current()
}
