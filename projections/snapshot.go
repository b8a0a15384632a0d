package projections

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"runtime/debug"

	"qalsh/events"
	"qalsh/events/codec"
	"qalsh/events/identity"
	"qalsh/projections/balances"
	"qalsh/projections/merkle"
)

const (
	// saveAfterBytes of log, about 2,000 small requests, bounds both what a
	// restart replays and what the index holds in memory.
	saveAfterBytes = 4 << 20
	// poisoned, as State.unsaved, marks a half-folded commit, which must never be saved.
	poisoned = math.MinInt

	// A cache of any other version is rebuilt, so its format needs no migration.
	snapshotVersion = 1
	snapshotKey     = "snapshot"
)

// snapshot is the state that the index does not hold. The two are written in one transaction.
type snapshot struct {
	Version  int64               `json:"version"`
	Position events.Position     `json:"position"`
	Tree     events.Tree         `json:"tree"`
	Policy   events.PolicyChange `json:"policy"`
	Members  Members             `json:"members"`
	Balances balances.Snapshot   `json:"balances"`
	Postings uint64              `json:"postings"`
	Open     []Trail             `json:"open"`
}

// Open loads the state last saved in dir; the caller then applies the commits
// after its Position. A cache that cannot be used is replaced by an empty one.
func Open(dir string, sealer identity.Sealer, log *slog.Logger) (*State, error) {
	state, err := load(dir, sealer, log)
	if err == nil {
		return state, nil
	}
	log.Warn("rebuilding the cache from the log", "cause", err)
	if err := os.RemoveAll(dir); err != nil {
		return nil, err
	}
	return load(dir, sealer, log)
}

func load(dir string, sealer identity.Sealer, log *slog.Logger) (_ *State, err error) {
	// bbolt panics on a garbled page, and faults on a file that was cut short.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the index is damaged: %v", cause)
		}
	}()
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	index, err := openIndex(filepath.Join(dir, "index"))
	if err != nil {
		return nil, err
	}
	saved, err := readSnapshot(index, sealer)
	if err != nil {
		return nil, errors.Join(err, index.db.Close())
	}
	tree, err := merkle.Open(filepath.Join(dir, "tree"), saved.Tree)
	if err != nil {
		return nil, errors.Join(err, index.db.Close())
	}
	state := &State{
		Tree: tree, sealer: sealer, log: log, index: index,
		position: saved.Position, policy: saved.Policy, members: saved.Members,
		balances: balances.Restore(saved.Balances), postings: saved.Postings, open: map[events.Ref]*Trail{},
	}
	for _, trail := range saved.Open {
		state.open[trail.Ref] = &trail
	}
	return state, nil
}

func readSnapshot(index *index, sealer identity.Sealer) (*snapshot, error) {
	sealed, err := index.get(snapshotKey)
	if sealed == nil {
		return &snapshot{}, err
	}
	plain, err := sealer.Open(sealed, []byte(snapshotKey))
	if err != nil {
		return nil, fmt.Errorf("the snapshot is damaged: %w", err)
	}
	saved, err := codec.Decode[snapshot](plain)
	if err == nil && saved.Version != snapshotVersion {
		err = fmt.Errorf("the snapshot has version %d", saved.Version)
	}
	return saved, err
}

// saveInBackground waits for the save before it, which holds a fast replay to the disk's pace.
func (s *State) saveInBackground() {
	s.saves.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unsaved <= 0 {
		return
	}
	s.unsaved = 0
	s.index.put(snapshotKey, s.sealer.Seal(codec.Encode(&snapshot{
		Version: snapshotVersion, Position: s.position, Tree: s.Tree.Head(), Policy: s.policy,
		Members: s.members, Balances: s.balances.Snapshot(), Postings: s.postings, Open: s.openTrails(),
	}), []byte(snapshotKey)))
	s.index.beginSave()
	s.saves.Go(func() {
		err := s.Tree.Flush()
		if err == nil {
			err = s.index.write()
		}
		if err != nil {
			s.log.Warn("cannot save the cache; the next start will replay more of the log", "error", err)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.index.endSave(err == nil)
	})
}

// Close saves the state. No Apply may be under way.
func (s *State) Close() error {
	s.saveInBackground()
	s.saves.Wait()
	return errors.Join(s.Tree.Close(), s.index.db.Close())
}
