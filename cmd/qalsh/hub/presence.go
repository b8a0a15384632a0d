package hub

import (
	"slices"

	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/projections/registry"
)

// join shows the device as online before it reads the number of notices, so none falls between that and a push.
func (s *session) join(device party, join *fleet.Join) (*fleet.Joined, error) {
	t := s.term
	t.mu.Lock()
	earlier := s.joined
	_, open := s.sessions[s]
	if open {
		s.joined = s
	}
	t.mu.Unlock()
	if !open {
		return nil, fault(events.FaultRetry, "the conversation has ended")
	}
	if earlier != nil && earlier != s {
		earlier.conversation.Close()
	}
	s.archiving.Lock()
	defer s.archiving.Unlock()
	err := t.book(nil, func(now events.Time) []*events.Entry {
		if s.conversation.Err() != nil { // a later conversation may have asked for holds that this list lacks
			return nil
		}
		return t.ledger.VoidOrphans(now, device.keys.Sign, join.Holds)
	})
	joined := &fleet.Joined{}
	t.state.View(func(r *registry.Registry) {
		archive := &r.Device(device.keys.Sign).Archive
		joined.Notices, joined.Archive, joined.Tree = r.Roll.Notices, archive.Last, archive.Tree
	})
	return joined, err
}

func (s *session) host(device party, guests []fleet.Guest) error {
	if len(guests) > fleet.MaxGuests {
		return invalid("a device can have at most %d agents and invites of its own through the hub: revoke some", fleet.MaxGuests)
	}
	s.hosting.Lock()
	defer s.hosting.Unlock()
	var unchanged bool
	s.term.state.View(func(r *registry.Registry) { unchanged = slices.Equal(r.Device(device.keys.Sign).Guests, guests) })
	if unchanged {
		return nil
	}
	if err := s.term.ready(); err != nil {
		return err
	}
	return s.term.record(&fleet.Fact{Hosted: &fleet.Hosted{Device: device.keys.Sign, Guests: guests}})
}
