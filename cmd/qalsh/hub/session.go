package hub

import (
	"errors"
	"sync"
	"sync/atomic"

	"qalsh/bus/channel"
	"qalsh/events"
	"qalsh/events/codec"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/projections"
)

// Limits on the calls that are under way. One beyond them is told to try again.
const (
	maxCallsPerKey = 2 * fleet.MaxCallsInFlight
	maxBytesPerKey = 16 << 20
	// A call is large from largeBytes. All large calls together may have maxLargeBytes,
	// and largeTurns batches, and as many reads, are at the store at a time.
	largeBytes    = 64 << 10
	maxLargeBytes = 128 << 20
	largeTurns    = 4
)

// caller is one key's conversations. The term's lock guards all but the two locks.
type caller struct {
	sessions     map[*session]struct{}
	joined       *session // a device's, while it is online
	calls, bytes int

	// Each is held through a commit, so a device has one batch, and one list of guests, in the log's queue.
	archiving, hosting sync.Mutex
}

// session is one conversation.
type session struct {
	*caller
	term         *term
	key          identity.Key
	conversation *channel.Conversation
	unpushed     atomic.Int64
}

// accept goes by the exchange key alone, since on an outside cluster nothing ties a login to the fleet.
func (t *term) accept(peer channel.Peer, conversation *channel.Conversation) (func([]byte), bool) {
	if t.identify(peer.Exchange).role == stranger {
		return nil, false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	from := t.callers[peer.Exchange]
	if from == nil {
		from = &caller{sessions: map[*session]struct{}{}}
		t.callers[peer.Exchange] = from
	}
	s := &session{caller: from, term: t, key: peer.Exchange, conversation: conversation}
	from.sessions[s] = struct{}{}
	go s.leave()
	return s.receive, true
}

func (s *session) leave() {
	<-s.conversation.Done()
	s.term.mu.Lock()
	defer s.term.mu.Unlock()
	if delete(s.sessions, s); s.joined == s {
		s.joined = nil
	}
	s.forgetIdle()
}

// forgetIdle keeps a caller for as long as a call of its may hold one of its locks.
func (s *session) forgetIdle() {
	if len(s.sessions) == 0 && s.calls == 0 {
		delete(s.term.callers, s.key)
	}
}

func (s *session) receive(message []byte) {
	call, err := codec.Decode[fleet.Call](message)
	if err != nil || call.N == 0 {
		s.conversation.Close()
		return
	}
	weight := weigh(call, len(message))
	if !s.enter(weight) {
		s.send(&fleet.Reply{N: call.N, Fault: &events.Fault{Kind: events.FaultRetry, Message: "the hub is busy"}})
		return
	}
	go func() {
		defer s.exit(weight)
		reply := &fleet.Reply{N: call.N}
		if err := s.answer(call, reply); err != nil {
			known, ok := errors.AsType[*events.Fault](err)
			if !ok {
				s.term.log.Warn("a call failed", "error", err)
				known = &events.Fault{Kind: events.FaultRetry, Message: "the hub failed: " + err.Error()}
			}
			reply = &fleet.Reply{N: call.N, Fault: known}
		}
		s.send(reply)
	}()
}

// weigh estimates the memory that a call and its reply take.
func weigh(call *fleet.Call, size int) int {
	switch {
	case call.Read != nil:
		return size + 2*fleet.MaxBatchBytes
	case call.Directory != nil, call.Notices != nil, call.Wallet != nil:
		return size + largeBytes/2
	}
	return size
}

func (s *session) enter(weight int) bool {
	t := s.term
	t.mu.Lock()
	defer t.mu.Unlock()
	_, open := s.sessions[s]
	if !open || t.over || s.calls >= maxCallsPerKey || s.bytes+weight > maxBytesPerKey {
		return false
	}
	if weight >= largeBytes {
		if t.largeBytes+weight > maxLargeBytes {
			return false
		}
		t.largeBytes += weight
	}
	s.calls, s.bytes = s.calls+1, s.bytes+weight
	t.calls.Add(1)
	return true
}

func (s *session) exit(weight int) {
	t := s.term
	t.mu.Lock()
	defer t.mu.Unlock()
	if weight >= largeBytes {
		t.largeBytes -= weight
	}
	s.calls, s.bytes = s.calls-1, s.bytes-weight
	s.forgetIdle()
	t.calls.Done()
}

func (s *session) send(reply *fleet.Reply) {
	_ = s.conversation.Send(codec.Encode(reply)) // if it has closed, the caller asks again
}

// push tells a device that there are notices. If it is slow to listen, later news joins the push that waits.
func (s *session) push() {
	if s.unpushed.Add(1) == 1 {
		go func() {
			for told := int64(1); told > 0; told = s.unpushed.Add(-told) {
				s.send(&fleet.Reply{})
			}
		}()
	}
}

// announce acts on a commit. It waits for no caller.
func (t *term) announce(news projections.News) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, keys := range news.Retired {
		if from := t.callers[keys.Exchange]; from != nil {
			from.joined = nil
			for s := range from.sessions {
				go s.conversation.Close()
			}
		}
	}
	if news.Notices {
		for _, from := range t.callers {
			if from.joined != nil {
				from.joined.push()
			}
		}
	}
}

// end takes no more calls.
func (t *term) end() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.over = true
}
