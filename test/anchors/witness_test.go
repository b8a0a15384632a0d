package anchors_test

import (
	"errors"
	"testing"
	"time"

	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/receipt"
	"qalsh/stages/anchors"
	"qalsh/test/peers"
)

func witnessed(t *testing.T) (*bareLog, *peers.Witness, anchors.Spec) {
	t.Parallel()
	w, l := peers.StartWitness(t), newLog(t, identity.NewSecret())
	w.Register(receipt.LogKey(l.self.SignKey()))
	return l, w, anchors.Spec{Name: "witness.test/w", URL: w.URL, Key: w.Key, Wait: true, Timeout: 20 * time.Second}
}

func TestWitnessCosignsAcrossRestarts(t *testing.T) {
	l, _, spec := witnessed(t)
	l.boot(spec)
	first := l.anchored()
	if found := l.stands(spec, first); found.Seen != 1 || found.Tree.Size != 1 {
		t.Fatalf("found %+v", found)
	}
	for range 6 {
		l.anchored()
	}
	l.boot(spec) // it no longer knows the witness's size, and learns it from a 409
	l.anchored()
	if found := l.stands(spec, first); found.Seen != 8 {
		t.Fatalf("the witness has seen %d, want 8", found.Seen)
	}
	if again := l.standing(0).Anchors[0]; again.Checkpoint != first.Checkpoint {
		t.Fatalf("leaf 0 has lost its earliest cosignature:\n%s", again.Checkpoint)
	}
}

func TestWitnessThatDoesNotKnowTheLog(t *testing.T) {
	_, w, spec := witnessed(t)
	l := newLog(t, identity.NewSecret())
	l.boot(spec)
	origin, vkey := receipt.LogKey(l.self.SignKey())
	leaf := l.fails("403", origin, vkey)
	w.Register(origin, vkey)
	l.stands(spec, l.caughtUp(leaf))
}

func TestWitnessWithAnotherKey(t *testing.T) {
	l, _, spec := witnessed(t)
	spec.Key = receipt.WitnessKey(spec.Name, identity.NewSecret().SignKey())
	l.boot(spec)
	l.fails("did not cosign with the key that the policy names")
}

func TestWitnessCatchesAForkAndACut(t *testing.T) {
	l, _, spec := witnessed(t)
	l.boot(spec)
	l.grow()
	honest := l.anchored()

	fork := newLog(t, l.self)
	fork.boot(spec)
	fork.fails("has seen 2 entries and this log has 1")
	fork.fails("another history")
	fork.fails("another history")
	if found := l.stands(spec, honest); found.Seen != 2 {
		t.Fatalf("the witness moved to %d", found.Seen)
	}
}

func TestWitnessIsAskedAgain(t *testing.T) {
	l, w, spec := witnessed(t)
	l.boot(spec)
	a := l.anchored()
	l.stop()

	other := spec
	other.Key = receipt.WitnessKey(spec.Name, identity.RandomKey())
	if _, err := l.recheck(other, a); !errors.Is(err, anchors.ErrNotAsked) {
		t.Fatalf("with no spec for it: %v", err)
	}
	w.Forget()
	w.Register(receipt.LogKey(l.self.SignKey()))
	for range 2 { // asking must not mend it
		if _, err := l.recheck(spec, a); err == nil || errors.Is(err, anchors.ErrNotAsked) {
			t.Fatalf("a witness that lost its state: %v", err)
		}
	}
	w.Stop()
	if found, err := l.recheck(spec, a); !errors.Is(err, anchors.ErrNotAsked) || found.Tree.Size != 1 {
		t.Fatalf("a witness that is down: %+v, %v", found, err)
	}
}

func TestWitnessThatHangsHoldsUpOneCall(t *testing.T) {
	l, w, spec := witnessed(t)
	spec.Timeout = 500 * time.Millisecond
	thaw := w.Freeze()
	l.boot(spec)
	l.fails("no answer within 500ms")
	const calls = 20
	began, leaf := time.Now(), int64(0)
	for range calls {
		leaf = l.fails("no answer")
	}
	if took := time.Since(began); took > calls*spec.Timeout/4 {
		t.Fatalf("%d calls took %s", calls, took)
	}
	thaw()
	spec.Timeout = time.Minute // a busy machine can be slower than the first
	l.set.Use([]anchors.Spec{spec})
	l.stands(spec, l.caughtUp(leaf))
}

func TestWitnessThatIsNotWaitedFor(t *testing.T) {
	l, w, spec := witnessed(t)
	spec.Wait = false
	thaw := w.Freeze()
	l.boot(spec)
	r := l.deliver()
	if len(r.Awaited) != 1 || r.Awaited[0] != (events.Awaited{Name: spec.Name, State: events.AnchorPending}) {
		t.Fatalf("awaited %+v", r.Awaited)
	}
	thaw()
	l.stands(spec, l.caughtUp(r.Index))
}
