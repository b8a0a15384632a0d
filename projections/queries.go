package projections

import (
	"qalsh/events"
	"qalsh/events/codec"
	"qalsh/events/identity"
	"qalsh/projections/balances"
)

// Position is the last frame that has been folded.
func (s *State) Position() events.Position {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.position
}

// Policy is the last change of policy in the log, without its text.
func (s *State) Policy() events.PolicyChange {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.policy
}

// Restored is when the log was last restored from an older copy, or 0.
func (s *State) Restored() events.Time {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.restored
}

// Members is who may connect.
func (s *State) Members() Members {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.members
}

// Books copies the balances and open holds.
func (s *State) Books() balances.Snapshot {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.balances.Snapshot()
}

// Holds lists the open holds.
func (s *State) Holds() []*events.Entry {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.balances.Holds()
}

// Passbook returns an account's balance and its latest postings.
func (s *State) Passbook(account events.Account, postings int, now events.Time) (*events.Passbook, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return passbook(s.balances, s.index, account, postings, now)
}

func passbook(books *balances.Balances, index *index, account events.Account, postings int, now events.Time) (*events.Passbook, error) {
	book := &events.Passbook{Balance: books.Balance(account, now)}
	encoded, err := index.last(postingsPrefix(account), postings)
	if err != nil {
		return nil, err
	}
	for _, value := range encoded {
		posting, err := codec.Decode[events.Posting](value)
		if err != nil {
			return nil, err
		}
		book.Postings = append(book.Postings, *posting)
	}
	return book, nil
}

// Unfinished lists the requests that have begun and not ended, oldest first.
func (s *State) Unfinished() []Trail {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.openTrails()
}

// Ended finds a request that has ended, at any time in the past, or returns nil.
func (s *State) Ended(ref events.Ref) (*Trail, error) {
	value, err := s.get(requestKey(ref))
	if value == nil {
		return nil, err
	}
	trail, err := codec.Decode[Trail](value)
	if err != nil {
		return nil, err
	}
	trail.Ref = ref
	return trail, nil
}

// EndedJobs returns the ids of a caller's last n async or parked requests that have ended.
func (s *State) EndedJobs(caller identity.Key, n int) ([]string, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	values, err := s.index.last(jobsPrefix(caller), n)
	ids := make([]string, len(values))
	for i, value := range values {
		ids[i] = string(value)
	}
	return ids, err
}

// WasParked reports whether any caller's request was ever parked under this id.
func (s *State) WasParked(id string) (bool, error) {
	value, err := s.get(parkedKey(id))
	return value != nil, err
}

// ChatWasUsed reports whether anything has ever run in a chat.
func (s *State) ChatWasUsed(caller identity.Key, chat string) (bool, error) {
	value, err := s.get(chatKey(caller, chat))
	return value != nil, err
}

func (s *State) get(key string) ([]byte, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.index.get(key)
}
