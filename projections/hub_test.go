package projections

import (
	"errors"
	"log/slog"
	"strconv"
	"testing"

	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/projections/registry"
)

func openHubIn(t *testing.T, dir string, cacheKey identity.Key) *Hub {
	t.Helper()
	hub, err := OpenHub(dir, identity.Key{}, identity.NewSealer(cacheKey), slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	return hub
}

func applyFact(hub *Hub, fact *fleet.Fact) error {
	seq := hub.Position().Seq + 1
	_, err := hub.Apply(&events.Commit{First: seq, Last: events.Position{Seq: seq}, Records: []events.Record{{Events: []events.Event{fact.Event(1)}}}})
	return err
}

func TestAFleetBeyondTheBoundsOfAMessageComesBackFromItsSnapshot(t *testing.T) {
	const devices = 20_000
	dir := t.TempDir()
	hub := openHubIn(t, dir, identity.Key{1})
	var last fleet.Enrolment
	for i := range devices {
		last = fleet.Enrolment{Name: "d" + strconv.Itoa(i), Keys: identity.Public{Sign: identity.RandomKey(), Login: identity.RandomKey()}}
		card := fleet.Card{Enrolment: events.Signed[fleet.Enrolment]{Body: last}}
		if err := applyFact(hub, &fleet.Fact{Enrolled: &fleet.Newcomer{Card: card}}); err != nil {
			t.Fatal(err)
		}
	}
	if err := hub.Close(); err != nil {
		t.Fatal(err)
	}
	hub = openHubIn(t, dir, identity.Key{1})
	hub.View(func(r *registry.Registry) {
		if member, _ := r.Member(last.Keys.Login); len(r.Devices) != devices || member.Name != last.Name {
			t.Errorf("%d devices came back, and the last is %q", len(r.Devices), member.Name)
		}
	})

	// What cannot be folded stops the node, and is not saved.
	for _, fact := range []*fleet.Fact{{}, {Led: "node-1"}} {
		if err := applyFact(hub, fact); !errors.Is(err, ErrUnfoldable) {
			t.Errorf("got %v", err)
		}
	}
	for cacheKey, want := range []uint64{devices, 0} { // a cache that does not open is started afresh
		if err := hub.Close(); err != nil {
			t.Fatal(err)
		}
		if hub = openHubIn(t, dir, identity.Key{byte(1 + cacheKey)}); hub.Position().Seq != want {
			t.Errorf("it is at frame %d, want %d", hub.Position().Seq, want)
		}
	}
	if err := hub.Close(); err != nil {
		t.Fatal(err)
	}
}
