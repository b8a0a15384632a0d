package journal

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
)

// ElectionWait is how long a call on a remote store waits for it to have a leader again.
const ElectionWait = 20 * time.Second

// Store is where a log's streams are: a *bus.Server, or a Remote.
type Store interface {
	JoinStore() (*nats.Conn, error)
	StoreDir() string
}

// Remote is JetStream on a cluster. Its replicas, and no file of this process,
// show how far the log has got.
type Remote struct {
	// Conn stays the caller's to close. It should reconnect for ever.
	Conn *nats.Conn
	// Replicas is how many copies a new stream gets.
	Replicas int
	// Dir is a folder on the disk whose reserve Ready guards, or "".
	Dir string
}

// JoinStore returns Conn.
func (r Remote) JoinStore() (*nats.Conn, error) { return r.Conn, nil }

// StoreDir returns Dir.
func (r Remote) StoreDir() string { return r.Dir }

// pace says how long a store is waited for.
type pace struct {
	ack      time.Duration // for the answer to one write
	call     time.Duration // for the answer to anything else
	pause    time.Duration // between the starts of two tries
	election time.Duration // for which a failed call is tried again
}

var (
	localPace  = pace{ack: ackTimeout, call: 30 * time.Second, pause: ackTimeout}
	remotePace = pace{ack: time.Second, call: 2 * time.Second, pause: 100 * time.Millisecond, election: ElectionWait}
)

// insist makes a call until it succeeds or an election has had its time.
func (p pace) insist(ctx context.Context, call func(context.Context) error) error {
	for start := time.Now(); ; {
		err := p.once(ctx, call)
		if err == nil || errors.Is(err, nats.ErrConnectionClosed) || errors.Is(err, ErrDamaged) || time.Since(start) >= p.election {
			return err
		}
		if err := p.rest(ctx); err != nil {
			return err
		}
	}
}

func (p pace) once(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, p.call)
	defer cancel()
	return call(ctx)
}

func (p pace) rest(ctx context.Context) error {
	select {
	case <-time.After(p.pause):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
