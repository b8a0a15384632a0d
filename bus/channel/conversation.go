package channel

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
)

// link is what a conversation needs of the side that it is on.
type link struct {
	conn    *nats.Conn
	subject string
	reply   string // this side's own subject, on a relay
	inbox   chan *nats.Msg
	lost    <-chan struct{} // closed once the connection has put its last message in inbox
	release func()          // frees the link, and any write that is stuck on it

	maxSend, maxReceive int
	terms
}

// Conversation is one side of a channel. Its methods are safe for concurrent
// use, and may be called from Receive.
type Conversation struct {
	link

	// ending is cancelled when nothing more can be sent, and done once nothing
	// more will be received either.
	ending  context.Context
	cancel  context.CancelCauseFunc
	done    context.Context
	finish  context.CancelFunc
	hangUp  sync.Once
	greeted chan struct{} // closed once the peer has sent something other than a refusal

	turn     sync.Mutex // held for a whole message
	inFlight atomic.Int64
	credited chan struct{}
	pace     atomic.Int64 // what the peer has credited, halved at each heartbeat

	sealing sync.Mutex // held for one chunk, so that credits pass a message that waits
	out     *ratchet
	buffer  []byte

	queue  chan chunk
	unread atomic.Int64 // the cost of what is in queue
	owed   atomic.Int64 // the cost of what has left queue and is not credited yet
}

func newConversation(l link, out *ratchet) *Conversation {
	c := &Conversation{
		link: l, out: out,
		greeted: make(chan struct{}), credited: make(chan struct{}, 1), queue: make(chan chunk, l.windowChunks()),
	}
	c.ending, c.cancel = context.WithCancelCause(context.Background())
	c.done, c.finish = context.WithCancel(context.Background())
	return c
}

// Send sends a whole message, and keeps no reference to it. It waits only while
// the peer is more than WindowBytes behind.
func (c *Conversation) Send(message []byte) error { return c.send(message, ChunkBytes) }

// SendBulk is Send for a copy's data. It uses large chunks while the link keeps
// up: on a slow one, a chunk that took seconds would pass for silence.
func (c *Conversation) SendBulk(message []byte) error {
	if c.window < WindowBytes || c.pace.Load() < WindowBytes/4 {
		return c.Send(message)
	}
	return c.send(message, BulkChunkBytes)
}

func (c *Conversation) send(message []byte, chunkBytes int) error {
	if len(message) > c.maxSend {
		return fmt.Errorf("%w: it has %d bytes, and the limit is %d", ErrTooLarge, len(message), c.maxSend)
	}
	c.turn.Lock()
	defer c.turn.Unlock()
	for {
		n := min(len(message), chunkBytes-overheadBytes)
		next := chunk{kind: kindData, count: len(message) - n, data: message[:n]}
		c.reserve(int64(next.cost()))
		if c.ending.Err() != nil {
			return context.Cause(c.ending)
		}
		if err := c.put(next); err != nil {
			// The connection has gone. What it last brought is still read, and may say why.
			c.cancel(fmt.Errorf("%w: %w", ErrClosed, err))
			return context.Cause(c.ending)
		}
		if message = message[n:]; len(message) == 0 {
			return nil
		}
	}
}

// reserve waits for room in the window, or for the end.
func (c *Conversation) reserve(cost int64) {
	for c.inFlight.Load()+cost > c.window && c.ending.Err() == nil {
		select {
		case <-c.credited:
		case <-c.ending.Done():
		case <-time.After(StallTimeout):
			c.end(fmt.Errorf("%w: the other side has taken nothing for %v", ErrClosed, StallTimeout), kindGoodbye)
		}
	}
	c.inFlight.Add(cost)
}

func (c *Conversation) put(next chunk) (err error) {
	c.sealing.Lock()
	defer c.sealing.Unlock()
	if c.buffer, err = c.out.seal(c.buffer, next); err != nil {
		return err
	}
	err = c.conn.PublishMsg(&nats.Msg{Subject: c.subject, Reply: c.reply, Data: c.buffer})
	if cap(c.buffer) > c.keptBytes {
		c.buffer = nil
	}
	return err
}

// credit gives back what Receive has taken. If it is lost, the peer sees the gap or the silence.
func (c *Conversation) credit() { _ = c.put(chunk{kind: kindCredit, count: int(c.owed.Swap(0))}) }

// beat has a goroutine to itself each time, since its write can be stuck.
func (c *Conversation) beat() {
	time.AfterFunc(c.heartbeat, func() {
		if c.ending.Err() == nil {
			c.credit()
			c.beat()
		}
	})
}

// end stops sending, tells the peer and frees the link.
func (c *Conversation) end(cause error, farewell kind) {
	c.cancel(cause)
	c.hangUp.Do(func() {
		release := sync.OnceFunc(c.release)
		stuck := time.AfterFunc(closeGrace, release)
		_ = c.put(chunk{kind: farewell}) // a courtesy: silence says the same
		stuck.Stop()
		release()
	})
}

// Close ends the conversation after what has been sent, and tells the peer. It
// does not wait for a Receive that is under way.
func (c *Conversation) Close() {
	c.cancel(ErrClosed)
	c.finish()
	c.end(ErrClosed, kindGoodbye)
}

// Done is closed when the conversation has ended. If the peer ended it, what it
// sent before has been received by then, unless Receive is stuck.
func (c *Conversation) Done() <-chan struct{} { return c.done.Done() }

// Err is nil until Done is closed, and then wraps ErrClosed.
func (c *Conversation) Err() error {
	if c.done.Err() == nil {
		return nil
	}
	return context.Cause(c.ending)
}

var (
	errGoodbye = errors.New("the other side has left")
	errGone    = errors.New("the other side is no longer connected")
	errLost    = errors.New("the connection was lost")
)
