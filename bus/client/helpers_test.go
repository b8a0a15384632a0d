package client

import (
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"qalsh/events"
)

func argv(words ...string) Request { return Request{Action: events.Action{Argv: words}} }

func inChat(chat, line string) Request { return Request{Action: events.Action{Line: line, Chat: chat}} }

func fileOp(verb events.FileVerb, path string) Request {
	return Request{Action: events.Action{File: &events.FileOp{Verb: verb, Path: path}}}
}

func flat(cents int64) script { return script{price: events.Price{Flat: cents, Limit: 30_000}} }

// do runs a request that must end with the given status.
func do(t testing.TB, c *Client, r Request, want events.Status) *events.Result {
	t.Helper()
	result, err := c.Do(t.Context(), r)
	if err != nil || result.Status != want {
		t.Fatalf("%s: got %+v, %v; want %s", r.Action.String(), result, err, want)
	}
	return result
}

// refusedHere runs a request that the client itself must refuse.
func refusedHere(t *testing.T, c *Client, r Request, code events.Code, says string) {
	t.Helper()
	result := do(t, c, r, events.Refused)
	if result.Refusal.Code != code || result.Transcript != nil || !strings.Contains(result.Refusal.Message, says) {
		t.Fatalf("got %+v with receipt %v; want %s saying %q, and no receipt", result.Refusal, result.Transcript, code, says)
	}
}

func wantError(t *testing.T, err, kind error, says string) {
	t.Helper()
	if err == nil || kind != nil && !errors.Is(err, kind) || !strings.Contains(err.Error(), says) {
		t.Fatalf("got error %v; want %v saying %q", err, kind, says)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Since(start) > 30*time.Second {
			t.Fatalf("still waiting for %s", what)
		}
	}
}

// proxy forwards connections on loopback, and can cut them or stall them.
type proxy struct {
	address string
	stalled atomic.Bool
	mu      sync.Mutex
	open    []net.Conn
}

// behindProxy makes the agent reach the device through a proxy.
func (w *world) behindProxy() *proxy {
	listener, target := must(net.Listen("tcp", "127.0.0.1:0")), w.server.Addr()
	p := &proxy{address: listener.Addr().String()}
	w.t.Cleanup(func() { listener.Close(); p.stalled.Store(false); p.cut() })
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			far, err := net.Dial("tcp", target)
			if err != nil {
				near.Close()
				continue
			}
			p.mu.Lock()
			p.open = append(p.open, near, far)
			p.mu.Unlock()
			go p.forward(near, far)
			go p.forward(far, near)
		}
	}()
	w.pinAt(p.address)
	return p
}

func (p *proxy) forward(to io.WriteCloser, from io.Reader) {
	defer to.Close()
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		for p.stalled.Load() {
			time.Sleep(time.Millisecond)
		}
		if _, writeErr := to.Write(buffer[:n]); err != nil || writeErr != nil {
			return
		}
	}
}

func (p *proxy) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.open {
		conn.Close()
	}
	p.open = nil
}
