// Package hublink is the client of a hub's services. Every call can be made
// twice to no further effect, so a link redials and repeats calls by itself,
// and a change of leader shows only as a delay.
//
// What the hub turns down comes back as an *events.Fault. Nothing that it says
// is checked here: cards and notices are for their reader to verify.
package hublink

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"qalsh/bus/channel"
	"qalsh/bus/relay"
	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
)

// Why a call has no answer. They come wrapped.
var (
	// ErrUnanswered means that time ran out. The call may have taken effect.
	ErrUnanswered = errors.New("the hub did not answer")
	// ErrNotAdmitted means that the key is revoked, removed or unknown.
	ErrNotAdmitted = channel.ErrNotAdmitted
	ErrClosed      = errors.New("the link to the hub is closed")
)

const (
	// Patience bounds a call whose context allows longer. It outlasts a change of leader.
	Patience = 20 * time.Second
	// A link pauses between attempts: about firstPause, doubling up to longestPause.
	firstPause   = 25 * time.Millisecond
	longestPause = 2 * time.Second
)

// Config says which hub to call, and as whom.
type Config struct {
	// Conn is logged in as Self. It stays its owner's to close, after the link.
	Conn *relay.Conn
	Hub  identity.Public
	Self *identity.Secret
	// Device is set by a device's daemon, whose link keeps itself connected and
	// shows it as online. Any other link connects when it has a call to make.
	Device *Device
}

// Link is a succession of conversations with the hub's leader. It is safe for concurrent use.
type Link struct {
	config  Config
	ctx     context.Context
	stop    context.CancelFunc
	stopped chan struct{}
	wanted  chan struct{}
	slots   chan struct{}
	ownConn bool

	mu      sync.Mutex
	present *attempt
}

// attempt is one try at a conversation. Its fields are set once ready is closed.
type attempt struct {
	ready    chan struct{}
	exchange *exchange
	err      error
}

// Open returns a link at once.
func Open(config Config) *Link {
	l := &Link{
		config: config, stopped: make(chan struct{}), wanted: make(chan struct{}, 1),
		slots: make(chan struct{}, fleet.MaxCallsInFlight), present: &attempt{ready: make(chan struct{})},
	}
	l.ctx, l.stop = context.WithCancel(context.Background())
	go l.keep()
	return l
}

// Dial is Open on a connection of the link's own, which Close closes. It fails
// at once if no node of the hub takes the login.
func Dial(ctx context.Context, hub *fleet.Hub, self *identity.Secret) (*Link, error) {
	conn, err := relay.Connect(ctx, hub.Relay, self, relay.Options{})
	if err != nil {
		return nil, err
	}
	l := Open(Config{Conn: conn, Hub: hub.Keys, Self: self})
	l.ownConn = true
	return l, nil
}

// Close ends the link and its calls. None of a Device's functions is called after it returns.
func (l *Link) Close() {
	l.stop()
	<-l.stopped
	if l.ownConn {
		l.config.Conn.Close()
	}
}

// keep is the one goroutine that dials, so many callers make no more attempts than one.
func (l *Link) keep() {
	defer close(l.stopped)
	for pause := firstPause; l.ctx.Err() == nil; pause = min(2*pause, longestPause) {
		if l.config.Device == nil {
			select {
			case <-l.wanted:
			case <-l.ctx.Done():
				return
			}
		}
		began := time.Now()
		if l.converse() && time.Since(began) > longestPause {
			pause = firstPause
		}
		sleep(l.ctx, pause)
	}
}

// converse makes one attempt, and reports whether it led to a conversation, once that has ended.
func (l *Link) converse() bool {
	a := l.attempt()
	x, err := dial(l.ctx, &l.config)
	if err == nil {
		defer x.conversation.Close()
		err = l.config.Device.join(l.ctx, x)
	}
	if err == nil {
		a.exchange = x
		close(a.ready)
		err = l.config.Device.attend(l.ctx, x)
	}
	l.mu.Lock()
	l.present = &attempt{ready: make(chan struct{})}
	l.mu.Unlock()
	if a.exchange == nil {
		a.err = err
		close(a.ready)
		if d := l.config.Device; d != nil && d.Failed != nil && l.ctx.Err() == nil {
			d.Failed(err)
		}
	}
	return a.exchange != nil
}

func (l *Link) attempt() *attempt {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.present
}

// sleep is jittered, so that a fleet does not come back to a new leader in step.
func sleep(ctx context.Context, about time.Duration) {
	select {
	case <-time.After(about/2 + rand.N(about)): //nolint:gosec // timing only
	case <-ctx.Done():
	}
}

// await returns the present conversation, or else the outcome of the next attempt.
func (l *Link) await(ctx context.Context) (*exchange, error) {
	a := l.attempt()
	select {
	case <-a.ready:
		return a.exchange, a.err
	default:
	}
	select {
	case l.wanted <- struct{}{}:
	default:
	}
	select {
	case <-a.ready:
		return a.exchange, a.err
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-l.ctx.Done():
		return nil, ErrClosed
	}
}

func (l *Link) call(ctx context.Context, call fleet.Call) (*fleet.Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	select {
	case l.slots <- struct{}{}:
		defer func() { <-l.slots }()
	case <-ctx.Done():
		return nil, fmt.Errorf("%w: %w", ErrUnanswered, ctx.Err())
	}
	var last error
	for pause := firstPause; ctx.Err() == nil; pause = min(2*pause, longestPause) {
		x, err := l.await(ctx)
		if err == nil {
			var reply *fleet.Reply
			if reply, err = x.call(ctx, call); err == nil {
				return reply, nil
			}
		}
		if final(err) {
			return nil, err
		}
		if ctx.Err() == nil {
			last = err
		}
		if x != nil {
			sleep(ctx, pause)
		}
	}
	if last != nil {
		return nil, fmt.Errorf("%w: %w (%s)", ErrUnanswered, ctx.Err(), describe(last))
	}
	return nil, fmt.Errorf("%w: %w", ErrUnanswered, ctx.Err())
}

func describe(err error) string {
	if errors.Is(err, channel.ErrOffline) {
		return "no node leads it: check that most of its nodes are running"
	}
	return err.Error()
}

// final reports whether trying again would end the same way.
func final(err error) bool {
	if fault, ok := errors.AsType[*events.Fault](err); ok {
		return fault.Kind != events.FaultRetry
	}
	for _, known := range []error{ErrClosed, ErrNotAdmitted, channel.ErrKeyMismatch, channel.ErrTooLarge, relay.ErrCertificate, relay.ErrClosed} {
		if errors.Is(err, known) {
			return true
		}
	}
	return false
}
