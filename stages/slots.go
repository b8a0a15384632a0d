package stages

import (
	"context"
	"slices"
	"sync"

	"qalsh/events/identity"
)

// slots bounds how many requests run at once. A freed slot goes to the waiting
// caller that holds fewest, so one caller's queue cannot starve another.
type slots struct {
	mu      sync.Mutex
	limit   int64
	taken   int64
	held    map[identity.Key]int
	waiters []*slotWaiter
}

type slotWaiter struct {
	caller  identity.Key
	granted chan struct{}
}

// resize follows the policy. Lowering the limit stops nothing that runs.
func (s *slots) resize(limit int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.limit = limit
	s.grant()
}

func (s *slots) tryTake(caller identity.Key) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	free := s.taken < s.limit
	if free {
		s.take(caller)
	}
	return free
}

// await reports whether a slot was taken before ctx ended.
func (s *slots) await(ctx context.Context, caller identity.Key) bool {
	waiter := &slotWaiter{caller: caller, granted: make(chan struct{})}
	s.mu.Lock()
	s.waiters = append(s.waiters, waiter)
	s.grant()
	s.mu.Unlock()
	select {
	case <-waiter.granted:
		return true
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.Index(s.waiters, waiter)
	if i >= 0 {
		s.waiters = slices.Delete(s.waiters, i, i+1)
	}
	return i < 0
}

func (s *slots) free(caller identity.Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taken--
	if s.held[caller]--; s.held[caller] == 0 {
		delete(s.held, caller)
	}
	s.grant()
}

func (s *slots) take(caller identity.Key) {
	if s.held == nil {
		s.held = map[identity.Key]int{}
	}
	s.taken++
	s.held[caller]++
}

func (s *slots) grant() {
	for s.taken < s.limit && len(s.waiters) > 0 {
		next := 0
		for i, waiter := range s.waiters {
			if s.held[waiter.caller] < s.held[s.waiters[next].caller] {
				next = i
			}
		}
		s.take(s.waiters[next].caller)
		close(s.waiters[next].granted)
		s.waiters = slices.Delete(s.waiters, next, next+1)
	}
}
