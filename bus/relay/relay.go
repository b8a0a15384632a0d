// Package relay is a member's connection to the NATS cluster of its fleet. One
// connection carries any number of conversations.
package relay

import (
	"context"
	"errors"
	"log/slog"

	"github.com/nats-io/nats.go"

	"qalsh/bus"
	"qalsh/events/identity"
)

// Why there is no connection. They come wrapped.
var (
	ErrUnreachable = errors.New("the hub cannot be reached")
	// ErrNotAdmitted is bus.ErrNotAdmitted and channel.ErrNotAdmitted.
	ErrNotAdmitted = bus.ErrNotAdmitted
	ErrCertificate = errors.New("the hub's certificate is not the expected one")
	ErrClosed      = errors.New("the connection to the hub is closed")
)

// Options are the choices of Connect.
type Options struct {
	// Forever makes Connect return at once, and keeps connecting with jittered
	// back-off until Close, whatever the failure. Without it Connect fails if no
	// node takes the login, and a lost connection is made again when it is next needed.
	Forever bool
	// Credentials admit a client to an outside cluster. If they are zero, the environment's are used.
	Credentials Credentials
	Log         *slog.Logger
}

// Credentials are an outside cluster's own. A URL may also carry a user and password, or a token.
type Credentials struct {
	File           string // a .creds file or an NKey seed: $QALSH_NATS_CREDS
	User, Password string // $QALSH_NATS_USER, $QALSH_NATS_PASSWORD
	CA             string // PEM roots in place of the system's: $QALSH_NATS_CA
	Cert, Key      string // a client certificate: $QALSH_NATS_CERT, $QALSH_NATS_KEY
}

// Conn is a succession of connections to a relay, one at a time. It is safe for concurrent use.
type Conn struct{}

// Line is one connection. What is started on it ends with it.
type Line struct {
	// NATS is for the packages of the bus.
	NATS *nats.Conn
}

// Connect connects to whichever of a relay's nodes answers first. ctx bounds only the call.
func Connect(ctx context.Context, relay identity.Relay, login *identity.Secret, options Options) (*Conn, error) {
	return nil, ErrUnreachable
}

// Line returns the present connection. If there is none it waits for one
// (Forever), or else makes one attempt, which concurrent callers share.
func (c *Conn) Line(ctx context.Context) (*Line, error) { return nil, ErrClosed }

// Close sends what is queued, and ends the connection and its conversations.
func (c *Conn) Close() {}

// Lost is closed when the connection has ended.
func (l *Line) Lost() <-chan struct{} { return nil }
