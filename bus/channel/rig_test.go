package channel

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"qalsh/bus"
	"qalsh/events/identity"
)

const patience = 30 * time.Second

// device is a server and a listener that admit the keys made by agent.
type device struct {
	t        testing.TB
	secret   *identity.Secret
	socket   string
	server   *bus.Server
	listener *Listener
	admitted sync.Map
	// serve answers a conversation. The default echoes.
	serve    func(Peer, *Conversation) (func([]byte), bool)
	accepted chan *Conversation
}

func newDevice(t testing.TB) *device {
	dir := t.TempDir()
	d := &device{t: t, secret: identity.NewSecret(), socket: filepath.Join(dir, "socket"), accepted: make(chan *Conversation, 1)}
	d.serve = func(_ Peer, c *Conversation) (func([]byte), bool) {
		return func(message []byte) { _ = c.Send(message) }, true
	}
	var err error
	d.server, err = bus.Start(bus.Config{
		StoreDir: dir, Device: d.secret.SignKey(), Listen: "127.0.0.1:0", Socket: d.socket,
		Admit: func(login identity.Key) bool { _, ok := d.admitted.Load(login); return ok },
	})
	must(t, err)
	t.Cleanup(d.server.Close)
	return d
}

func (d *device) start() *device {
	var err error
	d.listener, err = Serve(d.server, d.secret, func(peer Peer, c *Conversation) (func([]byte), bool) {
		select {
		case d.accepted <- c:
		default:
		}
		return d.serve(peer, c)
	})
	must(d.t, err)
	d.t.Cleanup(d.listener.Close)
	return d
}

// agent is an admitted caller's way to dial over TCP.
func (d *device) agent() DialConfig {
	self := identity.NewSecret()
	d.admitted.Store(self.LoginKey(), true)
	return DialConfig{Address: d.server.Addr(), Self: self, Device: d.secret.Public()}
}

// client is a caller's conversation, and what it has received.
type client struct {
	t testing.TB
	*Conversation
	received chan []byte
}

func dial(t testing.TB, config DialConfig) *client {
	t.Helper()
	c := &client{t: t, received: make(chan []byte, 1024)}
	if config.Receive == nil {
		config.Receive = func(message []byte) { c.received <- message }
	}
	var err error
	c.Conversation, err = Dial(t.Context(), config)
	must(t, err)
	t.Cleanup(c.Close)
	return c
}

func (c *client) echo(message []byte) {
	c.t.Helper()
	must(c.t, c.Send(message))
	if got := await(c.t, c.received); !bytes.Equal(got, message) {
		c.t.Fatalf("sent %d bytes, and %d others came back", len(message), len(got))
	}
}

func await[T any](t testing.TB, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatal("nothing came")
	}
	return value
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, kind error, words string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %v, want %q with %q", err, kind, words)
	}
}

func wantEnd(t *testing.T, c *Conversation, words string) {
	t.Helper()
	await(t, c.Done())
	wantError(t, c.Err(), ErrClosed, words)
}

// tamperer is a TCP proxy for one connection. It keeps all that passes, and lets
// edit replace each message on a lane with any number of others.
type tamperer struct {
	mu     sync.Mutex
	seen   []byte
	sizes  []int
	frozen bool
	lane   bus.Lane
	edit   func(payload []byte) [][]byte
}

func newTamperer(t *testing.T, config *DialConfig) *tamperer {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	target, err := net.Dial("tcp", config.Address)
	must(t, err)
	config.Address = listener.Addr().String()
	t.Cleanup(func() {
		listener.Close()
		target.Close()
	})
	r := &tamperer{}
	go func() {
		if caller, err := listener.Accept(); err == nil {
			defer caller.Close()
			go r.forward(target, caller)
			r.forward(caller, target)
		}
	}()
	return r
}

func (r *tamperer) set(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

func (r *tamperer) forward(to io.Writer, from io.Reader) {
	reader := bufio.NewReader(from)
	for {
		line, err := reader.ReadString('\n')
		if err != nil {
			return
		}
		out := []byte(line)
		if words := strings.Fields(line); words[0] == "PUB" || words[0] == "MSG" {
			size, _ := strconv.Atoi(words[len(words)-1])
			payload := make([]byte, size+2)
			if _, err := io.ReadFull(reader, payload); err != nil {
				return
			}
			out = r.rewrite(words[:len(words)-1], payload[:size])
		}
		r.set(func() {
			if r.seen = append(r.seen, out...); r.frozen {
				out = nil
			}
		})
		_, _ = to.Write(out)
	}
}

func (r *tamperer) rewrite(words []string, payload []byte) (out []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sizes = append(r.sizes, len(payload))
	payloads := [][]byte{payload}
	if r.edit != nil && strings.HasSuffix(words[1], string(r.lane)) && len(payload) > overheadBytes { // not a heartbeat
		payloads = r.edit(payload)
	}
	for _, payload := range payloads {
		out = fmt.Appendf(out, "%s %d\r\n%s\r\n", strings.Join(words, " "), len(payload), payload)
	}
	return out
}
