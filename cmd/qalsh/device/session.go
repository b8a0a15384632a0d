package device

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"qalsh/bus/channel"
	"qalsh/events"
	"qalsh/events/codec"
)

// maxCallsPerConversation bounds those under way at once.
const maxCallsPerConversation = 1024

// session is the device's side of one conversation.
type session struct {
	*daemon
	peer         channel.Peer
	conversation *channel.Conversation
	ctx          context.Context // ends with the conversation

	mu       sync.Mutex
	underWay map[uint64]*exchange

	// answering is held from choosing a checkpoint until it is sent, so that a
	// caller gets them in the order in which the log grew.
	answering sync.Mutex
	lastTree  int64
}

// exchange is one call and its replies.
type exchange struct {
	*session
	n      uint64
	weight int // its part of its caller's burden
	caller events.Member
	ctx    context.Context // ends when the caller leaves
	leave  context.CancelFunc
	// What the caller sends after the call itself.
	chunks chan *events.Chunk
	acks   chan int64
	// answered is set once the last reply has been sent.
	answered bool
}

func (d *daemon) accept(peer channel.Peer, conversation *channel.Conversation) (func([]byte), bool) {
	if member, pinned := d.memberOf(peer.Login); !d.admits(peer.Login) || pinned && member.Keys.Exchange != peer.Exchange {
		return nil, false
	}
	ctx, cancel := context.WithCancel(d.ctx)
	go func() {
		<-conversation.Done()
		cancel()
	}()
	s := &session{daemon: d, peer: peer, conversation: conversation, ctx: ctx, underWay: map[uint64]*exchange{}}
	return s.receive, true
}

func (s *session) receive(message []byte) {
	call, err := codec.Decode[events.Call](message)
	if err != nil {
		// There is no number to answer under, so the peer could only wait in vain.
		s.send(&events.Reply{Fault: &events.Fault{Kind: events.FaultInvalid, Message: err.Error()}})
		s.conversation.Close()
		return
	}
	if call.Chunk != nil || call.Ack != nil || call.Leave {
		s.pass(call)
		return
	}
	x, fault := s.begin(call, len(message)+callOverhead)
	if fault != nil {
		s.send(&events.Reply{N: call.N, Fault: fault})
		return
	}
	go func() {
		defer x.end()
		reply, err := x.serve(call)
		if err != nil {
			reply = &events.Reply{Fault: x.faultOf(err)}
		}
		x.last(reply)
	}()
}

// pass hands a follow-up to its call. It never waits: a peer that sends beyond its window loses the call.
func (s *session) pass(call *events.Call) {
	s.mu.Lock()
	x := s.underWay[call.N]
	s.mu.Unlock()
	switch {
	case x == nil:
	case call.Chunk != nil && len(call.Chunk.Data) <= events.CopyChunkBytes && len(x.chunks) < cap(x.chunks):
		x.chunks <- call.Chunk
	case call.Ack != nil:
		select {
		case <-x.acks: // each count includes the one before
		default:
		}
		x.acks <- call.Ack.Bytes
	default:
		x.leave()
	}
}

func (s *session) begin(call *events.Call, weight int) (*exchange, *events.Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.underWay[call.N] != nil:
		return nil, &events.Fault{Kind: events.FaultInvalid, Message: fmt.Sprintf("call %d is already under way", call.N)}
	case len(s.underWay) >= maxCallsPerConversation:
		return nil, &events.Fault{Kind: events.FaultRetry, Message: "too many calls at once on one connection"}
	case !s.burden.add(s.peer.Login, weight):
		return nil, faultOverburdened
	case !s.calls.TryRLock():
		s.burden.add(s.peer.Login, -weight)
		return nil, faultStopping
	}
	x := &exchange{session: s, n: call.N, weight: weight, acks: make(chan int64, 1)}
	x.ctx, x.leave = context.WithCancel(s.ctx)
	if call.Submit != nil && call.Submit.Request.Action.IsCopy() {
		x.chunks = make(chan *events.Chunk, chunksInFlight)
	}
	s.underWay[call.N] = x
	s.open.Add(1)
	return x, nil
}

func (x *exchange) end() {
	x.leave()
	x.mu.Lock()
	delete(x.underWay, x.n)
	x.mu.Unlock()
	x.burden.add(x.peer.Login, -x.weight)
	x.touch()
	x.open.Add(-1)
	x.calls.RUnlock()
}

var faultStopping = &events.Fault{Kind: events.FaultRetry, Message: "the device's daemon is stopping"}

func (x *exchange) faultOf(err error) *events.Fault {
	if fault, ok := errors.AsType[*events.Fault](err); ok {
		return fault
	}
	if x.ctx.Err() != nil {
		return faultStopping // or the caller has left, and reads no reply
	}
	x.log.Error("a call failed", "caller", x.caller.Name, "error", err)
	return &events.Fault{Kind: events.FaultInDoubt, Message: err.Error()}
}

// send drops a reply to a peer that has gone: it can ask again by id.
func (s *session) send(reply *events.Reply) {
	message := codec.Encode(reply)
	transmit := s.conversation.Send
	if reply.Chunk != nil {
		transmit = s.conversation.SendBulk
	}
	if err := transmit(message); errors.Is(err, channel.ErrTooLarge) {
		s.send(&events.Reply{N: reply.N, Fault: &events.Fault{Kind: events.FaultInDoubt, Message: err.Error()}})
	}
}

// more sends a reply that is not the last.
func (x *exchange) more(reply *events.Reply) {
	reply.N, reply.More = x.n, true
	x.send(reply)
}

// paced sends a reply, and waits until the caller has used it.
func (x *exchange) paced(reply *events.Reply) error {
	reply.Paced = true
	x.more(reply)
	select {
	case <-x.acks:
		return nil
	case <-x.ctx.Done():
		return x.ctx.Err()
	}
}

// last sends the final reply, unless one has been sent.
func (x *exchange) last(reply *events.Reply) {
	if !x.answered {
		x.answered, reply.N = true, x.n
		x.send(reply)
	}
}
