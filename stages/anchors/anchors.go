// Package anchors puts a device's checkpoints where its owner cannot take them
// back: with witnesses, on chains, and with a fleet's hub. docs/anchors.md is the reference.
//
// Each anchor has one loop, which anchors the tree as it then stands. So one
// anchoring covers every leaf before it, and the requests that wait share it.
package anchors

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/projections"
)

const (
	// hubTimeout leaves room for a hub's cluster to elect a new leader.
	hubTimeout = 10 * time.Second
	// closeGrace is how long anchors that work may take to catch up when the daemon stops.
	closeGrace = 2 * time.Second
)

// Anchor is an outside party that vouches for checkpoints. Its methods are called one at a time.
type Anchor interface {
	// Name is shown in receipts. A witness's is the name in its key.
	Name() string
	// Anchor returns once the party has taken the checkpoint of tree, or an earlier one that it
	// was still working on. prove shows that tree extends the tree of size from. Callers see
	// the text of an error, so it must hold no secret.
	Anchor(ctx context.Context, tree events.Tree, checkpoint string, prove func(from int64) ([]events.Hash, error)) (events.Anchoring, error)
}

// reviewer is an anchor whose anchorings can come undone. It tells lost of each that it cannot put back.
type reviewer interface {
	review(ctx context.Context, lost func(events.Anchoring) error) error
}

// Config is the log that a Set anchors.
type Config struct {
	Device identity.Key
	State  *projections.State
	// Sign returns the committed tree and its checkpoint.
	Sign func() (events.Tree, string)
	// Record logs an event of the device's own, and returns once State has it.
	Record func(events.Event) error
	// Hub, unless nil, is anchored to and waited for whatever the policy says.
	Hub Anchor
	Dir string
	Log *slog.Logger
}

// Set is a device's anchors. It is safe for concurrent use.
type Set struct {
	Config
	loops atomic.Pointer[[]*loop]

	mu      sync.Mutex // held to replace loops
	closed  bool
	running sync.WaitGroup
}

// New returns a set that has only the hub, if there is one.
func New(config Config) *Set {
	s := &Set{Config: config}
	var loops []*loop
	if config.Hub != nil {
		loops = append(loops, s.start(config.Hub, Spec{Name: config.Hub.Name(), Wait: true, Timeout: hubTimeout}, nil))
	}
	s.loops.Store(&loops)
	return s
}

// Grown says that leaves have been committed.
func (s *Set) Grown() {
	for _, l := range *s.loops.Load() {
		l.rouse()
	}
}

// Wait returns once each anchor that is waited for covers a committed leaf, or has failed to.
func (s *Set) Wait(ctx context.Context, leaf int64) {
	for loops := s.loops.Load(); len(*loops) > 0; {
		began := time.Now()
		for _, l := range *loops {
			l.await(ctx, leaf, began)
		}
		// An edit of the policy releases those who wait for an anchor that it replaces.
		s.mu.Lock()
		current := s.loops.Load()
		s.mu.Unlock()
		if current == loops || ctx.Err() != nil {
			return
		}
		loops = current
	}
}

// Attach adds what each anchor has, or lacks, for a receipt whose checkpoint is of own.
func (s *Set) Attach(r *events.Receipt, own events.Tree) error {
	for _, l := range *s.loops.Load() {
		cover, awaited, err := l.standing(r.Index)
		if err != nil {
			return err
		}
		if cover == nil {
			r.Awaited = append(r.Awaited, awaited)
			continue
		}
		anchoring := cover.Anchoring
		if cover.Tree != own {
			if anchoring.Inclusion, err = s.State.Tree.Inclusion(r.Index, cover.Tree.Size); err != nil {
				return err
			}
		}
		r.Anchors = append(r.Anchors, anchoring)
	}
	return nil
}

// Close gives the anchors a moment to catch up, and stops them. Attach still works.
func (s *Set) Close() {
	s.mu.Lock()
	s.closed = true
	loops := slices.Clone(*s.loops.Load())
	s.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), closeGrace)
	defer cancel()
	for _, l := range loops {
		if l.Interval == 0 && !l.failing() {
			l.catchUp(ctx, s.State.Tree.Head().Size-1, time.Now())
		}
		l.stop()
	}
	s.running.Wait()
}
