package relay

import (
	"errors"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"

	"qalsh/bus"
)

// Line is one connection. What is started on it ends with it.
type Line struct {
	// NATS is for the packages of the bus.
	NATS *nats.Conn

	url     string
	lost    chan struct{}
	leaving chan struct{} // the node has asked its clients to move
	denied  sync.Map      // subject to chan struct{}
}

// newLine opens a line with the options that every line needs.
func newLine(url string, connect func(...nats.Option) (*nats.Conn, error)) (_ *Line, err error) {
	l := &Line{url: url, lost: make(chan struct{}), leaving: make(chan struct{}, 1)}
	lose := sync.OnceFunc(func() { close(l.lost) })
	l.NATS, err = connect(nats.NoReconnect(), bus.WriteThrough(), nats.ErrorHandler(l.onError),
		nats.ClosedHandler(func(*nats.Conn) { lose() }),
		nats.LameDuckModeHandler(func(*nats.Conn) { signal(l.leaving) }))
	if err != nil {
		return nil, err
	}
	return l, nil
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Lost is closed when the connection has ended.
func (l *Line) Lost() <-chan struct{} { return l.lost }

func (l *Line) isLost() bool { return l.NATS.IsClosed() }

// Denied signals if NATS refuses this connection a subject, until stop is
// called. The refused call itself returns no error.
func (l *Line) Denied(subjects ...string) (denied <-chan struct{}, stop func()) {
	signals := make(chan struct{}, 1)
	for _, subject := range subjects {
		l.denied.Store(subject, signals)
	}
	return signals, func() {
		for _, subject := range subjects {
			l.denied.Delete(subject)
		}
	}
}

// onError ignores all but refusals: a lost message shows as a gap in its conversation.
func (l *Line) onError(_ *nats.Conn, _ *nats.Subscription, err error) {
	if quoted := strings.Split(err.Error(), `"`); errors.Is(err, nats.ErrPermissionViolation) && len(quoted) > 1 {
		if signals, ok := l.denied.Load(quoted[1]); ok {
			signal(signals.(chan struct{}))
		}
	}
}
