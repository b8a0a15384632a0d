// Package relay is a member's connection to the NATS cluster of its fleet. One
// connection carries any number of conversations.
package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"qalsh/bus"
	"qalsh/events/identity"
)

// Why there is no connection. They come wrapped.
var (
	ErrUnreachable = errors.New("the hub cannot be reached")
	// ErrNotAdmitted is bus.ErrNotAdmitted and channel.ErrNotAdmitted.
	ErrNotAdmitted = bus.ErrNotAdmitted
	ErrCertificate = errors.New("the hub's certificate is not trusted")
	ErrClosed      = errors.New("the connection to the hub is closed")
)

// Limits on connecting and waiting.
const (
	// MaxURLs bounds a relay's addresses.
	MaxURLs = 16
	// ConnectTimeout bounds one try at all of them.
	ConnectTimeout = 8 * time.Second
	// headStart is how long one node has before the next is tried as well.
	headStart = 250 * time.Millisecond
	// PingInterval is how often a client speaks. After SilenceTimeout without a byte, it hangs up.
	PingInterval   = 1500 * time.Millisecond
	SilenceTimeout = 6 * time.Second

	// A pause between tries is random, up to a quarter of the time spent trying so
	// far and within these bounds: prompt after a restart, sparing in a long outage.
	minPause = 250 * time.Millisecond
	maxPause = 30 * time.Second
	// steadyAfter is how long a connection must last to end an outage.
	steadyAfter = 5 * time.Second
)

// Options are the choices of Connect.
type Options struct {
	// Forever makes Connect return at once, and keeps connecting with jittered
	// back-off until Close, whatever the failure. Without it Connect fails if no
	// node takes the login, and a lost connection is made again when it is next needed.
	Forever bool
	// Credentials admit a client to an outside cluster. What is unset comes from the environment.
	Credentials Credentials
	Log         *slog.Logger
}

// Conn is a succession of connections to a relay, one at a time. It is safe for concurrent use.
type Conn struct {
	dial     func(ctx context.Context, avoid string) (*Line, error)
	forever  bool
	log      *slog.Logger
	open     context.Context
	close    context.CancelFunc
	wanted   chan struct{} // somebody waits for a line
	finished chan struct{}

	mu      sync.Mutex
	line    *Line
	err     error         // of the last try
	changed chan struct{} // closed and replaced after each try
}

// Connect connects to whichever of a relay's nodes answers first. ctx bounds only the call.
func Connect(ctx context.Context, relay identity.Relay, login *identity.Secret, options Options) (*Conn, error) {
	if err := CheckURLs(relay.URLs); err != nil {
		return nil, err
	}
	security, err := security(relay, login, options.Credentials)
	if err != nil {
		return nil, err
	}
	c := newConn(nodes{urls: relay.URLs, security: security, outside: relay.Outside}.dial, options)
	if options.Forever {
		return c, nil
	}
	if _, err := c.Line(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Within returns a Conn to a server in this process, which join connects to.
func Within(join func(...nats.Option) (*nats.Conn, error)) *Conn {
	return newConn(func(context.Context, string) (*Line, error) { return newLine("", join) }, Options{Forever: true})
}

func newConn(dial func(context.Context, string) (*Line, error), options Options) *Conn {
	c := &Conn{
		dial: dial, forever: options.Forever, log: cmp.Or(options.Log, slog.New(slog.DiscardHandler)),
		wanted: make(chan struct{}, 1), finished: make(chan struct{}), changed: make(chan struct{}),
	}
	c.open, c.close = context.WithCancel(context.Background())
	go c.run()
	return c
}

// Line returns the present connection. If there is none it waits for one
// (Forever), or else makes one attempt, which concurrent callers share.
func (c *Conn) Line(ctx context.Context) (*Line, error) {
	for tried := false; ; tried = true {
		c.mu.Lock()
		line, err, changed := c.line, c.err, c.changed
		c.mu.Unlock()
		switch {
		case c.open.Err() != nil:
			return nil, ErrClosed
		case line != nil && !line.isLost():
			return line, nil
		case tried && !c.forever:
			return nil, cmp.Or(err, fmt.Errorf("%w: it hung up", ErrUnreachable))
		}
		signal(c.wanted)
		select {
		case <-changed:
		case <-c.open.Done():
		case <-ctx.Done():
			if err != nil {
				return nil, fmt.Errorf("%w (%w)", err, context.Cause(ctx))
			}
			return nil, fmt.Errorf("%w: %w", ErrUnreachable, context.Cause(ctx))
		}
	}
}

func (c *Conn) run() {
	defer close(c.finished)
	outage, reported := time.Now(), time.Time{}
	for first := true; c.awaitTurn(first, outage); first = false {
		line, err := c.dial(c.open, "")
		c.publish(line, err)
		if err != nil {
			if c.open.Err() == nil && time.Since(reported) > maxPause {
				reported = time.Now()
				c.log.Warn("cannot connect to the hub", "error", err)
			}
			continue
		}
		since := time.Now()
		if c.hold(line); time.Since(since) > steadyAfter {
			outage = time.Now()
		}
		reported = time.Time{}
	}
}

// awaitTurn waits until it is time for a try, and reports whether to make it.
func (c *Conn) awaitTurn(first bool, outage time.Time) bool {
	var paused <-chan time.Time
	wanted := c.wanted
	if c.forever {
		if first {
			return true
		}
		wanted, paused = nil, time.After(rand.N(min(max(time.Since(outage)/4, minPause), maxPause)))
	}
	select {
	case <-wanted:
	case <-paused:
	case <-c.open.Done():
	}
	return c.open.Err() == nil
}

func (c *Conn) publish(line *Line, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	select {
	case <-c.wanted: // this answers it
	default:
	}
	close(c.changed)
	c.line, c.err, c.changed = line, err, make(chan struct{})
}

// hold returns when there is no line any more. If a node asks its clients to
// move, it does so only once another has let it in.
func (c *Conn) hold(line *Line) {
	c.log.Info("connected to the hub", "url", WithoutUser(line.url))
	for {
		select {
		case <-line.lost:
			c.log.Warn("lost the connection to the hub", "url", WithoutUser(line.url))
			return
		case <-c.open.Done():
			line.NATS.Close()
			return
		case <-line.leaving:
			if next, err := c.dial(c.open, line.url); err == nil {
				c.log.Info("moved to another node of the hub", "url", WithoutUser(next.url))
				c.publish(next, nil)
				line.NATS.Close()
				line = next
			}
		}
	}
}

// Close ends the connection, after what has been sent, and its conversations.
func (c *Conn) Close() {
	c.close()
	<-c.finished
}
