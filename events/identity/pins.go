package identity

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Pin is what an agent knows of a device that it has paired with.
type Pin struct {
	Device   string `json:"device"`
	Keys     Public `json:"keys"`
	Address  string `json:"address"` // HOST:PORT, or SocketAddress
	Agent    string `json:"agent"`   // this agent's name on the device
	Operator bool   `json:"operator"`
	// Via is set, with RelayAddress, for a device in a fleet.
	Via *Via `json:"via,omitempty"`
	// Vouched is when the fleet's owner issued the token behind Keys and Labels, in Unix microseconds. It is 0 after an invite.
	Vouched int64    `json:"vouched,omitempty"`
	Labels  []string `json:"labels,omitempty"`
}

// SocketAddress is the address of a device in the same home, reached by its Unix socket.
const SocketAddress = "socket"

// ErrNotPinned means that an agent has not paired with a device.
var ErrNotPinned = errors.New("not paired")

// SocketPath is where a device's daemon listens for its own user.
func (h Home) SocketPath(device string) string {
	return filepath.Join(h.Dir(Device, device), "socket")
}

// PinDir holds an agent's pins, as DEVICE.json.
func (h Home) PinDir(agent string) string { return filepath.Join(h.Dir(Agent, agent), "pins") }

func (h Home) pinPath(agent, device string) string {
	return filepath.Join(h.PinDir(agent), device+".json")
}

// Pin reads an agent's pin of a device.
func (h Home) Pin(agent, device string) (*Pin, error) {
	if err := CheckName(Device, device); err != nil {
		return nil, err
	}
	pin, err := ReadJSON[Pin](h.pinPath(agent, device), OwnerWrites)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("agent %s is %w with %s: run `qalsh invite %s --agent %s` on the device, then `qalsh accept --as %s TOKEN` here",
			agent, ErrNotPinned, device, device, agent, agent)
	}
	return pin, err
}

// Pins reads all of an agent's pins, sorted by device.
func (h Home) Pins(agent string) ([]Pin, error) {
	entries, err := os.ReadDir(h.PinDir(agent))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var pins []Pin
	for _, entry := range entries {
		if device, ok := strings.CutSuffix(entry.Name(), ".json"); ok {
			pin, err := h.Pin(agent, device)
			if err != nil {
				return nil, err
			}
			pins = append(pins, *pin)
		}
	}
	// File names sort otherwise: web-2.json comes before web.json.
	slices.SortFunc(pins, func(a, b Pin) int { return strings.Compare(a.Device, b.Device) })
	return pins, nil
}

// SavePin stores a pin, replacing any of the same device.
func (h Home) SavePin(agent string, pin *Pin) error {
	if err := os.MkdirAll(h.PinDir(agent), 0o700); err != nil {
		return err
	}
	return WriteJSON(h.pinPath(agent, pin.Device), pin)
}

// RemovePin deletes a pin.
func (h Home) RemovePin(agent, device string) error {
	if _, err := h.Pin(agent, device); errors.Is(err, ErrNotPinned) || CheckName(Device, device) != nil {
		return fmt.Errorf("agent %s is %w with %q: `qalsh hosts` lists its devices", agent, ErrNotPinned, device)
	}
	return os.Remove(h.pinPath(agent, device))
}
