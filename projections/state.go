// Package projections folds committed events into state: the Merkle tree,
// balances, members, and where in the log each request lies. All of it can be
// deleted and is then rebuilt from the log.
package projections

import (
	"encoding/binary"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"qalsh/events"
	"qalsh/events/codec"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/projections/balances"
	"qalsh/projections/merkle"
)

// Trail says where a request's records are. It holds none of their content,
// so the cache on disk has no command, output or secret.
type Trail struct {
	Ref     events.Ref `json:"ref"`
	Commits []uint64   `json:"commits"`
	Index   int64      `json:"index"` // of its leaf, once it has ended
	// Job is set for a request that was async or was parked.
	Job bool `json:"job"`
	// Chat is the index key of its chat, if it has one.
	Chat string `json:"chat"`
}

// State is a device's projections as of the last commit. It is safe for concurrent use.
type State struct {
	// Tree holds committed leaves only, so any checkpoint of it may be signed.
	Tree *merkle.Tree

	sealer identity.Sealer
	log    *slog.Logger

	mu       sync.RWMutex
	position events.Position
	policy   events.PolicyChange // without its text
	members  Members
	roll     fleet.Roll
	dues     map[events.Ref]Due
	restored events.Time
	balances *balances.Balances
	postings uint64
	open     map[events.Ref]*Trail
	index    *index
	unsaved  int // the work that a restart would have to replay

	saves sync.WaitGroup
}

// The index's keys begin with their kind.
func requestKey(ref events.Ref) string             { return "r" + string(ref.Caller[:]) + ref.ID }
func jobsPrefix(caller identity.Key) string        { return "j" + string(caller[:]) + "\x00" }
func postingsPrefix(account events.Account) string { return "m" + string(account) + "\x00" }
func parkedKey(id string) string                   { return "p" + id }

func chatKey(caller identity.Key, chat string) string {
	hash := events.HashOf(&events.Ref{Caller: caller, ID: chat})
	return "c" + string(hash[:])
}

func numbered(prefix string, n uint64) string {
	return string(binary.BigEndian.AppendUint64([]byte(prefix), n))
}

// Apply folds one commit. The journal calls it for each, in order.
func (s *State) Apply(commit *events.Commit) error {
	due, err := s.fold(commit)
	if due {
		s.saveInBackground()
	}
	return err
}

func (s *State) fold(commit *events.Commit) (saveDue bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range commit.Records {
		record := &commit.Records[i]
		trail := s.trailOf(record, commit.First)
		for j := range record.Events {
			if err := s.foldEvent(&record.Events[j], trail); err != nil {
				s.unsaved = poisoned
				return false, fmt.Errorf("frame %d: %w", commit.First, err)
			}
		}
		s.unsaved += record.Weight()
	}
	s.position = commit.Last
	return s.unsaved >= saveAfterBytes, nil
}

// trailOf returns nil for a record that is not part of a request's own history.
func (s *State) trailOf(record *events.Record, commit uint64) *Trail {
	if record.Ref.ID == "" || record.Stray {
		return nil
	}
	trail := s.open[record.Ref]
	if trail == nil {
		trail = &Trail{Ref: record.Ref}
		s.open[record.Ref] = trail
	}
	if n := len(trail.Commits); n == 0 || trail.Commits[n-1] != commit {
		trail.Commits = append(trail.Commits, commit)
	}
	return trail
}

func (s *State) foldEvent(e *events.Event, trail *Trail) error {
	s.members.Apply(e)
	if e.Kind == events.Restored {
		s.restored = max(s.restored, e.At)
	}
	if e.Policy != nil {
		s.policy = events.PolicyChange{Hash: e.Policy.Hash, Path: e.Policy.Path, Error: e.Policy.Error}
	}
	if e.Entry != nil {
		if err := s.balances.Apply(e.Entry); err != nil {
			return err
		}
		for _, line := range s.balances.Postings(e.Entry) {
			s.postings++
			s.index.put(numbered(postingsPrefix(line.Account), s.postings), codec.Encode(&line.Posting))
		}
	}
	if e.Cover != nil {
		s.foldCover(e)
	}
	var leaf int64
	if e.Leaf != nil {
		leaf = s.Tree.Append(e.Leaf.Hash)
	}
	if trail != nil {
		s.follow(trail, e, leaf)
	}
	return s.foldFleet(e)
}

func (s *State) follow(trail *Trail, e *events.Event, leaf int64) {
	switch e.Kind {
	case events.Received:
		action := &e.Arrival.Request.Action
		trail.Job = action.Async
		if action.Chat != "" {
			trail.Chat = chatKey(trail.Ref.Caller, action.Chat)
		}
	case events.Parked:
		trail.Job = true
		s.index.put(parkedKey(trail.Ref.ID), trail.Ref.Caller[:])
	case events.Started:
		if trail.Chat != "" {
			s.index.put(trail.Chat, []byte{1})
		}
	case events.Anchored:
		delete(s.open, trail.Ref)
		s.index.put(requestKey(trail.Ref), codec.Encode(&Trail{Commits: trail.Commits, Index: leaf}))
		if trail.Job {
			s.index.put(numbered(jobsPrefix(trail.Ref.Caller), uint64(leaf)), []byte(trail.Ref.ID))
		}
	default:
	}
}

func (s *State) openTrails() []Trail {
	var trails []Trail
	for _, trail := range s.open {
		trails = append(trails, *trail)
	}
	slices.SortFunc(trails, func(a, b Trail) int { return slices.Compare(a.Commits, b.Commits) })
	return trails
}
