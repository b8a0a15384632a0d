package channel

import (
	"errors"

	"qalsh/bus/relay"
	"qalsh/events/identity"
)

// Accept decides on a new conversation, and returns what receives its messages. It may block.
type Accept = func(Peer, *Conversation) (receive func([]byte), ok bool)

// ServeRelay is Serve for a device on a relay. It returns once callers can
// reach the device, and serves for as long as the present connection lasts:
// after Done, catch up and call it again. Until then the device is offline.
func ServeRelay(conn *relay.Conn, self *identity.Secret, accept Accept) (*Listener, error) {
	return nil, errors.ErrUnsupported
}

// ServeHub is ServeRelay for the services of a hub's leader, whose callers set
// DialConfig.Hub. It ends every conversation with an earlier leader.
func ServeHub(conn *relay.Conn, self *identity.Secret, accept Accept) (*Listener, error) {
	return nil, errors.ErrUnsupported
}

// Done is closed when a listener on a relay has lost its connection, or been closed.
func (l *Listener) Done() <-chan struct{} { return nil }
