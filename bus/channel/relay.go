package channel

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"qalsh/bus"
	"qalsh/bus/relay"
	"qalsh/events"
	"qalsh/events/identity"
)

// On a relay every chunk names its sender's own subject as the reply. NATS then
// answers with an empty message if the peer has gone, as a listener does for a
// conversation that it does not know. So neither side waits for silence.

// probeInterval is how often a caller whose hello has no answer asks whether the device is still connected.
const probeInterval = 500 * time.Millisecond

// loginClaim is what the login key signs at the end of a relayed hello, since a
// device does not take a relay's word for who has logged in. It is longer than
// bus.MaxNonceBytes, so no server can have it signed as a nonce.
func loginClaim(route bus.Route, hello []byte) []byte {
	return slices.Concat([]byte("qalsh v1 login\x00"+route.Subject(bus.Hello)+"\x00"), hello)
}

// ServeRelay is Serve for a device on a relay. It returns once callers can
// reach the device, and serves for as long as the present connection lasts:
// after Done, catch up and call it again. Until then the device is offline.
func ServeRelay(conn *relay.Conn, self *identity.Secret, accept Accept) (*Listener, error) {
	return serveLine(conn, newListener(self, accept, deviceTerms))
}

// ServeHub is ServeRelay for the services of a hub's leader, whose callers set
// DialConfig.Hub. It ends every conversation with an earlier leader.
func ServeHub(conn *relay.Conn, self *identity.Secret, accept Accept) (*Listener, error) {
	return serveLine(conn, newListener(self, accept, hubTerms))
}

func serveLine(conn *relay.Conn, l *Listener) (*Listener, error) {
	ctx, cancel := context.WithTimeout(context.Background(), DialTimeout)
	defer cancel()
	line, err := conn.Line(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot serve: %w", err)
	}
	everyone := bus.Callers(l.self.SignKey())
	l.conn, l.lost, l.relayed = line.NATS, line.Lost(), true

	before := l.conn.LastError()

	// Two subscriptions serve all conversations, so a cluster is not told of each.
	// The lock puts the takeover before any answer.
	l.mu.Lock()
	ups, upErr := l.conn.Subscribe(everyone.Subject(bus.Up), l.onChunk)
	hellos, helloErr := l.conn.Subscribe(everyone.Subject(bus.Hello), l.onHello)
	if l.terms == hubTerms {
		err = l.conn.Publish(everyone.Takeover(), nil)
	}
	l.mu.Unlock()
	l.withdraw = func() { _, _ = hellos.Unsubscribe(), ups.Unsubscribe() } // they fail only if the connection has gone
	l.release = func() {}

	if err = cmp.Or(upErr, helloErr, err, l.conn.FlushWithContext(ctx)); err == nil {
		if last := l.conn.LastError(); errors.Is(last, nats.ErrPermissionViolation) && !errors.Is(last, before) {
			err = fmt.Errorf("%w: %w", ErrNotAdmitted, last)
		}
	}
	if err != nil {
		l.Close()
		return nil, fmt.Errorf("cannot serve: %w", err)
	}
	go func() {
		select {
		case <-l.lost:
			l.Close()
		case <-l.done:
		}
	}()
	return l, nil
}

// onChunk is shared by all conversations, so it waits for none. What does not fit is a gap.
func (l *Listener) onChunk(message *nats.Msg) {
	route, ok := routeOf(message)
	if !ok {
		return
	}
	var c *Conversation
	l.mu.Lock()
	if from := l.callers[route.Login]; from != nil {
		c = from.open[route.ID]
	}
	l.mu.Unlock()
	if c != nil {
		select {
		case c.inbox <- message:
		default:
		}
	} else if len(message.Data) > 0 {
		_ = l.conn.Publish(route.Subject(bus.Down), nil) // the caller will notice silence, too
	}
}

// dialRelay opens a conversation on a connection that others share.
func (config *DialConfig) dialRelay(ctx context.Context) (*Conversation, error) {
	line, err := config.Relay.Line(ctx)
	if errors.Is(err, ErrNotAdmitted) {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	opening, err := newOpening(config.Self, config.Login, config.Device, rand.Text())
	if err != nil {
		return nil, fmt.Errorf("cannot start a handshake with the pinned key: %w", err)
	}
	route := opening.route
	opening.hello = append(opening.hello, config.Login.SignLogin(loginClaim(route, opening.hello))...)

	terms, subjects := deviceTerms, []string{route.Subject(bus.Down)}
	if config.Hub {
		terms, subjects = hubTerms, append(subjects, route.Takeover())
	}
	denied, stop := line.Denied(route.Subject(bus.Down), route.Subject(bus.Hello))
	defer stop()
	var subscriptions []*nats.Subscription
	l := link{
		conn: line.NATS, subject: route.Subject(bus.Up), reply: route.Subject(bus.Down), inbox: terms.newInbox(), lost: line.Lost(),
		maxSend: events.MaxCallBytes, maxReceive: events.MaxReplyBytes, terms: terms,
		release: func() {
			for _, subscription := range subscriptions {
				_ = subscription.Unsubscribe() // it fails only if the connection has gone
			}
		},
	}
	for _, subject := range subjects {
		subscription, err := l.conn.ChanSubscribe(subject, l.inbox)
		if err != nil {
			l.release()
			return nil, fmt.Errorf("%w: %w", ErrUnreachable, errLost)
		}
		subscriptions = append(subscriptions, subscription)
	}
	answer, err := l.greet(ctx, opening, denied)
	if err != nil {
		l.release()
		return nil, err
	}
	return l.begin(ctx, opening, answer, config.Receive)
}

// greet sends a hello through a relay, and returns the answer.
func (l *link) greet(ctx context.Context, opening *opening, denied <-chan struct{}) ([]byte, error) {
	for next := opening.hello; ; {
		if l.conn.PublishRequest(opening.route.Subject(bus.Hello), l.reply, next) != nil {
			return nil, fmt.Errorf("%w: %w", ErrUnreachable, errLost)
		}
		select {
		case answer := <-l.inbox:
			switch {
			case answer.Subject != l.reply: // a takeover, so the hello may have gone to the last leader
				next = opening.hello
			case len(answer.Data) == 0:
				return nil, ErrOffline
			default:
				return answer.Data, nil
			}
		case <-time.After(probeInterval):
			next = nil
		case <-denied:
			return nil, fmt.Errorf("%w: the hub does not let it call that device", ErrNotAdmitted)
		case <-l.lost:
			return nil, fmt.Errorf("%w: %w", ErrUnreachable, errLost)
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: %w", ErrUnreachable, context.Cause(ctx))
		}
	}
}
