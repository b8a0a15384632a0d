package hubnode

import (
	"bytes"
	"context"
	"errors"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"qalsh/bus"
	"qalsh/bus/channel"
	"qalsh/bus/relay"
	"qalsh/events/identity"
)

const patience = 30 * time.Second

// hub is a secret, and the keys that its nodes admit.
type hub struct {
	t        *testing.T
	secret   *identity.Secret
	admitted sync.Map // login key to bus.Access or error
}

func newHub(t *testing.T) *hub {
	t.Parallel()
	return &hub{t: t, secret: identity.NewSecret()}
}

func (h *hub) config() Config {
	return Config{Secret: h.secret, StoreDir: filepath.Join(h.t.TempDir(), "store"), Listen: "127.0.0.1:0", Admit: h.admit}
}

func (h *hub) admit(_ context.Context, login identity.Key) (bus.Access, error) {
	switch known, _ := h.admitted.Load(login); known := known.(type) {
	case bus.Access:
		return known, nil
	case error:
		return bus.Access{}, known
	}
	return bus.Access{}, bus.ErrNotAdmitted
}

func (h *hub) start(config Config) *Node {
	h.t.Helper()
	node, err := Start(config)
	must(h.t, err)
	h.t.Cleanup(node.Close)
	return node
}

// member is a key and its connection.
type member struct {
	t *testing.T
	*identity.Secret
	conn *relay.Conn
}

func (h *hub) connect(where identity.Relay, self *identity.Secret, access bus.Access, options relay.Options) *member {
	h.t.Helper()
	h.admitted.Store(self.LoginKey(), access)
	conn, err := relay.Connect(h.t.Context(), where, self, options)
	must(h.t, err)
	h.t.Cleanup(conn.Close)
	return &member{h.t, self, conn}
}

func (h *hub) agent(where identity.Relay) *member {
	return h.connect(where, identity.NewSecret(), bus.Access{Everywhere: true}, relay.Options{})
}

// device is a member that echoes.
func (h *hub) device(where identity.Relay) (*member, *channel.Listener) {
	self := identity.NewSecret()
	m := h.connect(where, self, bus.Access{Device: self.SignKey(), Reach: []identity.Key{h.secret.SignKey()}}, relay.Options{Forever: true})
	return m, m.serve(echo)
}

func (m *member) serve(accept channel.Accept) *channel.Listener {
	m.t.Helper()
	listener, err := channel.ServeRelay(m.conn, m.Secret, accept)
	must(m.t, err)
	m.t.Cleanup(listener.Close)
	return listener
}

func (h *hub) lead(node *Node) *channel.Listener {
	listener, err := channel.ServeHub(node.Calls(), h.secret, echo)
	must(h.t, err)
	h.t.Cleanup(listener.Close)
	return listener
}

func echo(_ channel.Peer, c *channel.Conversation) (func([]byte), bool) {
	return func(message []byte) { _ = c.Send(message) }, true
}

// talk is a caller's conversation, and what it has received.
type talk struct {
	*channel.Conversation
	received chan []byte
}

func (m *member) try(device identity.Public, hub bool) (c *talk, err error) {
	c = &talk{received: make(chan []byte, 1)}
	c.Conversation, err = channel.Dial(m.t.Context(), channel.DialConfig{
		Relay: m.conn, Hub: hub, Self: m.Secret, Device: device, Receive: func(message []byte) { c.received <- message },
	})
	return c, err
}

// call returns a conversation that has echoed once.
func (m *member) call(device identity.Public, hub bool) *talk {
	m.t.Helper()
	c, err := m.try(device, hub)
	must(m.t, err)
	must(m.t, c.echo([]byte("hello")))
	return c
}

func (c *talk) echo(message []byte) error {
	if err := c.Send(message); err != nil {
		return err
	}
	select {
	case got := <-c.received:
		if !bytes.Equal(got, message) {
			return errors.New("another message came back")
		}
		return nil
	case <-c.Done():
		return c.Err()
	}
}

func await[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatal("nothing came")
	}
	return value
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never: %s", what)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}
