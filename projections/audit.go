package projections

import (
	"crypto/sha256"
	"fmt"
	"hash"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	bolt "go.etcd.io/bbolt"

	"qalsh/events"
	"qalsh/events/identity"
)

// Scratch returns an empty state whose files have no names, so that nothing of it outlasts the process.
func Scratch() (*State, error) {
	dir, err := os.MkdirTemp("", "qalsh-audit-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	state, err := load(dir, identity.NewSealer(identity.RandomKey()), slog.New(slog.DiscardHandler))
	if err == nil {
		state.index.db.NoSync = true
	}
	return state, err
}

// Trails finds the requests of every caller that have an id, ended or not.
func (s *State) Trails(id string) (trails []Trail, err error) {
	// In this order, a request that ends meanwhile is found twice rather than never.
	open := slices.DeleteFunc(s.Unfinished(), func(trail Trail) bool { return trail.Ref.ID != id })
	callers, err := s.callers()
	if err != nil {
		return nil, err
	}
	for _, caller := range callers {
		trail, err := s.Ended(events.Ref{Caller: caller, ID: id})
		if err != nil {
			return nil, err
		}
		if trail != nil {
			open = append(open, *trail)
		}
	}
	return open, nil
}

// callers lists those that have an ended request, with one seek for each.
func (s *State) callers() (found []identity.Key, err error) {
	const kind = "r"
	for from := kind; ; {
		s.mu.RLock()
		key, _, err := s.index.first(kind, from)
		s.mu.RUnlock()
		if key == "" || err != nil {
			return found, err
		}
		var caller identity.Key
		copy(caller[:], key[len(kind):])
		found, from = append(found, caller), max(key+"\x00", requestKey(events.Ref{Caller: caller, ID: "\xff"}))
	}
}

// Digest stands for all of a state at one position. Equal histories give equal digests.
type Digest struct {
	Position events.Position
	// Parts has the hash of each projection, by its name.
	Parts map[string]events.Hash
}

// Digest reads the whole index. Commits go on meanwhile, and change nothing in the result.
func (s *State) Digest() (Digest, error) {
	s.mu.RLock()
	unlock := sync.OnceFunc(s.mu.RUnlock)
	defer unlock()
	digest := Digest{s.position, map[string]events.Hash{
		"tree":               events.HashOf(new(s.Tree.Head())),
		"members":            events.HashOf(&s.members),
		"balances and holds": events.HashOf(new(s.balances.Snapshot())),
		"open requests":      events.HashOf(&snapshot{Open: s.sortedTrails()}),
		"policy":             events.HashOf(&snapshot{Policy: s.policy, Restored: s.restored}),
	}}
	hashes := map[byte]hash.Hash{'r': sha256.New()}
	err := s.index.each(unlock, func(key string, value []byte) {
		if key == snapshotKey {
			return
		}
		if hashes[key[0]] == nil {
			hashes[key[0]] = sha256.New()
		}
		fmt.Fprintf(hashes[key[0]], "%d %d %s%s", len(key), len(value), key, value)
	})
	names := map[byte]string{'r': "request", 'j': "job", 'm': "statement", 'p': "approval", 'c': "chat", 'a': "anchor"}
	for kind, sum := range hashes {
		name, known := names[kind]
		if !known {
			name = fmt.Sprintf("%q", kind)
		}
		digest.Parts[name+" index"] = events.Hash(sum.Sum(nil))
	}
	return digest, err
}

// sortedTrails is openTrails in an order that also settles those that share their commits.
func (s *State) sortedTrails() []Trail {
	trails := s.openTrails()
	slices.SortFunc(trails, func(a, b Trail) int { return strings.Compare(requestKey(a.Ref), requestKey(b.Ref)) })
	return trails
}

// each visits every entry in the order of its key. It calls fixed once its view can no longer change.
func (x *index) each(fixed func(), visit func(key string, value []byte)) error {
	unsaved := map[string][]byte{}
	maps.Copy(unsaved, x.saving)
	maps.Copy(unsaved, x.recent)
	keys := slices.Sorted(maps.Keys(unsaved))
	err := x.view(func(bucket *bolt.Bucket) {
		fixed()
		cursor, read := bucket.Cursor(), 0
		for stored, value := cursor.First(); stored != nil; stored, value = cursor.Next() {
			key := string(stored)
			for ; len(keys) > 0 && keys[0] <= key; keys = keys[1:] {
				visit(keys[0], unsaved[keys[0]])
			}
			if _, newer := unsaved[key]; !newer {
				visit(key, value)
			}
			if read++; read%(16*releaseEvery) == 0 { // neighbours share pages
				release(bucket.Tx())
			}
		}
	})
	for _, key := range keys {
		visit(key, unsaved[key])
	}
	return err
}
