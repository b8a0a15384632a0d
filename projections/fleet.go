package projections

import (
	"cmp"
	"maps"
	"slices"

	"qalsh/events"
	"qalsh/events/codec"
	"qalsh/events/fleet"
)

// Due is a claim that the hub has yet to settle. One of 0 cents asks for its hold to be voided.
type Due struct {
	Claim events.Signed[events.Claim] `json:"claim"`
	Index int64                       `json:"index"` // of its request's leaf
}

func unpaidKey(ref events.Ref) string { return "u" + string(ref.Caller[:]) + ref.ID }

// ApplyNotice checks a logged notice again, and folds it into a roll.
func ApplyNotice(roll *fleet.Roll, logged *events.Notice) error {
	notice, err := codec.Decode[fleet.Notice](logged.Body)
	if err != nil {
		return err
	}
	return roll.Apply(notice, logged.Owner)
}

// foldFleet comes after the event's leaf has been added. A claim follows its request's leaf, in the same record.
func (s *State) foldFleet(e *events.Event) error {
	switch {
	case e.Notice != nil:
		return ApplyNotice(&s.roll, e.Notice)
	case e.Claim != nil:
		s.dues[e.Claim.Body.Hold.Ref()] = Due{Claim: *e.Claim, Index: s.Tree.Head().Size - 1}
	case e.Settlement != nil:
		ref := e.Settlement.Hold.Ref()
		if s.dues[ref].Claim.Body.Cents > e.Settlement.Captured {
			s.index.put(unpaidKey(ref), []byte{1})
		}
		delete(s.dues, ref)
	}
	return nil
}

// Roll is the fleet's agents, as the notices in the log have them.
func (s *State) Roll() fleet.Roll {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.roll
}

// Dues lists the claims that the hub has yet to settle, oldest first.
func (s *State) Dues() []Due {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.sortedDues()
}

func (s *State) sortedDues() []Due {
	return slices.SortedFunc(maps.Values(s.dues), func(a, b Due) int { return cmp.Compare(a.Index, b.Index) })
}

// PaidAtHub says what has become of the claim of a request that has ended.
func (s *State) PaidAtHub(ref events.Ref) (settled, paid bool, err error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if _, due := s.dues[ref]; due {
		return false, false, nil
	}
	unpaid, err := s.index.get(unpaidKey(ref))
	return true, unpaid == nil && err == nil, err
}

// Head is the tree as of the last whole commit. Tree.Head may stand between the leaves of one.
func (s *State) Head() events.Tree {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.Tree.Head()
}
