package client

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"qalsh/bus/channel"
	"qalsh/events"
	"qalsh/events/codec"
)

// Replies wait for their caller in memory. Flow control keeps an honest device
// well below this bound; each reply is charged a little for its own structure.
const (
	maxUnreadBytes     = events.MaxReplyBytes + 2*events.CopyWindowBytes
	replyOverheadBytes = 512
)

var (
	// errLost marks the end of a conversation, after which a call may be sent again.
	errLost  = errors.New("the conversation ended")
	errAlarm = errors.New("the alarm rang")
)

// conversation shares one channel among concurrent calls.
type conversation struct {
	link    *link
	channel *channel.Conversation
	heard   atomic.Uint64 // messages received
	silent  atomic.Bool   // given up on, though the channel may not have noticed yet

	// The last checkpoint opened: answers that were committed together share it.
	note string
	tree events.Tree

	mu        sync.Mutex
	last      uint64
	exchanges map[uint64]*exchange
}

// exchange is one call and the replies to it that have not been read.
type exchange struct {
	conversation *conversation
	n            uint64
	arrived      chan struct{}

	// Guarded by the conversation's lock.
	unread      []*reply
	unreadBytes int
	err         error
}

type reply struct {
	*events.Reply
	bytes int
	// For an Answer: the tree of its checkpoint, and whether that is known to agree with the stored one.
	tree   events.Tree
	proved bool
	logErr error
}

func (c *conversation) alive() bool {
	select {
	case <-c.channel.Done():
		return false
	default:
		return !c.silent.Load()
	}
}

// abandon closes a channel that has gone silent, without waiting on it.
func (c *conversation) abandon() {
	if !c.silent.Swap(true) {
		go c.channel.Close()
	}
}

// receive is the channel's callback. It never waits for a caller.
func (c *conversation) receive(message []byte) {
	c.heard.Add(1)
	decoded, err := codec.Decode[events.Reply](message)
	if err != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, x := range c.exchanges { // it could have been for any of them
			x.fail(c.link.untrusted("%v", err))
		}
		return
	}
	r := &reply{Reply: decoded, bytes: len(message) + replyOverheadBytes}
	if r.Answer != nil {
		// Also for a call that has been left: the next answer's proof starts from this one.
		c.followLog(r)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	x := c.exchanges[r.N]
	switch {
	case x == nil || x.err != nil:
	case x.unreadBytes+r.bytes > maxUnreadBytes:
		x.fail(c.link.untrusted("it sends replies faster than flow control allows"))
	default:
		x.unread, x.unreadBytes = append(x.unread, r), x.unreadBytes+r.bytes
		x.signal()
	}
}

func (c *conversation) begin() *exchange {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last++
	x := &exchange{conversation: c, n: c.last, arrived: make(chan struct{}, 1)}
	c.exchanges[x.n] = x
	return x
}

// probe makes a device that is alive say something.
func (c *conversation) probe() error {
	x := c.begin()
	defer x.end()
	return x.send(&events.Call{Prove: &events.ProveCall{}})
}

func (c *conversation) lost(cause error) error {
	return explain(errors.Join(ErrUnreachable, errLost), "the connection to %s was lost: %s", c.link.pin.Device, describe(cause))
}

func (x *exchange) end() {
	x.conversation.mu.Lock()
	defer x.conversation.mu.Unlock()
	delete(x.conversation.exchanges, x.n)
}

func (x *exchange) fail(err error) {
	x.err = err
	x.signal()
}

func (x *exchange) signal() {
	select {
	case x.arrived <- struct{}{}:
	default:
	}
}

func (x *exchange) send(call *events.Call) error {
	call.N = x.n
	message := codec.Encode(call)
	if len(message) > events.MaxCallBytes {
		return refuse(events.StageScan, events.CodeTooLarge, "the request takes %d bytes and the limit is %d: move large content with `qalsh cp`",
			len(message), events.MaxCallBytes)
	}
	transmit := x.conversation.channel.Send
	if call.Chunk != nil {
		transmit = x.conversation.channel.SendBulk
	}
	if err := transmit(message); err != nil {
		return x.conversation.lost(err)
	}
	return nil
}

// next returns the next reply, or errAlarm if the alarm comes first.
func (x *exchange) next(ctx context.Context, alarm <-chan time.Time) (*reply, error) {
	channel := x.conversation.channel
	for {
		if r, err := x.pop(); r != nil || err != nil {
			return r, err
		}
		select {
		case <-x.arrived:
		case <-alarm:
			return nil, errAlarm
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-channel.Done():
			if r, err := x.pop(); r != nil || err != nil {
				return r, err
			}
			return nil, x.conversation.lost(channel.Err())
		}
	}
}

func (x *exchange) pop() (*reply, error) {
	x.conversation.mu.Lock()
	defer x.conversation.mu.Unlock()
	if len(x.unread) == 0 {
		return nil, x.err
	}
	r := x.unread[0]
	x.unread[0] = nil
	x.unread, x.unreadBytes = x.unread[1:], x.unreadBytes-r.bytes
	return r, nil
}
