// Package channel is the encrypted conversation between a caller and a device,
// over core NATS. Whole messages arrive once and in order, or it closes. The
// relay sees who, when and how much, and no content.
package channel

import (
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"qalsh/bus"
)

// Why a conversation does not start or go on. They come wrapped.
var (
	ErrKeyMismatch = errors.New("the device's key is not the pinned one")
	ErrNotAdmitted = bus.ErrNotAdmitted
	ErrUnreachable = errors.New("the device cannot be reached")
	ErrClosed      = errors.New("the conversation is closed")
	// ErrOffline means that nobody serves those keys on the relay, and nothing was
	// sent. For a hub, no node leads just now. It is an ErrUnreachable.
	ErrOffline = fmt.Errorf("%w: it is offline", ErrUnreachable)
	// ErrTooLarge refuses one message, and leaves the conversation open.
	ErrTooLarge = errors.New("the message is too large")
)

// Limits on what travels.
const (
	// ChunkBytes bounds a sealed chunk of Send, and BulkChunkBytes one of SendBulk.
	ChunkBytes     = 16 << 10
	BulkChunkBytes = 264 << 10
	// WindowBytes is how far a sender may be ahead of its peer's Receive. It
	// keeps a slow reader's backlog out of the relay, where it would delay others.
	WindowBytes = 2 << 20
	// minChunkCost is what even the smallest chunk takes of the window, which bounds their number.
	minChunkCost = 4 << 10

	// MaxConversationsPerKey bounds those of one login key, half-open ones
	// included, and MaxConversations those of all.
	MaxConversationsPerKey = bus.MaxConnectionsPerKey
	MaxConversations       = bus.MaxConnections
)

// Limits on waiting.
const (
	// DialTimeout bounds connecting, logging in and the handshake together.
	DialTimeout = 10 * time.Second
	// Heartbeat is how often each side speaks. After SilentBeats without a word
	// from its peer, it closes.
	Heartbeat   = time.Second
	SilentBeats = 4
	// StallTimeout is how long a Send waits for a live peer that takes nothing.
	StallTimeout = 30 * time.Second
	// closeGrace is how long an ending conversation waits to say goodbye, or for Receive.
	closeGrace = time.Second
)

// Limits on conversations with a hub, which are many, long and mostly idle.
const (
	HubHeartbeat        = 5 * time.Second
	HubWindowBytes      = 256 << 10
	MaxHubConversations = 1 << 18
	hubKeptBytes        = 2 << 10
)

// terms are what the two sides of a conversation must agree on, and what its listener spends on it.
type terms struct {
	heartbeat        time.Duration
	window           int64
	keptBytes        int // the largest buffer that is kept for the next chunk
	maxConversations int
}

var (
	deviceTerms = terms{Heartbeat, WindowBytes, 2 * BulkChunkBytes, MaxConversations}
	hubTerms    = terms{HubHeartbeat, HubWindowBytes, hubKeptBytes, MaxHubConversations}
)

func (t terms) windowChunks() int64 { return t.window / minChunkCost }

// newInbox has room for a full window and as many credits. What does not fit
// is dropped, and the gap closes the conversation.
func (t terms) newInbox() chan *nats.Msg { return make(chan *nats.Msg, 2*t.windowChunks()) }
