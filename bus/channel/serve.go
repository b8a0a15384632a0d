package channel

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"

	"qalsh/bus"
	"qalsh/events"
	"qalsh/events/identity"
)

// A conversation's id is what rand.Text returns. It goes into subjects, so
// nothing else, and above all no wildcard, is taken.
const (
	idAlphabet  = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"
	hexAlphabet = "0123456789abcdef"
	maxIDBytes  = 64
)

// Peer is who a conversation is with.
type Peer struct {
	Login    identity.Key // vouched for by the device's own NATS, or on a relay by its signature
	Exchange identity.Key // vouched for by Noise
}

// Accept decides on a new conversation, and returns what receives its messages. It may block.
type Accept = func(Peer, *Conversation) (receive func([]byte), ok bool)

// Listener answers a device's callers.
type Listener struct {
	conn   *nats.Conn
	self   *identity.Secret
	accept Accept
	terms  terms

	relayed bool
	lost    <-chan struct{} // of a relay's connection
	// Close calls withdraw before it ends the conversations, and release after.
	withdraw, release func()
	done              chan struct{}

	mu      sync.Mutex
	callers map[string]*caller // by login key
	total   int
	closed  bool
}

// caller is the conversations of one login key.
type caller struct {
	open    map[string]*Conversation // by id; nil during the handshake
	shaking sync.Mutex               // one handshake at a time, so that one key cannot take every core
}

// Serve answers callers until Close. It calls accept for each new conversation,
// from any goroutine; a caller that accept turns down gets ErrNotAdmitted. A
// hello can be replayed, so only a received message shows that the peer is there.
func Serve(server *bus.Server, self *identity.Secret, accept Accept) (*Listener, error) {
	conn, err := server.JoinCalls()
	if err != nil {
		return nil, fmt.Errorf("cannot serve: %w", err)
	}
	l := newListener(self, accept, deviceTerms)
	l.conn, l.withdraw, l.release = conn, func() { server.SetServing(false) }, conn.Close
	if _, err = conn.Subscribe(bus.Callers(self.SignKey()).Subject(bus.Hello), l.onHello); err == nil {
		err = conn.Flush()
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("cannot serve: %w", err)
	}
	server.SetServing(true)
	return l, nil
}

func newListener(self *identity.Secret, accept Accept, terms terms) *Listener {
	return &Listener{self: self, accept: accept, terms: terms, callers: map[string]*caller{}, done: make(chan struct{})}
}

// routeOf reads a message's route, if it is one that may go into the subject of an answer.
func routeOf(message *nats.Msg) (bus.Route, bool) {
	route, ok := bus.RouteOf(message.Subject)
	return route, ok && len(route.ID) <= maxIDBytes && strings.Trim(route.ID, idAlphabet) == "" && strings.Trim(route.Login, hexAlphabet) == ""
}

// onHello is shared by all callers, so it does nothing slow. The route comes
// from the subject, which a door has checked against the login key.
func (l *Listener) onHello(message *nats.Msg) {
	route, ok := routeOf(message)
	login, err := identity.ParseKey(route.Login)
	if !ok || err != nil {
		return
	}
	size := helloBytes
	if l.relayed {
		size += ed25519.SignatureSize
	}
	switch hello := message.Data; {
	case len(hello) >= helloBytes && hello[0] != version:
		l.decline(route, otherVersion)
	case len(hello) == size:
		if from := l.enter(route); from != nil {
			go l.converse(from, route, login, hello)
		}
	}
}

// enter takes a place for a conversation, or returns nil.
func (l *Listener) enter(route bus.Route) *caller {
	l.mu.Lock()
	from := l.callers[route.Login]
	if from == nil {
		from = &caller{open: map[string]*Conversation{}}
	}
	_, repeated := from.open[route.ID]
	room := !repeated && !l.closed && l.total < l.terms.maxConversations && len(from.open) < MaxConversationsPerKey
	if room {
		l.callers[route.Login], from.open[route.ID] = from, nil
		l.total++
	}
	l.mu.Unlock()
	if room {
		return from
	}
	if !repeated {
		l.decline(route, busy)
	}
	return nil
}

func (l *Listener) leave(from *caller, route bus.Route) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.total--
	if delete(from.open, route.ID); len(from.open) == 0 {
		delete(l.callers, route.Login)
	}
}

func (l *Listener) decline(route bus.Route, verdict byte) {
	_ = l.conn.Publish(route.Subject(bus.Down), []byte{verdict}) // it fails only once the listener is closed
}

// converse returns once the conversation has started, so that an idle one does not keep a handshake's stack.
func (l *Listener) converse(from *caller, route bus.Route, login identity.Key, hello []byte) {
	c, agreed := l.shake(from, route, login, hello)
	if c == nil {
		l.leave(from, route)
		return
	}
	context.AfterFunc(c.done, func() {
		c.Close()
		l.leave(from, route)
	})
	// The answer goes first: the caller works on it while accept decides.
	if !l.record(from, route, c) || l.conn.Publish(c.subject, agreed.answer) != nil {
		c.Close()
		return
	}
	receive, ok := l.accept(Peer{Login: login, Exchange: agreed.caller}, c)
	if !ok {
		c.end(fmt.Errorf("%w: %w", ErrClosed, ErrNotAdmitted), kindRefusal)
		c.Close()
		return
	}
	c.credit() // the first word, which tells the caller that it is accepted
	c.start(agreed.in, receive)
}

// shake does the listener's side of a handshake. It returns nil if that fails.
func (l *Listener) shake(from *caller, route bus.Route, login identity.Key, hello []byte) (*Conversation, *agreement) {
	from.shaking.Lock()
	defer from.shaking.Unlock()
	if l.relayed && !login.Verify(loginClaim(route, hello[:helloBytes]), hello[helloBytes:]) {
		return nil, nil
	}
	agreed, err := agree(l.self, route, hello[:helloBytes])
	if err != nil {
		l.decline(route, unreadable)
		return nil, nil
	}
	side := link{
		conn: l.conn, subject: route.Subject(bus.Down), inbox: l.terms.newInbox(), lost: l.lost, release: func() {},
		maxSend: events.MaxReplyBytes, maxReceive: events.MaxCallBytes, terms: l.terms,
	}
	if l.relayed {
		side.reply = route.Subject(bus.Up)
	} else {
		subscription, err := l.conn.ChanSubscribe(route.Subject(bus.Up), side.inbox)
		if err != nil {
			return nil, nil
		}
		side.release = func() { _ = subscription.Unsubscribe() }
	}
	return newConversation(side, agreed.out), agreed
}

// record makes a conversation known to Close, unless that has been called.
func (l *Listener) record(from *caller, route bus.Route, c *Conversation) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	from.open[route.ID] = c
	return !l.closed
}

// Close ends every conversation after what has been sent on it, and tells the peers.
func (l *Listener) Close() {
	l.mu.Lock()
	again := l.closed
	l.closed = true
	var open []*Conversation
	for _, from := range l.callers {
		for _, c := range from.open {
			if c != nil {
				open = append(open, c)
			}
		}
	}
	l.mu.Unlock()
	if again {
		return
	}
	defer close(l.done)
	l.withdraw()
	for _, c := range open {
		c.Close()
	}
	_ = l.conn.FlushTimeout(closeGrace) // if the server has gone, so have the peers
	l.release()
}

// Done is closed when the listener has been closed, or has lost its connection to a relay.
func (l *Listener) Done() <-chan struct{} { return l.done }
