package identity

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

const successorPrefix = "key.next-"

func (h Home) successorPath(role Role, name string, occasion Key) string {
	return filepath.Join(h.Dir(role, name), successorPrefix+occasion.Fingerprint())
}

// Successor returns the keys that will replace an identity's own at Succeed.
// They are stored first, so every call for one occasion gives the same keys.
func (h Home) Successor(role Role, name string, occasion Key) (*Secret, error) {
	path := h.successorPath(role, name, occasion)
	if err := CreateJSON(path, &keyFile{Version: 1, Seed: RandomKey()}); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	file, err := ReadJSON[keyFile](path, OwnerOnly)
	if err != nil {
		return nil, err
	}
	return FromSeed(file.Seed), nil
}

// Succeed replaces an identity's keys with their Successor in one step, and drops those of other occasions.
func (h Home) Succeed(role Role, name string, occasion Key) error {
	if err := os.Rename(h.successorPath(role, name, occasion), h.keyPath(role, name)); err != nil {
		return err
	}
	dir := h.Dir(role, name)
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), successorPrefix) {
			err = errors.Join(err, os.Remove(filepath.Join(dir, entry.Name())))
		}
	}
	return errors.Join(err, SyncFolder(dir))
}
