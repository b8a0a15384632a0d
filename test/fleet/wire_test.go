package fleet

import (
	"context"
	"errors"
	"time"

	"qalsh/bus/channel"
	"qalsh/bus/relay"
	"qalsh/events"
	"qalsh/events/codec"
	"qalsh/events/identity"
	"qalsh/events/receipt"
)

// wire calls the device on the bare channel, so that no check of the client's hides one that the device lacks.
type wire struct {
	*site
	self, login *identity.Secret
	keys        identity.Public // the device's
}

func (s *site) wire(self *identity.Secret) *wire {
	s.Helper()
	device, err := identity.Home(s.device.Dir).Load(identity.Device, s.device.Name)
	s.check(err)
	return &wire{site: s, self: self, login: self, keys: device.Public()}
}

// try makes one call, on a connection of its own, and returns the last reply.
func (w *wire) try(call events.Call) (*events.Reply, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	conn, err := relay.Connect(ctx, w.hub.Relay, w.login, relay.Options{})
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	last := make(chan *events.Reply, 1)
	conversation, err := channel.Dial(ctx, channel.DialConfig{Relay: conn, Self: w.self, Login: w.login, Device: w.keys, Receive: func(message []byte) {
		if reply, err := codec.Decode[events.Reply](message); err == nil && !reply.More {
			last <- reply
		}
	}})
	if err != nil {
		return nil, err
	}
	defer conversation.Close()
	call.N = 1
	if err := conversation.Send(codec.Encode(&call)); err != nil {
		return nil, err
	}
	select {
	case reply := <-last:
		if reply.Fault != nil {
			return nil, reply.Fault
		}
		return reply, nil
	case <-conversation.Done():
		return nil, conversation.Err()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (w *wire) call(call events.Call) *events.Reply {
	w.Helper()
	reply, err := w.try(call)
	w.check(err)
	return reply
}

// submit accepts any quote.
func (w *wire) submit(id string, action events.Action) (*events.Reply, error) {
	submit := &events.Submit{Request: *events.NewRequest(w.self, w.keys.Sign, id, events.Now(), 100, action)}
	reply, err := w.try(events.Call{Submit: submit})
	if err == nil && reply.Quote != nil {
		submit.Voucher = new(events.Sign(w.self, reply.Quote.Quote.Body.Voucher(&submit.Request.Header.Body)))
		return w.try(events.Call{Submit: submit})
	}
	return reply, err
}

func (w *wire) resultOf(reply *events.Reply, err error) (*events.Result, error) {
	if err != nil {
		return nil, err
	}
	if reply.Answer == nil {
		return nil, errors.New("the reply has no receipt")
	}
	result, err := receipt.Verify(&reply.Answer.Receipt, w.keys.Sign)
	if err == nil {
		result.Replayed = reply.Answer.Replayed
	}
	return result, err
}

func (w *wire) do(id string, action events.Action) *events.Result {
	w.Helper()
	result, err := w.resultOf(w.submit(id, action))
	w.check(err)
	return result
}

func (w *wire) exec(id string, argv ...string) *events.Result {
	w.Helper()
	return w.do(id, events.Action{Argv: argv})
}

// start returns once a job has started or parked.
func (w *wire) start(id string, argv ...string) {
	w.Helper()
	reply, err := w.submit(id, events.Action{Argv: argv, Async: true})
	if w.check(err); reply.Job == nil {
		w.Fatalf("%s did not start: %+v", id, reply.Answer.Receipt.Transcript.Refusal)
	}
}

func (w *wire) wait(id string) *events.Result {
	w.Helper()
	result, err := w.resultOf(w.try(events.Call{Job: &events.JobCall{Verb: events.JobWait, ID: id}}))
	w.check(err)
	return result
}

// pair redeems one of the device's own invites for self.
func (s *site) pair(token string, self *identity.Secret, keys identity.Public) (*wire, error) {
	invite, err := identity.ParseInvite(token)
	if s.check(err); invite.Address != identity.RelayAddress || invite.Via == nil || invite.Via.Hub != s.hub.Keys {
		s.Fatalf("the invite does not lead through the hub: %+v", invite)
	}
	guest := s.wire(self)
	guest.login = identity.FromSeed(invite.Seed)
	_, err = guest.try(events.Call{Pair: &events.Pair{Seed: invite.Seed, Keys: keys}})
	guest.login = self
	return guest, err
}

func (s *site) guest(name string, inviteFlags ...string) *wire {
	s.Helper()
	self := identity.NewSecret()
	guest, err := s.pair(s.operate(append([]string{"invite", "web", "--agent", name}, inviteFlags...)...), self, self.Public())
	s.check(err)
	return guest
}
