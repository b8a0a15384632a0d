package channel

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"

	"qalsh/bus"
	"qalsh/bus/relay"
	"qalsh/events"
	"qalsh/events/identity"
)

// DialConfig says which device to reach, and as whom.
type DialConfig struct {
	// One of these four says where the device is.
	Address string // HOST:PORT
	Socket  string
	Server  *bus.Server
	Relay   *relay.Conn // shared, and logged in with the same key as Login
	// Hub says that Device is a hub's keys, whose services ServeHub answers on Relay.
	Hub bool

	Self *identity.Secret
	// Login is an invite's secret, or nil to log in as Self.
	Login  *identity.Secret
	Device identity.Public
	// Receive gets one message at a time, in order, and owns it.
	Receive func(message []byte)
}

// Dial opens one conversation, on a connection of its own unless it goes through
// a relay. The conversation ends with that connection.
func Dial(ctx context.Context, config DialConfig) (*Conversation, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, DialTimeout, fmt.Errorf("it did not answer within %v", DialTimeout))
	defer cancel()
	config.Login = cmp.Or(config.Login, config.Self)
	if config.Relay != nil {
		return config.dialRelay(ctx)
	}
	prepare := sync.OnceValues(func() (*opening, error) {
		return newOpening(config.Self, config.Login, config.Device, rand.Text())
	})
	go func() { _, _ = prepare() }() // while connecting

	wire, err := config.connect(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	keep := context.AfterFunc(ctx, func() { wire.Close() })
	c, err := config.converse(ctx, wire, prepare)
	if !keep() {
		if c != nil {
			c.Close()
		}
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, context.Cause(ctx))
	}
	if err != nil {
		wire.Close() // which ends all that was started on it
	}
	return c, err
}

func (config *DialConfig) connect(ctx context.Context) (net.Conn, error) {
	switch {
	case config.Server != nil:
		return config.Server.Pipe()
	case config.Socket != "":
		return bus.DialSocket(ctx, config.Socket)
	}
	return (&net.Dialer{KeepAlive: -1}).DialContext(ctx, "tcp", config.Address) // heartbeats do that job
}

// converse is stopped by closing the wire.
func (config *DialConfig) converse(ctx context.Context, wire net.Conn, prepare func() (*opening, error)) (*Conversation, error) {
	conn, lost, err := logIn(wire, config.Login, config.Device.Sign)
	if err != nil {
		return nil, err
	}
	opening, err := prepare()
	if err != nil {
		return nil, fmt.Errorf("cannot start a handshake with the pinned key: %w", err)
	}
	inbox := deviceTerms.newInbox()
	_, err = conn.ChanSubscribe(opening.route.Subject(bus.Down), inbox)
	if err := errors.Join(err, conn.Publish(opening.route.Subject(bus.Hello), opening.hello)); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, errLost)
	}
	var answer *nats.Msg
	select {
	case answer = <-inbox:
	case <-lost:
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, errLost)
	}
	return link{
		conn: conn, subject: opening.route.Subject(bus.Up), inbox: inbox, lost: lost, release: func() { wire.Close() },
		maxSend: events.MaxCallBytes, maxReceive: events.MaxReplyBytes, terms: deviceTerms,
	}.begin(ctx, opening, answer.Data, config.Receive)
}

// begin takes the device's answer, and waits for its first word. If it fails, the link is released.
func (l link) begin(ctx context.Context, opening *opening, answer []byte, receive func([]byte)) (*Conversation, error) {
	out, in, err := opening.finish(answer)
	if err != nil {
		l.release()
		return nil, err
	}
	c := newConversation(l, out)
	c.start(in, receive)
	select {
	case <-c.greeted:
	case <-c.ending.Done():
	case <-ctx.Done():
		c.Close()
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, context.Cause(ctx))
	}
	select {
	case <-c.greeted:
		return c, nil
	default:
	}
	if errors.Is(context.Cause(c.ending), ErrNotAdmitted) {
		return nil, ErrNotAdmitted
	}
	return nil, fmt.Errorf("%w: %w", ErrUnreachable, context.Cause(c.ending))
}

// logIn speaks NATS on the wire. The channel is closed when the connection has ended.
func logIn(wire net.Conn, login *identity.Secret, device identity.Key) (*nats.Conn, <-chan struct{}, error) {
	greeted, err := checkGreeting(wire, device)
	if err != nil {
		return nil, nil, err
	}
	lost := make(chan struct{})
	conn, err := nats.Connect("", nats.InProcessServer(greeted), nats.NoReconnect(), nats.Timeout(DialTimeout),
		nats.IgnoreDiscoveredServers(), bus.WriteThrough(), bus.LogIn(login),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}), // the default prints; a loss shows as a gap
		nats.ClosedHandler(func(*nats.Conn) { close(lost) }))
	switch {
	case errors.Is(err, nats.ErrAuthorization):
		return nil, nil, ErrNotAdmitted
	case err != nil: // its text may be a stranger's
		return nil, nil, fmt.Errorf("%w: it hung up at login, so it is starting, stopping or has too many connections: try again shortly", ErrUnreachable)
	}
	return conn, lost, nil
}

// checkGreeting reads the server's name, which tells another device from one
// that has revoked the caller. The name proves nothing: the handshake does.
func checkGreeting(wire net.Conn, device identity.Key) (*rewound, error) {
	reader := bufio.NewReader(wire)
	line, err := reader.ReadSlice('\n')
	if len(line) == 0 {
		return nil, fmt.Errorf("%w: it hung up without a word: %w", ErrUnreachable, err)
	}
	var info struct {
		Name string `json:"server_name"`
	}
	if json.Unmarshal(bytes.TrimPrefix(line, []byte("INFO")), &info) != nil || !strings.HasPrefix(info.Name, bus.NamePrefix) {
		return nil, fmt.Errorf("%w: what answers there is not a qalsh device: check the address", ErrUnreachable)
	}
	if found := strings.TrimPrefix(info.Name, bus.NamePrefix); found != device.Fingerprint() {
		return nil, fmt.Errorf("%w: the pin is %s, and the device there is %+.32q", ErrKeyMismatch, device.Fingerprint(), found)
	}
	return &rewound{Conn: wire, from: io.MultiReader(bytes.NewReader(bytes.Clone(line)), reader)}, nil
}

// rewound is a connection whose greeting can be read again.
type rewound struct {
	net.Conn
	from io.Reader
}

func (r *rewound) Read(p []byte) (int, error) { return r.from.Read(p) }

// InProcessConn is how nats.go takes a connection that is already open.
func (r *rewound) InProcessConn() (net.Conn, error) { return r, nil }
