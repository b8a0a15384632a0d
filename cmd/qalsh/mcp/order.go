package mcp

import (
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
)

// order holds each call on standard streams back until the one before it has
// taken its place in its chat. The SDK gives every call a goroutine, so `cd x`
// and `make`, sent together, could otherwise swap.
type order struct {
	mu     sync.Mutex
	id     jsonrpc.ID
	placed chan struct{} // nil if no call is on its way to its place
}

func (o *order) enter(id jsonrpc.ID) {
	o.mu.Lock()
	placed := o.placed
	o.mu.Unlock()
	if placed != nil {
		<-placed
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.id, o.placed = id, make(chan struct{})
}

// pass lets the next call begin. Only the call that holds the others back can be the one to ask.
func (o *order) pass() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.release()
}

// answered passes a call that was turned away before it had a place.
func (o *order) answered(id jsonrpc.ID) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if id == o.id {
		o.release()
	}
}

func (o *order) release() {
	if o.placed != nil {
		close(o.placed)
		o.placed = nil
	}
}
