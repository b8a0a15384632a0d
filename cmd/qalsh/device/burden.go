package device

import (
	"fmt"
	"sync"

	"qalsh/events"
	"qalsh/events/identity"
)

const (
	// maxBurdenBytes bounds the calls that one key has under way, over all its
	// connections. A call that waits keeps its message in memory, perhaps for days.
	maxBurdenBytes = 128 << 20
	// callOverhead stands for a call's goroutine and state, so that small calls are bounded too.
	callOverhead = 32 << 10
)

var faultOverburdened = &events.Fault{
	Kind:    events.FaultRetry,
	Message: fmt.Sprintf("this agent has %d MiB of calls under way; wait for some to end", maxBurdenBytes>>20),
}

// burden weighs each login key's calls under way. The zero value is ready to use.
type burden struct {
	mu    sync.Mutex
	bytes map[identity.Key]int
}

// add changes a key's burden, unless that would take it past the bound.
func (b *burden) add(login identity.Key, bytes int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch total := b.bytes[login] + bytes; {
	case total > maxBurdenBytes:
		return false
	case total == 0:
		delete(b.bytes, login)
	case b.bytes == nil:
		b.bytes = map[identity.Key]int{login: total}
	default:
		b.bytes[login] = total
	}
	return true
}
