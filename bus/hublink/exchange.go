package hublink

import (
	"context"
	"errors"
	"sync"

	"qalsh/bus/channel"
	"qalsh/events/codec"
	"qalsh/events/fleet"
	"qalsh/events/text"
)

var errMalformed = errors.New("the hub's reply does not answer the call: check that it runs this version of qalsh")

// exchange matches the calls and replies of one conversation.
type exchange struct {
	conversation *channel.Conversation
	news         chan struct{} // the hub has said that there are new notices

	mu      sync.Mutex
	last    uint64
	waiting map[uint64]chan *fleet.Reply
}

func dial(ctx context.Context, config *Config) (x *exchange, err error) {
	x = &exchange{news: make(chan struct{}, 1), waiting: map[uint64]chan *fleet.Reply{}}
	x.conversation, err = channel.Dial(ctx, channel.DialConfig{
		Relay: config.Conn, Hub: true, Self: config.Self, Device: config.Hub, Receive: x.receive,
	})
	return x, err
}

func (x *exchange) receive(message []byte) {
	reply, err := codec.Decode[fleet.Reply](message)
	if err != nil {
		return // its call runs out of time
	}
	if reply.N == 0 {
		select {
		case x.news <- struct{}{}:
		default:
		}
	} else if answer := x.forget(reply.N); answer != nil {
		answer <- reply
	}
}

func (x *exchange) forget(n uint64) chan *fleet.Reply {
	x.mu.Lock()
	defer x.mu.Unlock()
	answer := x.waiting[n]
	delete(x.waiting, n)
	return answer
}

func (x *exchange) call(ctx context.Context, call fleet.Call) (*fleet.Reply, error) {
	answer := make(chan *fleet.Reply, 1)
	x.mu.Lock()
	x.last++
	call.N, x.waiting[x.last] = x.last, answer
	x.mu.Unlock()
	defer x.forget(call.N)
	if err := x.conversation.Send(codec.Encode(&call)); err != nil {
		return nil, err
	}
	select {
	case reply := <-answer:
		if reply.Fault != nil {
			reply.Fault.Message = text.Sanitise(reply.Fault.Message) // it is shown to people
			return nil, reply.Fault
		}
		return reply, nil
	case <-x.conversation.Done():
		return nil, x.conversation.Err()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// caller makes a call: once, on one conversation, or until it is answered, on a link.
type caller func(context.Context, fleet.Call) (*fleet.Reply, error)

// ask makes a call, and returns the part of the reply that answers it.
func ask[T any](ctx context.Context, via caller, call fleet.Call, part func(*fleet.Reply) *T) (*T, error) {
	reply, err := via(ctx, call)
	if err != nil {
		return nil, err
	}
	if answer := part(reply); answer != nil {
		return answer, nil
	}
	return nil, errMalformed
}
