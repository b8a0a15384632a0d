package chats

import (
	"container/list"
	"context"
	"errors"
	"sync"

	"qalsh/events/identity"
)

var errLeft = errors.New("the call has left its chat's queue")

// Turns lets the calls of each chat run one at a time, in the order in which
// they queued. The zero value is ready for use.
type Turns struct {
	mu     sync.Mutex
	queues map[chatKey]*list.List // of *Turn; none is empty
}

type chatKey struct {
	caller identity.Key
	chat   string
}

// Turn is one call's place in its chat's queue.
type Turn struct {
	turns *Turns
	key   chatKey
	place *list.Element // nil once it has left
	woken chan struct{} // closed when it comes first, or leaves before that
}

// Queue takes the last place in a chat's queue, and never blocks. The caller
// must Leave in the end, however its Wait went.
func (t *Turns) Queue(caller identity.Key, chat string) *Turn {
	turn := &Turn{turns: t, key: chatKey{caller, chat}, woken: make(chan struct{})}
	t.mu.Lock()
	defer t.mu.Unlock()
	queue := t.queues[turn.key]
	if queue == nil {
		if t.queues == nil {
			t.queues = make(map[chatKey]*list.List)
		}
		queue = list.New()
		t.queues[turn.key] = queue
		close(turn.woken)
	}
	turn.place = queue.PushBack(turn)
	return turn
}

// Wait returns nil once all earlier calls have left. It fails if ctx has ended,
// or if the call has itself left.
func (t *Turn) Wait(ctx context.Context) error {
	select {
	case <-t.woken:
	case <-ctx.Done():
	}
	t.turns.mu.Lock()
	defer t.turns.mu.Unlock()
	if t.place == nil {
		return errLeft
	}
	return ctx.Err()
}

// Leave gives up the place, before or after its turn came. Further calls do nothing.
func (t *Turn) Leave() {
	t.turns.mu.Lock()
	defer t.turns.mu.Unlock()
	if t.place == nil {
		return
	}
	queue := t.turns.queues[t.key]
	wasFirst := queue.Front() == t.place
	queue.Remove(t.place)
	t.place = nil
	switch {
	case !wasFirst:
		close(t.woken)
	case queue.Len() > 0:
		close(queue.Front().Value.(*Turn).woken)
	default:
		delete(t.turns.queues, t.key)
	}
}
