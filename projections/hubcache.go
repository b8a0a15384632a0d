package projections

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"qalsh/events"
	"qalsh/events/codec"
	"qalsh/events/identity"
	"qalsh/projections/balances"
	"qalsh/projections/registry"
)

// ErrUnfoldable means that a hub's log holds what this program cannot fold. It comes wrapped.
var ErrUnfoldable = errors.New("the hub's log does not add up")

const (
	// logPerSnapshot spaces the snapshots of a large fleet, so that they stay a small part of what is written.
	logPerSnapshot = 2
	// recordWeight stands for the check of a frame's signature, which even an empty record costs a replay.
	recordWeight = 200

	hubSnapshotVersion = 1
)

type hubSnapshot struct {
	Version  int64             `json:"version"`
	Position events.Position   `json:"position"`
	Registry registry.Snapshot `json:"registry"`
	Balances balances.Snapshot `json:"balances"`
	Postings uint64            `json:"postings"`
}

// OpenHub is Open for a hub's node.
func OpenHub(dir string, owner identity.Key, sealer identity.Sealer, log *slog.Logger) (*Hub, error) {
	hub, err := loadHub(dir, owner, sealer, log)
	if err == nil {
		return hub, nil
	}
	log.Warn("rebuilding the cache from the log", "cause", err)
	if err := os.RemoveAll(dir); err != nil {
		return nil, err
	}
	return loadHub(dir, owner, sealer, log)
}

func loadHub(dir string, owner identity.Key, sealer identity.Sealer, log *slog.Logger) (*Hub, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	index, err := openIndex(filepath.Join(dir, "index"))
	if err != nil {
		return nil, err
	}
	saved, size, err := readHubSnapshot(index, sealer)
	if err != nil {
		return nil, errors.Join(err, index.db.Close())
	}
	return &Hub{
		sealer: sealer, log: log, index: index, saved: size, position: saved.Position, postings: saved.Postings,
		registry: registry.Restore(saved.Registry, owner), balances: balances.Restore(saved.Balances),
	}, nil
}

func readHubSnapshot(index *index, sealer identity.Sealer) (saved *hubSnapshot, size int, err error) {
	sealed, err := index.get(snapshotKey)
	if sealed == nil {
		return &hubSnapshot{}, 0, err
	}
	plain, err := sealer.Open(sealed, []byte(snapshotKey))
	if err != nil {
		return nil, 0, fmt.Errorf("the snapshot is damaged: %w", err)
	}
	saved, err = codec.DecodeOwn[hubSnapshot](plain) // a large fleet is beyond the bounds of a message
	if err == nil && saved.Version != hubSnapshotVersion {
		err = fmt.Errorf("the snapshot has version %d", saved.Version)
	}
	return saved, len(plain), err
}

// saveInBackground encodes outside the lock, since a large fleet's snapshot takes a while.
func (h *Hub) saveInBackground() {
	h.saves.Wait()
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.unsaved <= 0 {
		return
	}
	h.unsaved = 0
	saved := &hubSnapshot{
		Version: hubSnapshotVersion, Position: h.position, Postings: h.postings,
		Registry: h.registry.Save(), Balances: h.balances.Snapshot(),
	}
	h.index.beginSave()
	h.saves.Go(func() {
		sealed := h.sealer.Seal(codec.Encode(saved), []byte(snapshotKey))
		h.mu.Lock()
		h.index.saving[snapshotKey], h.saved = sealed, len(sealed)
		h.mu.Unlock()
		err := h.index.write()
		if err != nil {
			h.log.Warn("cannot save the cache; the next start will replay more of the log", "error", err)
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		h.index.endSave(err == nil)
	})
}

// Close saves the state. No Apply may be under way.
func (h *Hub) Close() error {
	h.saveInBackground()
	h.saves.Wait()
	return h.index.db.Close()
}
