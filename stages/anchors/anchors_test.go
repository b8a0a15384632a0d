package anchors

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"

	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/receipt"
	"qalsh/projections"
)

// The real witness and chain are tested in test/anchors. This is the hub's side of a Set.
type cosigner struct {
	secret *identity.Secret
	last   events.Tree
	calls  atomic.Int64
	down   atomic.Bool
}

func (c *cosigner) Name() string { return "hub" }

func (c *cosigner) Anchor(_ context.Context, tree events.Tree, checkpoint string, prove func(int64) ([]events.Hash, error)) (events.Anchoring, error) {
	if c.calls.Add(1); c.down.Load() {
		return events.Anchoring{}, errors.New("it is\ndown\x1b")
	}
	proof, err := prove(c.last.Size)
	if err == nil {
		err = receipt.CheckGrowth(c.last, tree, proof)
	}
	c.last = tree
	return events.Anchoring{
		Checkpoint: checkpoint + receipt.Cosign(c.secret, "hub", checkpoint, events.Now()), Witness: receipt.WitnessKey("hub", c.secret.SignKey()),
	}, err
}

func newConfig(t *testing.T, hub Anchor) Config {
	device, log := identity.NewSecret(), slog.New(slog.DiscardHandler)
	state, err := projections.Open(t.TempDir(), identity.NewSealer(identity.Key{}), log)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { state.Close() })
	return Config{
		Device: device.SignKey(), State: state, Hub: hub, Log: log,
		Sign: func() (events.Tree, string) {
			head := state.Tree.Head()
			return head, receipt.SignCheckpoint(device, head)
		},
		Record: func(e events.Event) error {
			return state.Apply(&events.Commit{Records: []events.Record{{Events: []events.Event{e}}}})
		},
	}
}

func deliver(t *testing.T, s *Set) *events.Receipt {
	r := &events.Receipt{Index: s.State.Tree.Append(events.Hash(identity.RandomKey()))}
	s.Grown()
	s.Wait(t.Context(), r.Index)
	if err := s.Attach(r, s.State.Tree.Head()); err != nil {
		t.Error(err)
	}
	return r
}

func TestEveryDeliveryIsCoveredAndARestartAsksNothingAgain(t *testing.T) {
	hub := &cosigner{secret: identity.NewSecret()}
	s := New(newConfig(t, hub))
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			for range 25 {
				s.Use(nil) // the hub outlasts any policy
				r := deliver(t, s)
				if len(r.Anchors) != 1 {
					t.Errorf("leaf %d awaits %+v", r.Index, r.Awaited)
				} else if tree, err := receipt.OpenAnchoring(&r.Anchors[0], s.Device); err != nil || tree.Size <= r.Index {
					t.Errorf("leaf %d has a tree of %d: %v", r.Index, tree.Size, err)
				}
			}
		})
	}
	callers.Wait()
	s.Close()
	calls := hub.calls.Load()
	s = New(s.Config)
	s.Wait(t.Context(), 199)
	if s.Close(); hub.calls.Load() != calls {
		t.Error("the restart anchored again")
	}
}

func TestTheCallAfterAnOutageIsAnchored(t *testing.T) {
	hub := &cosigner{secret: identity.NewSecret()}
	hub.down.Store(true)
	s := New(newConfig(t, hub))
	defer s.Close()
	if r := deliver(t, s); len(r.Awaited) != 1 || r.Awaited[0] != (events.Awaited{Name: "hub", State: events.AnchorFailed, Reason: "it is down<ESC>"}) {
		t.Errorf("awaited %+v", r.Awaited)
	}
	hub.down.Store(false)
	if r := deliver(t, s); len(r.Anchors) != 1 {
		t.Errorf("awaited %+v", r.Awaited)
	}
}

func TestNoAnchorsAllocateNothing(t *testing.T) {
	s, ctx, r := New(newConfig(t, nil)), t.Context(), new(events.Receipt)
	defer s.Close()
	allocations := testing.AllocsPerRun(100, func() {
		s.Grown()
		s.Wait(ctx, 0)
		if err := s.Attach(r, events.Tree{}); err != nil {
			t.Error(err)
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}
