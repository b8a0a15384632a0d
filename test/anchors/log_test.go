// Package anchors_test runs the anchors against anvil and litewitness: first
// over a bare log, and in cli_test.go through the real binary.
package anchors_test

import (
	"log/slog"
	"strings"
	"sync"
	"testing"

	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/receipt"
	"qalsh/projections"
	"qalsh/stages/anchors"
	"qalsh/test/peers"
)

// bareLog is a device's tree and anchors, with no journal or pipeline.
type bareLog struct {
	t     *testing.T
	self  *identity.Secret
	dir   string
	state *projections.State
	set   *anchors.Set

	mu     sync.Mutex
	logged []events.Event
}

func newLog(t *testing.T, self *identity.Secret) *bareLog {
	state, err := projections.Open(t.TempDir(), identity.NewSealer(identity.RandomKey()), slog.New(slog.DiscardHandler))
	must(t, err)
	l := &bareLog{t: t, self: self, dir: t.TempDir(), state: state}
	t.Cleanup(func() {
		l.stop()
		must(t, state.Close())
	})
	return l
}

// boot starts the anchors as a daemon would, after stopping any that run.
func (l *bareLog) boot(specs ...anchors.Spec) {
	l.stop()
	l.set = anchors.New(anchors.Config{
		Device: l.self.SignKey(), State: l.state, Record: l.record, Dir: l.dir, Log: slog.New(slog.DiscardHandler),
		Sign: func() (events.Tree, string) {
			head := l.state.Tree.Head()
			return head, receipt.SignCheckpoint(l.self, head)
		},
	})
	l.set.Use(specs)
}

func (l *bareLog) stop() {
	if l.set != nil {
		l.set.Use(nil) // so that Close does not wait for a chain that mines nothing
		l.set.Close()
	}
}

func (l *bareLog) record(e events.Event) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.logged = append(l.logged, e)
	return l.state.Apply(&events.Commit{Records: []events.Record{{Events: []events.Event{e}}}})
}

func (l *bareLog) count(kind events.Kind) (n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range l.logged {
		if e.Kind == kind {
			n++
		}
	}
	return n
}

func (l *bareLog) grow() (leaf int64) {
	leaf = l.state.Tree.Append(events.Hash(identity.RandomKey()))
	if l.set != nil {
		l.set.Grown()
	}
	return leaf
}

// standing is what a receipt for the leaf would say now.
func (l *bareLog) standing(leaf int64) *events.Receipt {
	r := &events.Receipt{Index: leaf}
	must(l.t, l.set.Attach(r, l.state.Tree.Head()))
	return r
}

// deliver adds a leaf, and waits as a call does.
func (l *bareLog) deliver() *events.Receipt {
	leaf := l.grow()
	l.set.Wait(l.t.Context(), leaf)
	return l.standing(leaf)
}

func (l *bareLog) anchored() *events.Anchoring {
	l.t.Helper()
	r := l.deliver()
	if len(r.Anchors) != 1 {
		l.t.Fatalf("leaf %d is not anchored: %+v", r.Index, r.Awaited)
	}
	return &r.Anchors[0]
}

func (l *bareLog) fails(words ...string) (leaf int64) {
	l.t.Helper()
	r := l.deliver()
	if len(r.Anchors) != 0 || len(r.Awaited) != 1 || r.Awaited[0].State != events.AnchorFailed {
		l.t.Fatalf("want a failure, got %+v and %+v", r.Anchors, r.Awaited)
	}
	contains(l.t, r.Awaited[0].Reason, words...)
	return r.Index
}

// caughtUp waits for a leaf's anchoring, without asking for one.
func (l *bareLog) caughtUp(leaf int64) *events.Anchoring {
	l.t.Helper()
	var r *events.Receipt
	peers.Eventually(l.t, "the anchor to catch up", func() bool {
		r = l.standing(leaf)
		return len(r.Anchors) == 1
	})
	return &r.Anchors[0]
}

func (l *bareLog) recheck(spec anchors.Spec, a *events.Anchoring) (anchors.Finding, error) {
	spec.Timeout = 0 // a test's short one is for the loop
	return anchors.Recheck(l.t.Context(), []anchors.Spec{spec}, l.self.SignKey(), a)
}

func (l *bareLog) stands(spec anchors.Spec, a *events.Anchoring) anchors.Finding {
	l.t.Helper()
	found, err := l.recheck(spec, a)
	must(l.t, err)
	return found
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func contains(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Fatalf("%q is not in: %s", word, text)
		}
	}
}
