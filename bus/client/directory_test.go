package client

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
)

func TestOnlyTheOwnersNewerWordChangesAPin(t *testing.T) {
	owner, first, second := identity.NewSecret(), identity.NewSecret(), identity.NewSecret()
	hub, now := fleet.Hub{Owner: owner.Public()}, events.Now()
	card := func(signer, device *identity.Secret, named string, age time.Duration, label string) *fleet.Listing {
		token := fleet.NewToken(hub, signer, fleet.Terms{Role: identity.Device, Name: named, Uses: 1, TTL: 24 * time.Hour}, now.Add(-age))
		return &fleet.Listing{Card: *fleet.NewCard(*token.Delegation, identity.FromSeed(token.Seed), device, "web", []string{label}, now)}
	}
	dir := t.TempDir()
	check(t, os.Chmod(dir, 0o700)) // whatever the umask
	d := newDirectory(&hub, identity.NewSecret(), "alice", dir)
	for _, step := range []struct {
		what    string
		listing *fleet.Listing
		problem error
		keys    *identity.Secret
		label   string
	}{
		{"a stranger's card", card(second, second, "web", 0, "a=0"), ErrUntrusted, nil, ""},
		{"the first card", card(owner, first, "", time.Hour, "a=1"), nil, first, "a=1"},
		{"older labels", card(owner, first, "web", 2*time.Hour, "a=2"), nil, first, "a=1"},
		{"a stranger's keys", card(second, second, "web", 0, "a=3"), ErrKeyChanged, nil, ""},
		{"other keys under a token for many", card(owner, second, "", 0, "a=4"), ErrKeyChanged, nil, ""},
		{"other keys under an older token", card(owner, second, "web", 2*time.Hour, "a=5"), ErrKeyChanged, nil, ""},
		{"newer labels", card(owner, first, "web", time.Minute, "a=6"), nil, first, "a=6"},
		{"a replacement", card(owner, second, "web", 0, "a=7"), nil, second, "a=7"},
		{"the replaced keys again", card(owner, first, "web", time.Minute, "a=6"), ErrKeyChanged, nil, ""},
	} {
		got := d.believe(step.listing)
		if !errors.Is(got.problem, step.problem) {
			t.Fatalf("%s: got %v, want %v", step.what, got.problem, step.problem)
		}
		if step.problem == nil && (got.pin.Keys != step.keys.Public() || !slices.Equal(got.labels, []string{step.label})) {
			t.Fatalf("%s: pinned %+v", step.what, got.pin)
		}
	}
}

func TestAReceiptWithoutTheHubsCosignatureHasFailed(t *testing.T) {
	l := newHubLine(identity.Via{Hub: identity.NewSecret().Public()}, nil).carry(&link{})
	result := &events.Result{Anchor: &events.Anchor{State: events.AnchorDone, Cosigners: []string{"another"}}}
	if l.expectWitness(result); result.Anchor.State != events.AnchorFailed || len(result.Anchor.Warnings()) != 1 {
		t.Fatalf("got %+v", result.Anchor)
	}
}

func TestABudgetIsNeverPassedAndNothingThatFitsIsRefused(t *testing.T) {
	const limit, quoted = 300, 10
	b := &budget{limit: limit, settled: make(chan struct{})}
	random := rand.New(rand.NewPCG(1, 2))
	var (
		mu      sync.Mutex
		exposed int64
		running sync.WaitGroup
	)
	for range 200 {
		cost, lost := random.Int64N(quoted), random.IntN(10) == 0
		running.Go(func() {
			share := b.share(context.Background())
			if share.promise(quoted) != nil {
				return
			}
			mu.Lock()
			defer mu.Unlock()
			if exposed+quoted > limit {
				t.Errorf("a voucher was allowed with %d cents gone", exposed)
			}
			if lost {
				exposed += quoted
				share.settle(true, nil)
			} else {
				exposed += cost
				share.settle(true, &events.Result{Transcript: &events.Hash{}, Outcome: events.Outcome{Cost: cost}})
			}
		})
	}
	if running.Wait(); b.spent != exposed || b.promised != 0 || exposed+quoted <= limit {
		t.Fatalf("%d cents are gone; the budget has %d spent and %d promised", exposed, b.spent, b.promised)
	}
}
