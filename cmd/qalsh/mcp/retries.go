package mcp

import (
	"crypto/sha256"
	"maps"
	"sync"
	"time"

	"qalsh/events"
)

const (
	// resendWindow is how long an identical call is taken for the resend of one whose stream broke.
	resendWindow = time.Minute
	// retryWindow is how long a request_id that belongs to no shell yet is remembered.
	retryWindow = 10 * time.Minute
	// uniqueIDBytes is the length from which two chats are not expected to choose the same request_id.
	uniqueIDBytes = 16
	maxAttempts   = 4096
)

// attempt is what a repeat of a call must reuse for the device to know it.
type attempt struct {
	shell, id string
	expires   time.Time
	// shared attempts serve every repeat; the others only the next.
	shared bool
}

// retries remembers the calls whose repeats carry no shell_id and request_id to know them by.
type retries struct {
	mu       sync.Mutex
	attempts map[events.Hash]attempt
}

// fingerprint is the same for two calls that ask for the same thing in the same words.
func (c *call) fingerprint(host string, action events.Action) events.Hash {
	action.Chat, action.Resume = c.shellID, false
	asked := events.HashOf(&action)
	return sha256.Sum256(append(asked[:], host+"\x00"+c.requestID...))
}

func (r *retries) empty() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.attempts) == 0
}

// repeated returns the attempt that a call repeats, or else fresh, which it keeps if that is shared.
func (r *retries) repeated(key events.Hash, fresh attempt, now time.Time) (_ attempt, isRepeat bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	earlier, found := r.attempts[key]
	if !earlier.shared {
		delete(r.attempts, key)
	}
	if found && now.Before(earlier.expires) {
		return earlier, true
	}
	if fresh.shared {
		r.put(key, fresh, now)
	}
	return fresh, false
}

func (r *retries) keep(key events.Hash, a attempt, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.put(key, a, now)
}

func (r *retries) put(key events.Hash, a attempt, now time.Time) {
	if r.attempts == nil {
		r.attempts = map[events.Hash]attempt{}
	}
	// Dropping all that expire soon, not just one, keeps a full table from being searched at every call.
	for horizon := now; len(r.attempts) >= maxAttempts; horizon = horizon.Add(resendWindow) {
		maps.DeleteFunc(r.attempts, func(_ events.Hash, old attempt) bool { return !old.expires.After(horizon) })
	}
	r.attempts[key] = a
}
