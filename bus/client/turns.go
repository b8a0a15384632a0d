package client

import (
	"context"
	"slices"
	"sync"
)

type chatKey struct{ device, chat string }

// turns keeps the requests of each chat in the order of their calls. Its zero value is ready.
type turns struct {
	mu     sync.Mutex
	queues map[chatKey][]*turn
}

// turn is a place in a chat's queue. A nil one never has to wait.
type turn struct {
	turns *turns
	key   chatKey
	first chan struct{} // closed when it reaches the front
}

func (ts *turns) take(device, chat string) *turn {
	t := &turn{turns: ts, key: chatKey{device, chat}, first: make(chan struct{})}
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.queues == nil {
		ts.queues = map[chatKey][]*turn{}
	}
	if ts.queues[t.key] = append(ts.queues[t.key], t); len(ts.queues[t.key]) == 1 {
		close(t.first)
	}
	return t
}

func (t *turn) wait(ctx context.Context) error {
	if t != nil {
		select {
		case <-t.first:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (t *turn) leave() {
	if t == nil {
		return
	}
	t.turns.mu.Lock()
	defer t.turns.mu.Unlock()
	queue := t.turns.queues[t.key]
	place := slices.Index(queue, t)
	if queue = slices.Delete(queue, place, place+1); len(queue) == 0 {
		delete(t.turns.queues, t.key)
		return
	}
	if t.turns.queues[t.key] = queue; place == 0 {
		close(queue[0].first)
	}
}
