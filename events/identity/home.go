package identity

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
)

// Home is the folder that holds a user's devices and agents:
//
//	devices/NAME.yaml   a device's policy (or NAME.json)
//	devices/NAME/       its key, log and caches
//	agents/NAME.yaml    an agent's settings
//	agents/NAME/        its key, pins and receipts
type Home string

// DefaultHome returns $QALSH_HOME, or ~/.qalsh, as an absolute path.
func DefaultHome() (Home, error) {
	dir := os.Getenv("QALSH_HOME")
	if dir == "" {
		userHome, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("%w: set QALSH_HOME to the folder for qalsh's keys and logs", err)
		}
		dir = filepath.Join(userHome, ".qalsh")
	}
	dir, err := filepath.Abs(dir)
	return Home(dir), err
}

// Role is the kind of an identity.
type Role string

// The roles that have a folder in a home.
const (
	Device Role = "device"
	Agent  Role = "agent"
)

// Dir is the folder of one identity.
func (h Home) Dir(role Role, name string) string {
	return filepath.Join(string(h), string(role)+"s", name)
}

// Names lists the identities of one role, sorted.
func (h Home) Names(role Role) ([]string, error) {
	entries, err := os.ReadDir(h.Dir(role, ""))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var names []string
	for _, entry := range entries {
		if h.Has(role, entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	return names, nil
}

// Has reports whether the identity exists.
func (h Home) Has(role Role, name string) bool {
	_, err := os.Stat(h.keyPath(role, name))
	return err == nil && CheckName(role, name) == nil
}

func (h Home) keyPath(role Role, name string) string { return filepath.Join(h.Dir(role, name), "key") }

type keyFile struct {
	Version int64 `json:"version"`
	Seed    Key   `json:"seed"`
	// Direct is kept here because the key is the one file that a device cannot be without.
	Direct bool `json:"direct,omitempty"`
}

// Create makes and stores a new identity. If the name is taken, the error
// matches fs.ErrExist and the existing key is untouched.
func (h Home) Create(role Role, name string) (*Secret, error) {
	return h.Adopt(role, name, NewSecret())
}

// Adopt is Create for keys that exist.
func (h Home) Adopt(role Role, name string, secret *Secret) (*Secret, error) {
	return h.adopt(role, name, secret, false)
}

// AdoptDevice is Adopt for a device, and fixes for good whether its commands run on another machine.
func (h Home) AdoptDevice(name string, secret *Secret, direct bool) (*Secret, error) {
	return h.adopt(Device, name, secret, direct)
}

// IsDirect reports whether a device's key was made for a host that is reached over SSH.
func (h Home) IsDirect(name string) bool {
	file, err := ReadJSON[keyFile](h.keyPath(Device, name), OwnerOnly)
	return err == nil && file.Direct // a device whose key cannot be read runs nothing
}

func (h Home) adopt(role Role, name string, secret *Secret, direct bool) (*Secret, error) {
	if err := CheckName(role, name); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(h.Dir(role, name), 0o700); err != nil {
		return nil, err
	}
	err := CreateJSON(h.keyPath(role, name), &keyFile{Version: 1, Seed: secret.seed, Direct: direct})
	if errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("%s %s is already in %s; choose another name: %w", role, name, h, fs.ErrExist)
	}
	return secret, err
}

// Load reads an identity's keys.
func (h Home) Load(role Role, name string) (*Secret, error) {
	if err := CheckName(role, name); err != nil {
		return nil, err
	}
	path := h.keyPath(role, name)
	file, err := ReadJSON[keyFile](path, OwnerOnly)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("no %s named %s in %s: create it with `qalsh init-%s %s`", role, name, h, role, name)
	}
	if err != nil {
		return nil, err
	}
	if file.Version != 1 || file.Seed.IsZero() {
		return nil, fmt.Errorf("%s is not a version 1 key file: restore it, or upgrade qalsh if a later release wrote it", path)
	}
	return FromSeed(file.Seed), nil
}

// A name has no dot, so that NAME.yaml is never another identity's folder.
var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]*$`)

const maxNameBytes = 63

// CheckName refuses a name that is unsafe in a path or on a terminal.
func CheckName(role Role, name string) error {
	if len(name) > maxNameBytes || !validName.MatchString(name) {
		return fmt.Errorf("%.80q is not a valid %s name: use up to %d letters, digits, - and _, starting with a letter or digit",
			name, role, maxNameBytes)
	}
	return nil
}
