package hubnode

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"qalsh/events/identity"
)

const nameFile = "node.json"

// kind is where a folder's streams are.
type kind string

const (
	lone      kind = "a lone node"
	clustered kind = "a node of a cluster"
	attached  kind = "a hub on an outside cluster"
)

// loadName returns the name that a locked folder was given when it was first
// used, by which a cluster knows its replicas. The folder keeps its kind too,
// since a clustered NATS deletes the streams that its cluster does not know.
func loadName(dir string, as kind) (string, error) {
	type record struct {
		Name string `json:"name"`
		Kind kind   `json:"kind"`
	}
	path := filepath.Join(dir, nameFile)
	stored, err := identity.ReadJSON[record](path, identity.OwnerWrites)
	if errors.Is(err, fs.ErrNotExist) {
		stored = &record{Name: "node-" + strings.ToLower(rand.Text()[:8]), Kind: as}
		err = identity.WriteJSON(path, stored)
	}
	if err != nil {
		return "", err
	}
	if stored.Kind != as {
		return "", fmt.Errorf("%s is the store of %s, and would lose its data as %s: serve it as before", dir, stored.Kind, as)
	}
	return stored.Name, nil
}
