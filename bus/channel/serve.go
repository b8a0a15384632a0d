package channel

import (
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"qalsh/bus"
	"qalsh/events"
	"qalsh/events/identity"
)

// A conversation's id is what rand.Text returns. It goes into subjects, so
// nothing else, and above all no wildcard, is taken.
const (
	idAlphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"
	maxIDBytes = 64
)

// Peer is who a conversation is with.
type Peer struct {
	Login    identity.Key // vouched for by NATS
	Exchange identity.Key // vouched for by Noise
}

// Listener answers a device's callers.
type Listener struct {
	server    *bus.Server
	conn      *nats.Conn
	self      *identity.Secret
	accept    func(Peer, *Conversation) (receive func([]byte), ok bool)
	heartbeat time.Duration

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
func Serve(server *bus.Server, self *identity.Secret, accept func(Peer, *Conversation) (receive func([]byte), ok bool)) (*Listener, error) {
	conn, err := server.JoinCalls()
	if err != nil {
		return nil, fmt.Errorf("cannot serve: %w", err)
	}
	l := &Listener{server: server, conn: conn, self: self, accept: accept, heartbeat: Heartbeat, callers: map[string]*caller{}}
	everyone := bus.Route{Device: self.SignKey().Fingerprint(), Login: bus.Any, ID: bus.Any}
	if _, err = conn.Subscribe(everyone.Subject(bus.Hello), l.onHello); err == nil {
		err = conn.Flush()
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("cannot serve: %w", err)
	}
	server.SetServing(true)
	return l, nil
}

// onHello is shared by all callers, so it does nothing slow. The route comes
// from the subject, which NATS has checked against the login key.
func (l *Listener) onHello(message *nats.Msg) {
	route, ok := bus.RouteOf(message.Subject)
	login, err := identity.ParseKey(route.Login)
	if !ok || err != nil || len(route.ID) > maxIDBytes || strings.Trim(route.ID, idAlphabet) != "" {
		return
	}
	switch hello := message.Data; {
	case len(hello) >= helloBytes && hello[0] != version:
		l.decline(route, otherVersion)
	case len(hello) == helloBytes:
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
	room := !repeated && !l.closed && l.total < MaxConversations && len(from.open) < MaxConversationsPerKey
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

func (l *Listener) converse(from *caller, route bus.Route, login identity.Key, hello []byte) {
	defer l.leave(from, route)
	from.shaking.Lock()
	agreed, err := agree(l.self, route, hello)
	from.shaking.Unlock()
	if err != nil {
		l.decline(route, unreadable)
		return
	}
	inbox := newInbox()
	subscription, err := l.conn.ChanSubscribe(route.Subject(bus.Up), inbox)
	if err != nil {
		return
	}
	c := newConversation(link{
		conn: l.conn, subject: route.Subject(bus.Down), inbox: inbox, release: func() { _ = subscription.Unsubscribe() },
		maxSend: events.MaxReplyBytes, maxReceive: events.MaxCallBytes, heartbeat: l.heartbeat,
	}, agreed.out)
	defer c.Close()
	// The answer goes first: the caller works on it while accept decides.
	if l.conn.Publish(c.subject, agreed.answer) != nil || !l.record(from, route, c) {
		return
	}
	receive, ok := l.accept(Peer{Login: login, Exchange: agreed.caller}, c)
	if !ok {
		c.end(fmt.Errorf("%w: %w", ErrClosed, ErrNotAdmitted), kindRefusal)
		return
	}
	c.credit() // the first word, which tells the caller that it is accepted
	c.start(agreed.in, receive)
	<-c.Done()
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
	l.server.SetServing(false)
	for _, c := range open {
		c.Close()
	}
	_ = l.conn.FlushTimeout(closeGrace) // if the server has gone, so have the peers
	l.conn.Close()
}
